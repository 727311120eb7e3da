"""Compiling the CUDA C kernels to a cubin.

NVRTC is called directly, not through cuda-bindings, because that loads the newest one installed, and CUDA 13 cubins
do not load on JetPack 6 or any other CUDA 12 driver. CUDA 12 cubins load on both.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import NamedTuple

from rgbt_deploy.errors import BackendError
from rgbt_deploy.kernels import pipeline_source
from rgbt_deploy.machine import require

_NEWEST_CUDA12_ARCH = 90  # later GPUs need drivers that load any cubin, and CUDA 13 renumbered one of them


class Cubin(NamedTuple):
    code: bytes
    cuda: int  # the major version of the compiler, which the driver's must reach
    log: str


@cache
def _library(prefer_cuda12: bool) -> ctypes.CDLL:
    # By its path: once one version is loaded, a search would find that one again.
    package, name = (
        ("nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12") if prefer_cuda12 else ("nvidia-cuda-nvrtc", "libnvrtc.so.13")
    )
    for wheel in metadata.distributions(name=package):
        for file in wheel.files or []:
            if file.name == name:
                return ctypes.CDLL(str(file.locate()))
    pathfinder = require("cuda.pathfinder", "Compiling the GPU kernels", "cuda")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    except RuntimeError as error:
        raise BackendError("NVRTC is not installed. Install it with: pip install nvidia-cuda-nvrtc-cu12") from error


def nvrtc_version(arch: int) -> tuple[int, int]:
    major = ctypes.c_int()
    minor = ctypes.c_int()
    _library(arch <= _NEWEST_CUDA12_ARCH).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compile_cubin(source: str, arch: int, options: Sequence[str]) -> Cubin:
    nvrtc = _library(arch <= _NEWEST_CUDA12_ARCH)
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data.raw

    flags = [flag.encode() for flag in (f"--gpu-architecture=sm_{arch}", *options)]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    try:
        major, minor = nvrtc_version(arch)
        failed = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
        log = fetch("ProgramLog").rstrip(b"\0\n").decode(errors="replace")
        if failed:
            raise BackendError(
                f"NVRTC {major}.{minor} cannot compile for sm_{arch}: {log}. Install one that knows this GPU, "
                "such as CUDA 13's: pip install nvidia-cuda-nvrtc"
            )
        return Cubin(fetch("CUBIN"), major, log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@cache
def compile_pipeline(arch: int) -> Cubin:
    # No fused multiply-add unless written, so that NMS decides exactly as its CPU twin does.
    return compile_cubin(
        pipeline_source(), arch, ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")
    )
