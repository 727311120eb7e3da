"""Wall-clock latency from host frames to host boxes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, sleep
from typing import Any

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.runtime.engine import RGBTEngine

_WARM_UP_SECONDS = 0.3
_WARM_UP_RUNS = 3


@dataclass(frozen=True)
class Latency:
    runs: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float
    pairs_per_second: float
    missed_deadlines: int | None = None  # when paced: frames that got no result before the next one came


def time_calls(
    call: Callable[[], Any],
    runs: int | None = None,
    seconds: float = 3.0,
    fps: float | None = None,
    between: Callable[[], Any] = lambda: None,
) -> Latency:
    """Time `runs` calls, or else as many as fit in `seconds`: back to back, or when a camera at `fps` would deliver."""
    for name, value in (("runs", runs), ("seconds", seconds), ("fps", fps)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} is {value}. Pass a number above 0.")
    began = perf_counter()
    warmed = 0
    while warmed < _WARM_UP_RUNS or perf_counter() - began < _WARM_UP_SECONDS:
        call()
        warmed += 1

    times: list[float] = []
    missed = 0
    frame = 0
    began = perf_counter()

    def done() -> bool:
        if runs:
            return len(times) >= runs
        return bool(times) and perf_counter() - began >= seconds

    while not done():
        if fps:
            newest = math.floor((perf_counter() - began) * fps)
            missed += max(newest - frame, 0)  # a live source drops stale frames
            frame = max(newest, frame)
            sleep(max(began + frame / fps - perf_counter(), 0))
        start = perf_counter()
        call()
        end = perf_counter()
        times.append(end - start)
        frame += 1
        if fps and end > began + frame / fps:
            missed += 1
        between()
    elapsed = max(perf_counter() - began, frame / fps) if fps else sum(times)
    p50, p90, p99, worst = (1e3 * np.percentile(times, [50, 90, 99, 100])).tolist()
    return Latency(len(times), p50, p90, p99, worst, len(times) / elapsed, missed if fps else None)


def measure(engine: RGBTEngine, rgb: Any, ir: Any, runs: int | None = None, **options: Any) -> Latency:
    """The latency of `engine.infer(rgb, ir)`, with the options of `time_calls`."""
    return time_calls(lambda: engine.infer(rgb, ir), runs, **options)
