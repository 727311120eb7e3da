"""A thread for each live sensor. It empties the camera's queue, so that frames never grow old there, and reconnects."""

import threading
import time
from collections.abc import Generator, Iterable

import numpy as np

from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import SourceOptions
from rgbt_deploy.sources.capture import Capture
from rgbt_deploy.sources.health import Monitor

FIRST_RETRY, LONGEST_RETRY = 0.1, 2.0  # seconds between attempts to reconnect


def _same(frame: np.ndarray, last: np.ndarray | None) -> bool:
    if last is None or frame.shape != last.shape:
        return False
    middle = len(frame) // 2  # one row settles nearly every frame: sensor noise never repeats
    return np.array_equal(frame[middle], last[middle]) and np.array_equal(frame, last)


class Feeds:
    """Hold `news` to use `monitor`. It is notified of each frame."""

    def __init__(self, addresses: Iterable[Address], monitor: Monitor, options: SourceOptions) -> None:
        self.monitor, self._options = monitor, options
        self.news, self._closing = threading.Condition(), threading.Event()
        self.failure: Exception | None = None  # of a sensor that has never worked
        self.causes: dict[str, str] = {}  # why a sensor was last lost
        self._threads = [
            threading.Thread(target=self._keep_reading, args=(address,), name=f"rgbt-{address.sensor}", daemon=True)
            for address in addresses
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closing.set()
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():  # garbage is collected on any thread
                thread.join(1)  # one that is stuck in a driver releases its camera when the driver returns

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
                    with self.news:
                        self.monitor.arrive(address.sensor, frame, now, repeated)
                        self.news.notify()
            except Exception as error:
                with self.news:
                    if last is None:  # it has never worked: more likely a wrong name than a loose cable
                        self.failure = error
                        return
                    self.monitor.lose(address.sensor)
                    self.causes[address.sensor] = str(error)
            self._closing.wait(delay)
            delay = min(2 * delay, LONGEST_RETRY)
