"""Compiling the network's kernels ahead of time, for any GPU and with none at hand."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

from rgbt_deploy.export.native.calls import KernelSource
from rgbt_deploy.kernels import network_source
from rgbt_deploy.runtime.cuda.nvrtc import compile_cubin
from rgbt_deploy.runtime.native_file import Kernel

_OPTIONS = ("--std=c++20", "--device-as-default-execution-space", "--ptxas-options=--warn-on-local-memory-usage")


class Compiled(NamedTuple):
    kernel: Kernel
    spills: bool


@lru_cache(maxsize=1024)
def _compile(arch: int, source: KernelSource) -> Compiled:
    cubin = compile_cubin(network_source() + source.text, arch, _OPTIONS)
    kernel = Kernel(source.name, source.threads, source.shared, source.parameters, cubin.cuda, cubin.code)
    return Compiled(kernel, "Local memory used" in cubin.log)


def compile_sources(sources: Iterable[KernelSource], arch: int) -> dict[KernelSource, Compiled]:
    unique = sorted(set(sources), key=lambda source: -len(source.text))  # the slowest first, so that none ends alone
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(unique, pool.map(partial(_compile, arch), unique)))
