"""Choosing tiles and fusions by timing them on the GPU. Timings are cached by layer shape."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from importlib import metadata, resources

import numpy as np

from rgbt_deploy.export.native.compiler import compile_variants
from rgbt_deploy.export.native.fuse import Proposal
from rgbt_deploy.export.native.ir import Network, Op
from rgbt_deploy.export.native.program import Call, Program, make_program
from rgbt_deploy.export.native.tiles import Variant, candidates
from rgbt_deploy.files import cache_dir, write_cache
from rgbt_deploy.runtime.backends.native import LoadedKernel
from rgbt_deploy.runtime.cuda.device import GPU, Device, Stopwatch
from rgbt_deploy.runtime.native_file import Kernel
from rgbt_deploy.spec import ModelSpec

CHAIN = 20  # launches in a timed graph: as in an engine, no launch waits for the CPU
TRIALS = 4


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _kernel_sources() -> list[bytes]:
    folder = resources.files("rgbt_deploy.kernels.network")
    return sorted(file.read_bytes() for file in folder.iterdir() if file.name.endswith(".py"))


def _seconds(device: Device, watch: Stopwatch, kernel: Kernel, grid: tuple[int, ...], addresses: list[int]) -> float:
    if kernel.shared > device.gpu.shared_memory:
        return float("inf")
    loaded = LoadedKernel(device, kernel)

    def chain() -> None:
        for _ in range(CHAIN):
            loaded.launch(grid, addresses, device.stream)

    graph = device.capture(chain)
    return min(watch.seconds(graph) for _ in range(TRIALS)) / CHAIN


def _measure(program: Program, contests: dict[str, tuple[Call, list[Variant]]], gpu: GPU) -> dict[str, list[float]]:
    kernels = compile_variants((variant for _, variants in contests.values() for variant in variants), gpu.arch)
    # Noise for the maps, since zeros run faster than real data does.
    noise = np.random.default_rng(0).random(1 << 16).astype(program.calls[0].arguments[0].dtype).view(np.uint8)
    memory = np.concatenate([np.resize(noise, program.weights_offset), np.frombuffer(program.weights, np.uint8)])
    device, times = Device(), {}
    try:
        with device:
            base, watch = device.upload(memory), Stopwatch(device)
            for key, (call, variants) in contests.items():
                addresses = [base + argument.offset for argument in call.arguments]
                times[key] = [
                    _seconds(device, watch, kernels[v], (*v.grid, program.batch), addresses) for v in variants
                ]
    finally:
        device.close()
    return times


class Tuner:
    def __init__(self, gpu: GPU, spec: ModelSpec) -> None:
        self._gpu, self._spec = gpu, spec
        self._path = cache_dir() / f"tiles-{_digest(gpu, metadata.version('triton'), _kernel_sources())}.json"
        self._times: dict[str, list[float]] = {}
        with suppress(OSError, ValueError):
            self._times = json.loads(self._path.read_bytes())

    def fastest(self, program: Program) -> list[tuple[float, Variant]]:
        """Each call's best time, and the variant that took it."""
        choices = [candidates(call, self._gpu, program.batch) for call in program.calls]
        keys = [_digest(variants, program.batch) for variants in choices]
        contests = {key: contest for key, contest in zip(keys, zip(program.calls, choices)) if key not in self._times}
        if contests:
            self._times |= _measure(program, contests, self._gpu)
            write_cache(self._path, json.dumps(self._times).encode())
        return [min(zip(self._times[key], variants)) for key, variants in zip(keys, choices)]

    def judge(self, network: Network, proposals: list[Proposal]) -> list[bool]:
        """Whether each proposal's operations take less time than those that they would replace."""
        ops: list[Op] = [*network.ops, *(new for proposal in proposals for new in proposal.values() if new)]
        best = self.fastest(make_program(replace(network, ops=ops), self._spec))
        seconds = {op: time for op, (time, _) in zip(ops, best)}
        return [
            sum(seconds[new] for new in each.values() if new) < sum(map(seconds.__getitem__, each))
            for each in proposals
        ]
