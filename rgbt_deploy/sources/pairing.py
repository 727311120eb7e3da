"""Pairing two sensors' frames by time. It reads no clock, so recordings, cameras and simulations share it."""

import statistics
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MAX_WAITING = 512  # frames per sensor, should a source pour them out with no pause
MAX_LATENESS = 2.0  # seconds that a frame waits for a partner that is slow to arrive
_ROUNDING = 1e-6  # seconds


class Stamped(NamedTuple):
    image: np.ndarray
    time: float  # seconds


@dataclass
class Backlog:
    """One sensor's frames that have been neither used nor dropped, oldest first."""

    waiting: deque[Stamped] = field(default_factory=deque)
    latest: float | None = None  # the time of its newest frame, used or not
    lateness: float = 0  # how long after that time it arrived
    dropped: int = 0
    _gaps: deque[float] = field(default_factory=lambda: deque(maxlen=9))

    @property
    def period(self) -> float | None:
        return statistics.median(self._gaps) if self._gaps else None

    def add(self, frame: Stamped) -> None:
        if self.latest is not None:
            self._gaps.append(frame.time - self.latest)
        self.latest = frame.time
        self.waiting.append(frame)

    def drop(self, count: int) -> None:
        for _ in range(count):
            self.waiting.popleft()
        self.dropped += count

    def take(self, index: int) -> Stamped:
        """One frame. Those before it are dropped."""
        self.drop(index)
        return self.waiting.popleft()


class Pairer:
    """Gives each frame of the slower sensor the nearest of the faster one. No frame is used twice."""

    def __init__(self, tolerance: float, offset: float = 0) -> None:
        self.tolerance = tolerance
        self.offset = offset
        self.backlogs = {"rgb": Backlog(), "ir": Backlog()}

    def add(self, sensor: str, image: np.ndarray, time: float, arrived: float | None = None) -> None:
        backlog = self.backlogs[sensor]
        backlog.lateness = 0 if arrived is None else min(arrived - time, MAX_LATENESS)
        backlog.add(Stamped(image, time + (self.offset if sensor == "ir" else 0)))
        # A frame waits only as long as its partner could still come: an offset or a slow link holds one sensor back.
        behind = abs(self.offset) + max(each.lateness for each in self.backlogs.values())
        oldest = backlog.waiting[-1].time - behind - 2 * self.tolerance - 0.25
        while backlog.waiting[0].time < oldest or len(backlog.waiting) > MAX_WAITING:
            backlog.drop(1)

    def take(self, final: bool = False) -> dict[str, Stamped] | None:
        """The newest pair that no later frame can better, if any. With `final`, no later frame is expected."""
        # The margin keeps two cameras of one rate from swapping roles with every jitter.
        rgb_period, ir_period = (backlog.period or float("inf") for backlog in self.backlogs.values())
        slow, fast = ("rgb", "ir") if rgb_period > 1.05 * ir_period else ("ir", "rgb")
        leader = self.backlogs[slow]
        other = self.backlogs[fast]
        if not other.waiting:
            return None
        times = [frame.time for frame in other.waiting]
        for index in reversed(range(len(leader.waiting))):
            time = leader.waiting[index].time
            skew, nearest = min((abs(candidate - time), place) for place, candidate in enumerate(times))
            settled = final or times[-1] >= time or skew <= (other.period or 0) / 2 + _ROUNDING
            if settled and skew <= self.tolerance + _ROUNDING:
                return {slow: leader.take(index), fast: other.take(nearest)}
        return None

    def take_alone(self, sensor: str) -> dict[str, Stamped] | None:
        """One sensor's newest frame, if it has not been used."""
        backlog = self.backlogs[sensor]
        return {sensor: backlog.take(len(backlog.waiting) - 1)} if backlog.waiting else None

    def drop_waiting(self) -> None:
        for backlog in self.backlogs.values():
            backlog.drop(len(backlog.waiting))

    @property
    def dropped(self) -> dict[str, int]:
        return {sensor: backlog.dropped for sensor, backlog in self.backlogs.items()}
