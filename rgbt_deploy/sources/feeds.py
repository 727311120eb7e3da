"""A thread for each live sensor. It empties the camera's queue, so that frames never grow old there, and reconnects."""

import math
import threading
import time
from collections.abc import Iterable
from contextlib import closing

import numpy as np

from rgbt_deploy.errors import BackendError
from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import SourceOptions, log
from rgbt_deploy.sources.capture import Capture, FrameError
from rgbt_deploy.sources.health import Monitor
from rgbt_deploy.sources.pairing import Stamped

FIRST_RETRY, LONGEST_RETRY = 0.1, 2.0  # seconds between attempts to reconnect
STUCK_SECONDS = 6.0  # of one read, after which another thread opens the source again; it doubles each time
MAX_GARBLED = 25  # frames in a row; any more are no passing fault


def _same(frame: np.ndarray, last: np.ndarray | None) -> bool:
    if last is None or frame.shape != last.shape:
        return False
    middle = len(frame) // 2  # one row settles nearly every frame: sensor noise never repeats
    return np.array_equal(frame[middle], last[middle]) and np.array_equal(frame, last)


class Feed:
    """One sensor. Only its latest thread counts: one that was given up on releases its capture if it ever wakes."""

    def __init__(self, address: Address, feeds: "Feeds") -> None:
        self.address = address
        self._feeds = feeds
        self._options = feeds.options
        self.thread: threading.Thread | None = None
        self.opening = True  # for the first time
        self.cause = ""  # why it was last lost
        self._worked = False
        self._retry = FIRST_RETRY
        self._stuck_at = math.inf
        self._patience = STUCK_SECONDS
        self._last: np.ndarray | None = None
        check_frozen = self._options.check_frozen
        if check_frozen is None:  # a video encoder repeats the picture of a still scene exactly
            check_frozen = address.kind == "custom" or "://" not in str(address.target)
        self._check_frozen = address.sensor == "ir" and check_frozen

    def start(self) -> None:
        self._stuck_at = math.inf
        self.thread = threading.Thread(target=self._keep_reading, name=f"rgbt-{self.address.sensor}", daemon=True)
        self.thread.start()

    def restart_if_stuck(self, now: float) -> None:
        if now > self._stuck_at:
            self._patience *= 2
            self.start()

    def _wanted(self) -> bool:
        return self.thread is threading.current_thread() and not self._feeds.closing.is_set()

    def _keep_reading(self) -> None:
        while self._wanted():
            try:
                size = getattr(self._options, f"{self.address.sensor}_size")
                with closing(Capture(self.address, self._options.ir_bits, size, self._options.format)) as capture:
                    self.opening = False
                    self._read_all(capture)
            except Exception as error:
                if self._wanted():
                    self._lose(error)
            self._feeds.closing.wait(self._retry)
            self._retry = min(2 * self._retry, LONGEST_RETRY)

    def _read_all(self, capture: Capture) -> None:
        form = None
        garbled = 0
        while self._wanted():
            self._stuck_at = time.monotonic() + self._patience
            try:
                frame = capture.read()
            except FrameError:
                if garbled == MAX_GARBLED:
                    raise
                garbled += 1
                self._feeds.drop(self.address.sensor)
                continue
            if frame is None:
                raise SourceError(f"{self.address} opened, but gives no frames. Check its connection and its format.")
            if form not in (None, (frame.image.shape, frame.image.dtype)) and garbled < MAX_GARBLED:
                garbled += 1
                self._feeds.drop(self.address.sensor)
            elif self._wanted():
                form = (frame.image.shape, frame.image.dtype)
                garbled = 0
                self._deliver(frame)

    def _deliver(self, frame: Stamped) -> None:
        repeated = self._check_frozen and _same(frame.image, self._last)
        if self._check_frozen:
            self._last = frame.image.copy()  # the caller may draw on its frame
        self._worked = True
        self._retry = FIRST_RETRY
        with self._feeds.news:
            monitor = self._feeds.monitor
            monitor.arrive(self.address.sensor, frame.image, time.monotonic(), repeated, frame.time)
            self._patience = max(
                STUCK_SECONDS, 5 * (monitor.pairer.backlogs[self.address.sensor].period or self._patience)
            )
            self._feeds.news.notify()

    def _lose(self, error: Exception) -> None:
        self._stuck_at = math.inf
        # A source that has never worked more likely has a wrong name than a loose cable, unless we are told to wait.
        may_come_up = self._options.timeout == math.inf and not isinstance(error, BackendError | FrameError)
        with self._feeds.news:
            if not (self._worked or may_come_up):
                self._feeds.failure = error
                self.thread = None
                return
            if not (self._worked or self.cause):
                log.warning("%s Waiting for it.", error)
            self.cause = str(error)
            self.opening = False
            self._feeds.monitor.lose(self.address.sensor)


class Feeds:
    """Hold `news` to use `monitor`. It is notified of each frame."""

    def __init__(self, addresses: Iterable[Address], monitor: Monitor, options: SourceOptions) -> None:
        self.monitor = monitor
        self.options = options
        self.news = threading.Condition()
        self.closing = threading.Event()
        self.failure: Exception | None = None  # of a sensor that has never worked
        self.each = [Feed(address, self) for address in addresses]

    def drop(self, sensor: str) -> None:
        with self.news:
            self.monitor.pairer.backlogs[sensor].dropped += 1

    def close(self) -> None:
        self.closing.set()
        for thread in [feed.thread for feed in self.each]:
            if thread and thread.is_alive() and thread is not threading.current_thread():  # garbage is collected on any
                thread.join(1)  # one that is stuck in a driver releases its camera when the driver returns
