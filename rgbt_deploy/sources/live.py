"""Cameras and streams. The caller gets the newest frames, however slow it is."""

import time
import weakref
from collections.abc import Generator, Mapping

from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import MAX_LIVE_OFFSET, FramePair, PairedSource, SourceOptions, State, log, steady_states
from rgbt_deploy.sources.feeds import Feeds
from rgbt_deploy.sources.health import Monitor

_POLL = 0.02  # a stall, and a stop from a signal handler, wake nobody
SLOWEST_OPEN = 60  # seconds that a source may take to open before that counts against the timeout


class Live(PairedSource):
    live = True

    def __init__(self, addresses: Mapping[str, Address], options: SourceOptions) -> None:
        super().__init__(addresses, options)
        if abs(options.offset) > MAX_LIVE_OFFSET:
            raise SourceError(f"offset is {options.offset}. Between live sources it is at most {MAX_LIVE_OFFSET} s.")
        self._feeds = Feeds(addresses.values(), Monitor(addresses, options), options)
        # Also when the source is forgotten, and at exit: a thread that is inside OpenCV then can abort the process.
        self._close_feeds = weakref.finalize(self, self._feeds.close)

    @property
    def dropped(self) -> dict[str, int]:
        return self._feeds.monitor.pairer.dropped

    def _release(self) -> None:
        self._close_feeds()

    def _in_child(self) -> None:
        super()._in_child()
        if self._inherited:
            self._close_feeds.detach()

    def _give_up(self, states: Mapping[str, State]) -> SourceError:
        faults = []
        for feed in self._feeds.each:
            state = states[feed.address.sensor]
            if state != "ok":
                faults.append(f"{feed.address} is {state}.")
            if state == "reconnecting":
                faults.append(feed.cause)
        cause = " ".join(faults) or (
            f"Both cameras run, but no frames are within {self.options.tolerance} s of each other: check the offset "
            "(--offset) or raise the tolerance (--tolerance)."
        )
        return SourceError(
            f"No frames for {self.options.timeout:g} s. {cause} To wait longer, raise timeout (--timeout)."
        )

    def _read(self) -> Generator[FramePair, None, None]:
        feeds = self._feeds
        monitor = self._feeds.monitor
        for feed in feeds.each:
            feed.start()
        began = time.monotonic()
        known = steady_states(self._addresses)
        deadline = began + self.options.timeout
        while not self.stopped:
            with feeds.news:
                if feeds.failure:
                    raise feeds.failure
                now = time.monotonic()
                for feed in feeds.each:
                    feed.restart_if_stuck(now)
                    if feed.opening and now < began + SLOWEST_OPEN:
                        deadline = now + self.options.timeout
                frames = monitor.take(now)
                states = monitor.states(now)
                started = monitor.started(now)
                if not frames:
                    if now > deadline:
                        raise self._give_up(states)
                    feeds.news.wait(_POLL)
            if started:
                for sensor, address in self._addresses.items():
                    if states[sensor] != known[sensor]:
                        log.warning("%s is %s.", address, "working again" if states[sensor] == "ok" else states[sensor])
                known = states
            if frames:
                yield FramePair.of(frames, states, epoch=time.time() - time.monotonic())
                deadline = time.monotonic() + self.options.timeout
