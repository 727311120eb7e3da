"""The native compiler: an ONNX graph to fused Triton kernels, compiled ahead of time into one .rgbt file.

lower.py turns nodes into operations, fuse.py joins some, schedule.py orders them and places their maps, program.py
makes kernel calls of them, tiles.py and tune.py choose tile shapes, and compiler.py makes cubins.
"""

import re
from dataclasses import replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec

from rgbt_deploy.errors import BackendError, ExportError, InputError, install_hint
from rgbt_deploy.export.native.compiler import compile_variants
from rgbt_deploy.export.native.fuse import fuse, keep_all
from rgbt_deploy.export.native.lower import lower
from rgbt_deploy.export.native.program import make_program
from rgbt_deploy.export.native.tiles import KNOWN_GPUS, candidates
from rgbt_deploy.export.native.tune import Tuner
from rgbt_deploy.export.source import Source
from rgbt_deploy.export.targets import Builder
from rgbt_deploy.kernels import pipeline_digest
from rgbt_deploy.runtime.cuda.device import GPU, describe_gpu
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline, nvrtc_version
from rgbt_deploy.runtime.native_file import Launch, NativeFile

_JETPACK6_ARCH = 87


def _named_gpu(arch: str) -> GPU:
    found = re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)", str(arch).lower())
    if not found or int(found[1] + found[2]) not in KNOWN_GPUS:
        known = ", ".join(f"sm_{gpu.arch} ({gpu.name})" for gpu in KNOWN_GPUS.values())
        raise InputError(f"arch is {arch!r}. Choose from: {known}.")
    return KNOWN_GPUS[int(found[1] + found[2])]


def builder(arch: str | None) -> Builder:
    """For a named GPU, untuned; else for this machine's, tuned."""
    named = _named_gpu(arch) if arch else None
    try:
        present: GPU | None = describe_gpu()
    except BackendError as error:
        if named is None:
            raise BackendError(f"{error} To build for another machine's GPU, name it, like --arch sm_87.") from error
        present = None
    if not (find_spec("triton") and find_spec("joblib")):
        raise BackendError(f"Building a native engine needs Triton, on Linux. {install_hint('native')}")
    gpu = named or present
    assert gpu is not None
    runs_here = present is not None and present.arch == gpu.arch
    if gpu.arch == _JETPACK6_ARCH and not runs_here and nvrtc_version(gpu.arch)[0] != 12:
        raise BackendError(
            "JetPack 6 loads only CUDA 12 kernels. Install that compiler: pip install nvidia-cuda-nvrtc-cu12"
        )
    return Builder(
        partial(build_engine, gpu, named is None), None if runs_here else f"this machine has no sm_{gpu.arch} GPU."
    )


def build_engine(gpu: GPU, tuned: bool, source: Source) -> bytes:
    spec = source.metadata.spec
    network = lower(source.graph.graph, spec)
    pipeline, tuner = compile_pipeline(gpu.arch), Tuner(gpu, spec) if tuned else None
    program = make_program(fuse(network, spec.dtype == "float16", tuner.judge if tuner else keep_all), spec)
    if tuner:
        variants = [variant for _, variant in tuner.fastest(program)]
    else:
        variants = [candidates(call, gpu, spec.batch)[0] for call in program.calls]
    kernels = compile_variants(variants, gpu.arch)
    if (shared := max(kernel.shared for kernel in kernels.values())) > gpu.shared_memory:
        raise ExportError(f"A kernel needs {shared} bytes of shared memory, and {gpu.name} has {gpu.shared_memory}.")

    numbers = {variant: number for number, variant in enumerate(kernels)}
    built = {
        "tool": "Triton",
        "version": metadata.version("triton"),
        "gpu": gpu.name,
        "arch": gpu.arch,
        "cuda": max(pipeline.cuda, *(kernel.cuda for kernel in kernels.values())),
        "tuned": tuned,
        "launches": len(variants),
        "bytes_moved": sum(call.bytes_moved for call in program.calls),
    }
    return NativeFile(
        metadata=replace(source.metadata, built=built).for_storage(),
        launches=[
            Launch(numbers[variant], variant.grid, [argument.offset for argument in call.arguments], *call.turn)
            for call, variant in zip(program.calls, variants)
        ],
        kernels=list(kernels.values()),
        input_offset=program.input_offset,
        input_channels=program.input_channels,
        predictions_offset=program.predictions_offset,
        weights_offset=program.weights_offset,
        weights=bytes(program.weights),
        pipeline_digest=pipeline_digest(),
        pipeline_cubin=pipeline.code,
    ).to_bytes()
