"""Benchmarking one model file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import repeat
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import psutil

from rgbt_deploy.bench.latency import measure
from rgbt_deploy.bench.machine import Machine
from rgbt_deploy.bench.reading import Recorder
from rgbt_deploy.errors import BackendError
from rgbt_deploy.files import PathLike
from rgbt_deploy.frames.check import check_pair
from rgbt_deploy.frames.probe import probe_frames
from rgbt_deploy.machine import parse_device
from rgbt_deploy.runtime.cuda.device import Device
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig

_PACED_SECONDS = 2.0


def _generated_frames(spec: ModelSpec) -> tuple[Any, Any]:
    if isinstance(spec.rig, Rig):
        return probe_frames(spec.rig.rgb_size)[0], probe_frames(spec.rig.ir_size)[1]
    return probe_frames(spec.size or spec.frame_size or (spec.train_size, spec.train_size))


@contextmanager
def _gpu_memory(device: str) -> Iterator[Any]:
    """Yields a function that gives the megabytes taken since, beyond the CUDA context; None if there is no GPU."""
    kind, ordinal = parse_device(device)
    held = None
    if kind != "cpu":
        with suppress(BackendError):  # the engine will say so, if it matters
            held = Device(ordinal or 0)
    if held is None:
        yield lambda: None
        return
    try:
        with held:
            free = cu.MemGetInfo()[0]
            yield lambda: (free - cu.MemGetInfo()[0]) / 1e6
    finally:
        held.close()


def benchmark(
    path: PathLike,
    rgb: Any = None,
    ir: Any = None,
    *,
    runs: int | None = None,
    seconds: float | None = None,
    fps: float | None = 30.0,
    device: str = "auto",
    **engine_options: Any,
) -> dict[str, Any]:
    """Time a model back to back, then paced at `fps`. With no frames, a generated scene of its own size is used."""
    started = perf_counter()
    with _gpu_memory(device) as gpu_megabytes, RGBTEngine(path, device=device, **engine_options) as engine:
        generated = rgb is None and ir is None
        spec = engine.spec
        machine = Machine(engine.device)
        decoding = perf_counter()
        rgb, ir = _generated_frames(spec) if generated else check_pair(rgb, ir, raw_counts=spec.takes_raw_counts)
        started += perf_counter() - decoding  # files are decoded once, outside the timing
        found = engine.infer(rgb, ir)
        load_seconds = perf_counter() - started

        def timed(**pace: Any) -> dict[str, Any]:
            recorder = Recorder(machine.read)
            latency = measure(engine, rgb, ir, between=recorder, **pace)
            return asdict(latency) | recorder.summary(latency.pairs_per_second)

        result = timed(runs=runs, **({} if seconds is None else {"seconds": seconds}))
        paced_runs = runs and fps and min(runs, max(round(fps * _PACED_SECONDS), 1))
        paced = {"fps": fps, **timed(runs=paced_runs, seconds=seconds or _PACED_SECONDS, fps=fps)} if fps else None
        repeats = min(result["runs"], max(round(result["pairs_per_second"] / 2), 3))
        started = perf_counter()
        streamed = sum(1 for _ in engine.stream(repeat((rgb, ir), repeats))) / (perf_counter() - started)
        stages = engine.stage_times(rgb, ir, repeats)
        return {
            "weights": Path(path).name,
            "model": spec.model,
            "backend": engine.backend,
            "device": engine.device,
            "precision": spec.precision,
            "input_size": found.placement.size,
            "batch": spec.batch,
            "frames": {"rgb": getattr(rgb, "shape", None), "ir": getattr(ir, "shape", None), "generated": generated},
            "detections": len(found),
            **result,
            "paced": paced,
            "stream_pairs_per_second": streamed,
            "stages_ms": {name: 1e3 * median(times) for name, times in stages.items()},
            "load_seconds": load_seconds,
            "process_memory_mb": psutil.Process().memory_info().rss / 1e6,
            "gpu_memory_mb": None if engine.device == "cpu" else gpu_megabytes(),
            "machine": machine.describe(),
        }
