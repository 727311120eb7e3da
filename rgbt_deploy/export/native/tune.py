"""Choosing each call's tile by timing the candidates on the GPU. Results are cached by layer shape."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata, resources

import numpy as np

from rgbt_deploy.export.native.compiler import compile_variants
from rgbt_deploy.export.native.program import Call, Program
from rgbt_deploy.export.native.tiles import Variant
from rgbt_deploy.files import cache_dir, write_cache
from rgbt_deploy.runtime.backends.native import LoadedKernel
from rgbt_deploy.runtime.cuda.device import GPU, Device, Stopwatch
from rgbt_deploy.runtime.native_file import Kernel

CHAIN = 20  # launches in a timed graph: as in an engine, no launch waits for the CPU
TRIALS = 4


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _kernel_sources() -> list[bytes]:
    folder = resources.files("rgbt_deploy.kernels.network")
    return sorted(file.read_bytes() for file in folder.iterdir() if file.name.endswith(".py"))


def _seconds(
    device: Device, watch: Stopwatch, kernel: Kernel, variant: Variant, addresses: list[int], batch: int
) -> float:
    if kernel.shared > device.gpu.shared_memory:
        return float("inf")
    loaded = LoadedKernel(device, kernel)

    def chain() -> None:
        for _ in range(CHAIN):
            loaded.launch((*variant.grid, batch), addresses, device.stream)

    graph = device.capture(chain)
    return min(watch.seconds(graph) for _ in range(TRIALS))


def _measure(program: Program, contests: dict[str, tuple[Call, list[Variant]]], gpu: GPU) -> dict[str, int]:
    kernels = compile_variants((variant for _, variants in contests.values() for variant in variants), gpu.arch)
    # Noise for the maps, since zeros run faster than real data does.
    noise = np.random.default_rng(0).random(1 << 16).astype(program.calls[0].arguments[0].dtype).view(np.uint8)
    memory = np.concatenate([np.resize(noise, program.weights_offset), np.frombuffer(program.weights, np.uint8)])
    device, winners = Device(), {}
    try:
        with device:
            base, watch = device.upload(memory), Stopwatch(device)
            for key, (call, variants) in contests.items():
                addresses = [base + argument.offset for argument in call.arguments]
                times = [_seconds(device, watch, kernels[each], each, addresses, program.batch) for each in variants]
                winners[key] = int(np.argmin(times))
    finally:
        device.close()
    return winners


def fastest(program: Program, choices: Sequence[list[Variant]], gpu: GPU) -> list[Variant]:
    """The fastest of each call's choices."""
    path = cache_dir() / f"tiles-{_digest(gpu, metadata.version('triton'), _kernel_sources())}.json"
    winners: dict[str, int] = {}
    with suppress(OSError, ValueError):
        winners = json.loads(path.read_bytes())
    keys = [_digest(variants, program.batch) for variants in choices]
    contests = {key: contest for key, contest in zip(keys, zip(program.calls, choices)) if key not in winners}
    if contests:
        winners |= _measure(program, contests, gpu)
        write_cache(path, json.dumps(winners).encode())
    return [variants[winners[key]] for key, variants in zip(keys, choices)]
