"""Which live sensors are working, and what to give the caller now. It reads no clock and starts no thread."""

from collections.abc import Iterable

import numpy as np

from rgbt_deploy.sources.base import SENSORS, SourceOptions, State
from rgbt_deploy.sources.pairing import Pairer, Stamped

# A sensor is down after this long without a new picture: seconds, and its own frame periods.
PATIENCE = 0.2
PATIENCE_PERIODS = 2.5
FIRST_PATIENCE = 2.0  # until its period is known
START_PATIENCE = 5.0  # from the other sensor's first frame


class Monitor:
    def __init__(self, sensors: Iterable[str], options: SourceOptions) -> None:
        self.sensors = tuple(sensors)
        self.pairer = Pairer(options.tolerance, options.offset)
        self._allow_missing = options.allow_missing
        self._changed: dict[str, float] = {}  # when each sensor last gave a new picture
        self._heard: dict[str, float] = {}  # and when it last gave any
        self._lost: set[str] = set()
        self._given = -float("inf")
        self._first_frame = float("inf")

    def started(self, now: float) -> bool:
        """Whether every sensor has given a frame or failed to. One that is slow to start is waited for a while."""
        waiting = set(self.sensors) - self._changed.keys() - self._lost
        return not waiting or now - self._first_frame > START_PATIENCE

    def arrive(
        self, sensor: str, image: np.ndarray, now: float, repeated: bool = False, captured: float | None = None
    ) -> None:
        """A repeat is never paired. It is no fault in itself: 9 Hz cameras repeat frames to fill a faster stream."""
        self._lost.discard(sensor)
        self._heard[sensor] = now
        if repeated:
            self.pairer.backlogs[sensor].dropped += 1
        else:
            self._changed[sensor] = now
            self._first_frame = min(self._first_frame, now)
            self.pairer.add(sensor, image, now if captured is None else captured, now)

    def lose(self, sensor: str) -> None:
        self._lost.add(sensor)

    def _state(self, sensor: str, now: float) -> State:
        if sensor not in self.sensors:
            return "absent"
        if sensor in self._lost:
            return "reconnecting"
        if sensor not in self._changed:
            return "stalled"
        period = self.pairer.backlogs[sensor].period
        patience = FIRST_PATIENCE if period is None else max(PATIENCE, PATIENCE_PERIODS * period)
        if now - self._changed[sensor] <= patience:
            return "ok"
        return (
            "frozen"
            if self._heard[sensor] > self._changed[sensor] and now - self._heard[sensor] <= patience
            else "stalled"
        )

    def states(self, now: float) -> dict[str, State]:
        return {sensor: self._state(sensor, now) for sensor in SENSORS}

    def take(self, now: float) -> dict[str, Stamped] | None:
        """The newest unused frames of the sensors that are working."""
        working = [sensor for sensor, state in self.states(now).items() if state == "ok"]
        frames = None
        if len(working) == 2:
            frames = self.pairer.take()
        elif working and self.started(now) and (self._allow_missing or len(self.sensors) == 1):
            frames = self.pairer.take_alone(working[0])
        if not frames:
            return None
        # With an offset, a lone frame of the later camera may be older than what the earlier one has already given.
        if (time := frames["rgb" if "rgb" in frames else "ir"].time) < self._given:
            for sensor in frames:
                self.pairer.backlogs[sensor].dropped += 1
            return None
        self._given = time
        return frames
