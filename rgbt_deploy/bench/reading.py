"""Sensor readings taken between timed calls, and their summary."""

from collections.abc import Callable
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

_PERIOD = 0.25  # seconds; the sensors themselves average over about as long


class Reading(NamedTuple):
    watts: float | None = None
    celsius: float | None = None
    gpu_mhz: float | None = None
    throttled_by: tuple[str, ...] = ()


class Recorder:
    """Call it between timed calls. A thread would take the interpreter's lock in the middle of them."""

    def __init__(self, read: Callable[[], Reading]) -> None:
        self._read = read
        self._due = 0.0
        self._readings: list[Reading] = []

    def __call__(self) -> None:
        if perf_counter() >= self._due:
            self._readings.append(self._read())
            self._due = perf_counter() + _PERIOD

    def summary(self, pairs_per_second: float) -> dict[str, Any]:
        def over(combine: Callable[[list[float]], float], name: str) -> float | None:
            values = [value for reading in self._readings if (value := getattr(reading, name)) is not None]
            return combine(values) if values else None

        watts = over(fmean, "watts")
        return {
            "watts": watts,
            "millijoules_per_pair": watts and 1e3 * watts / pairs_per_second,
            "celsius": over(max, "celsius"),
            "gpu_mhz": over(fmean, "gpu_mhz"),
            "throttled_by": sorted({cause for reading in self._readings for cause in reading.throttled_by}),
        }
