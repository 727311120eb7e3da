"""Choosing launches and tilings by timing them on the GPU. Timings are cached by the kernels' text."""

import hashlib
import json
import math
from contextlib import suppress

import numpy as np

from rgbt_deploy.export.native.calls import Call
from rgbt_deploy.export.native.compiler import compile_sources
from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.export.native.plan import Planner, cheapest
from rgbt_deploy.files import cache_dir, write_cache
from rgbt_deploy.kernels import network_source
from rgbt_deploy.runtime.backends.native import LoadedKernel
from rgbt_deploy.runtime.cuda.device import GPU, Device, Stopwatch
from rgbt_deploy.runtime.cuda.nvrtc import nvrtc_version
from rgbt_deploy.runtime.native_file import output_floats
from rgbt_deploy.spec.model import ModelSpec

CHAIN = 20  # launches in a timed graph: as in an engine, no launch waits for the CPU
TRIALS = 4
_LAUNCH_WEIGHTS = (1, 0.3, 3)  # the estimate's plan, then those with shorter chains and with longer ones
_TOLERANCE = 0.1  # of the largest result. Tilings differ only by rounding


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _noise(x: Map, spec: ModelSpec) -> np.ndarray:
    """Zeros would run faster than real data does, and prove nothing."""
    sample = np.random.default_rng(0).random(65521) * (127 if x.scale else 1)
    return np.resize(sample.astype(x.dtype(spec.dtype)), spec.batch * x.pixels * x.channels)


def _agree(found: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    return all(np.abs(a - b).max() <= _TOLERANCE * np.abs(b).max() for a, b in zip(found, expected))


def _time_contest(device: Device, calls: list[Call], spec: ModelSpec) -> list[float]:
    """Seconds for each way to do one launch. One whose results are not the first's takes for ever."""
    inputs = {x: device.upload(_noise(x, spec)) for x in calls[0].reads}
    watch = Stopwatch(device)
    shapes = [(spec.batch * y.pixels * y.channels, y.dtype(spec.dtype)) for y in calls[0].writes]
    shapes.append((spec.batch * output_floats(spec), np.dtype(np.float32)))
    compiled = compile_sources((call.source for call in calls), device.gpu.arch)

    def attempt(call: Call) -> tuple[float, list[np.ndarray]]:
        outputs = [device.allocate(count * dtype.itemsize) for count, dtype in shapes]
        places = inputs | dict(zip(calls[0].writes, outputs))
        constants = device.upload(np.frombuffer(call.constants or b"\0", np.uint8))
        addresses = [constants, *(places[x] for x in (*call.reads, *call.writes))]
        addresses += [outputs[-1] + 4 * anchor for anchor in call.first_anchors]
        kernel = LoadedKernel(device, compiled[call.source].kernel)

        def enqueue() -> None:
            for _ in range(CHAIN):
                kernel.launch((*call.grid, spec.batch), addresses, device.stream)

        graph = device.capture(enqueue)
        seconds = min(watch.seconds(graph) for _ in range(TRIALS)) / CHAIN
        results = [
            device.download(at, [count], dtype).astype(np.float32) for at, (count, dtype) in zip(outputs, shapes)
        ]
        for address in outputs:
            device.free(address)
        return seconds, results

    first, expected = attempt(calls[0])
    others = (attempt(call) for call in calls[1:])
    return [first, *(seconds if _agree(results, expected) else math.inf for seconds, results in others)]


def _measure(contests: dict[str, list[Call]], gpu: GPU, spec: ModelSpec) -> dict[str, list[float]]:
    compile_sources((call.source for calls in contests.values() for call in calls), gpu.arch)  # on every core at once
    times = {}
    holder = Device()  # which keeps the GPU's context alive from one contest to the next
    try:
        for key, calls in contests.items():
            with Device().opening() as device:
                times[key] = _time_contest(device, calls, spec)
            device.close()
    finally:
        holder.close()
    return times


def fastest_calls(planner: Planner) -> list[Call]:
    gpu = planner.gpu
    spec = planner.spec
    options = {option.ops: option for weight in _LAUNCH_WEIGHTS for option in planner.best(weight)}
    contests = {
        ops: [planner.call(option, rank) for rank in range(max(len(option.candidates), 1))]
        for ops, option in options.items()
    }
    keys = {ops: _digest([(call.source, call.grid) for call in calls], spec.batch) for ops, calls in contests.items()}

    path = cache_dir() / f"tilings-{_digest(gpu, nvrtc_version(gpu.arch), network_source())}.json"
    times: dict[str, list[float]] = {}
    with suppress(OSError, ValueError):
        times = json.loads(path.read_bytes())
    if untimed := {key: contests[ops] for ops, key in keys.items() if key not in times}:
        times |= _measure(untimed, gpu, spec)
        write_cache(path, json.dumps(times).encode())

    chosen = cheapest({ops: min(times[key]) for ops, key in keys.items()}, range(len(planner.network.ops)))
    return [contests[ops][int(np.argmin(times[keys[ops]]))] for ops in chosen]
