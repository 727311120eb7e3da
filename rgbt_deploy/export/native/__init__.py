"""The native compiler: an ONNX graph to fused CUDA kernels, compiled ahead of time into one .rgbt file.

docs/architecture.md follows a network through its steps.
"""

import re
from dataclasses import replace
from functools import partial

from rgbt_deploy.errors import BackendError, ExportError, InputError
from rgbt_deploy.export.graph import Builder, SourceGraph
from rgbt_deploy.export.native.compiler import compile_sources
from rgbt_deploy.export.native.gpus import KNOWN_GPUS
from rgbt_deploy.export.native.lower import lower
from rgbt_deploy.export.native.passes import simplify
from rgbt_deploy.export.native.plan import Planner, likeliest_calls
from rgbt_deploy.export.native.program import make_program
from rgbt_deploy.export.native.tune import fastest_calls
from rgbt_deploy.kernels import pipeline_digest
from rgbt_deploy.runtime.cuda.device import GPU, describe_gpu
from rgbt_deploy.runtime.cuda.driver import driver_version
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline, nvrtc_version
from rgbt_deploy.runtime.native_file import NativeFile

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
    gpu = named or present
    assert gpu is not None
    runs_here = present is not None and present.arch == gpu.arch
    if gpu.arch == _JETPACK6_ARCH and not runs_here and nvrtc_version(gpu.arch)[0] != 12:
        raise BackendError(
            "JetPack 6 loads only CUDA 12 kernels. Install that compiler: pip install nvidia-cuda-nvrtc-cu12"
        )
    if gpu.arch < min(KNOWN_GPUS):
        raise BackendError(f"The native engine needs sm_{min(KNOWN_GPUS)} or newer, and {gpu.name} is sm_{gpu.arch}.")
    compiler = nvrtc_version(gpu.arch)[0]
    if runs_here and compiler > (driver := driver_version()[0]):
        raise BackendError(
            f"NVRTC is CUDA {compiler} and the driver {driver}. Run: pip install nvidia-cuda-nvrtc-cu{driver}"
        )
    cannot_run = None if runs_here else f"this machine has no sm_{gpu.arch} GPU."
    tuned = named is None
    return Builder(partial(build_engine, gpu, tuned), cannot_run)


def _planner(source: SourceGraph, float_type: str, gpu: GPU) -> Planner:
    spec = source.metadata.spec.with_dtype(float_type)
    network = lower(source.graph.graph, replace(source.metadata, spec=spec))
    simplify(network, gpu, spec.batch)
    return Planner(network, gpu, spec)


def build_engine(gpu: GPU, tuned: bool, source: SourceGraph, notes: list[str] | None = None) -> bytes:
    given = source.metadata.spec
    overflows = source.metadata.reference.overflows_float16
    if given.int8 and overflows:
        raise ExportError(
            f"This {given.model} overflows in float16, which a native INT8 engine uses. Leave out --int8."
        )
    planner = _planner(source, "float16" if given.int8 else given.dtype, gpu)
    spec = planner.spec
    network = planner.network
    pipeline = compile_pipeline(gpu.arch)
    if notes is not None and spec.dtype == "float32" and not overflows:
        gain = planner.cycles() / _planner(source, "float16", gpu).cycles()
        notes.append(
            f"The native engine is float32, which cannot use the tensor cores. With --fp16 its network would be about "
            f"{gain:.1f} times as fast, by the compiler's estimate."
        )
    calls = fastest_calls(planner) if tuned else likeliest_calls(planner)
    program = make_program(calls, network.input, spec)
    compiled = compile_sources(program.sources, gpu.arch)
    built = {
        "tool": "NVRTC",
        "version": "{}.{}".format(*nvrtc_version(gpu.arch)),
        "gpu": gpu.name,
        "arch": gpu.arch,
        "cuda": pipeline.cuda,
        "tuned": tuned,
        "launches": len(calls),
        "bytes_moved": program.bytes_moved,
    }
    return NativeFile(
        metadata=replace(source.metadata, spec=spec, built=built, head=None).for_storage(),
        launches=program.launches,
        kernels=[compiled[each].kernel for each in program.sources],
        input_offset=program.input_offset,
        input_channels=network.frame_channels,
        predictions_offset=program.predictions_offset,
        weights_offset=program.weights_offset,
        weights=program.weights,
        pipeline_digest=pipeline_digest(),
        pipeline_cubin=pipeline.code,
    ).to_bytes()
