"""Cameras and streams. A thread empties each one, so that the caller gets the newest frames however slow it is."""

import threading
import time
from collections.abc import Generator, Mapping

import numpy as np

from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import MAX_LIVE_OFFSET, FramePair, PairedSource, SourceOptions, State, log, steady_states
from rgbt_deploy.sources.capture import Capture
from rgbt_deploy.sources.health import Monitor

FIRST_RETRY, LONGEST_RETRY = 0.1, 2.0  # seconds between attempts to reconnect
_POLL = 0.02  # a stall, and a stop from a signal handler, wake nobody


def _same(frame: np.ndarray, last: np.ndarray | None) -> bool:
    # One row settles nearly every frame: sensor noise never repeats.
    middle = len(frame) // 2
    return (
        last is not None
        and frame.shape == last.shape
        and np.array_equal(frame[middle], last[middle])
        and np.array_equal(frame, last)
    )


class Live(PairedSource):
    live = True

    def __init__(self, addresses: Mapping[str, Address], options: SourceOptions) -> None:
        super().__init__()
        if abs(options.offset) > MAX_LIVE_OFFSET:
            raise SourceError(f"offset is {options.offset}. Between live sources it is at most {MAX_LIVE_OFFSET} s.")
        self._addresses, self._options = addresses, options
        self._monitor = Monitor(addresses, options)
        self._news = threading.Condition()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._causes: dict[str, str] = {}  # why a sensor is reconnecting
        self._threads = [
            threading.Thread(target=self._keep_reading, args=(address,), name=f"rgbt-{sensor}", daemon=True)
            for sensor, address in addresses.items()
        ]

    @property
    def dropped(self) -> dict[str, int]:
        return self._monitor.pairer.dropped

    def _frames(self, address: Address) -> Generator[np.ndarray, None, None]:
        capture = Capture(address, self._options.ir_bits, getattr(self._options, f"{address.sensor}_size"))
        try:
            while not self._closing.is_set():
                if (frame := capture.read()) is None:
                    raise SourceError(f"{address} opened, but gives no frames. Check its connection and its format.")
                yield frame
        finally:
            capture.release()

    def _keep_reading(self, address: Address) -> None:
        check_frozen = self._options.check_frozen
        if check_frozen is None:  # a video encoder repeats the picture of a still scene exactly
            check_frozen = address.kind == "custom" or "://" not in str(address.target)
        watch, last, delay = address.sensor == "ir" and check_frozen, None, FIRST_RETRY
        while not self._closing.is_set():
            try:
                for frame in self._frames(address):
                    now, repeated = time.monotonic(), watch and _same(frame, last)
                    last, delay = frame.copy() if watch else frame, FIRST_RETRY  # the caller may draw on its frame
                    with self._news:
                        self._monitor.arrive(address.sensor, frame, now, repeated)
                        self._news.notify()
            except Exception as error:
                with self._news:
                    if last is None:  # it has never worked: more likely a wrong name than a loose cable
                        self._failure = error
                        return
                    self._monitor.lose(address.sensor)
                    self._causes[address.sensor] = str(error)
            self._closing.wait(delay)
            delay = min(2 * delay, LONGEST_RETRY)

    def _give_up(self, states: Mapping[str, State]) -> SourceError:
        faults = [
            f"{address} is {states[sensor]}. {self._causes[sensor] if states[sensor] == 'reconnecting' else ''}".strip()
            for sensor, address in self._addresses.items()
            if states[sensor] != "ok"
        ]
        cause = " ".join(faults) or (
            f"Both cameras run, but no frames are within {self._options.tolerance} s of each other: check the offset "
            "(--offset) or raise the tolerance (--tolerance)."
        )
        return SourceError(
            f"No frames for {self._options.timeout:g} s. {cause} To wait longer, raise timeout (--timeout)."
        )

    def _read(self) -> Generator[FramePair, None, None]:
        for thread in self._threads:
            thread.start()
        known, deadline = steady_states(self._addresses), time.monotonic() + self._options.timeout
        while not self.stopped:
            with self._news:
                if self._failure:
                    raise self._failure
                now = time.monotonic()
                states, frames, started = self._monitor.states(now), self._monitor.take(now), self._monitor.started
                if not frames:
                    if now > deadline:
                        raise self._give_up(states)
                    self._news.wait(_POLL)
            if started:
                for sensor, address in self._addresses.items():
                    if states[sensor] != known[sensor]:
                        log.warning("%s is %s.", address, "working again" if states[sensor] == "ok" else states[sensor])
                known = states
            if frames:
                yield FramePair.of(frames, states, epoch=time.time() - time.monotonic())
                deadline = time.monotonic() + self._options.timeout

    def _release(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(1)  # one that is stuck in a driver releases its camera when the driver returns
