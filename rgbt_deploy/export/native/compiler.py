"""Compiling Triton kernels ahead of time, for any GPU and with none at hand."""

import os
import re
from collections.abc import Iterable
from importlib import import_module

from rgbt_deploy.errors import ExportError, require
from rgbt_deploy.export.native.tiles import Variant
from rgbt_deploy.runtime.native_file import Kernel

_TYPES = {"float16": "*fp16", "float32": "*fp32"}


def _compile(variant: Variant, arch: int) -> Kernel:
    os.environ.pop("TRITON_INTERPRET", None)  # a worker of our own, in which Triton is not imported yet
    os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"  # Triton 3.10 turns it off by default
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import get_ptxas
    from triton.compiler import ASTSource

    function = getattr(import_module(f"rgbt_deploy.kernels.network.{variant.kernel}"), variant.kernel)
    signature = dict.fromkeys(function.arg_names, "constexpr")
    signature |= {name: _TYPES[dtype] for name, (dtype, _) in zip(function.arg_names, variant.pointers)}
    alignment = {(index,): [["tt.divisibility", size]] for index, (_, size) in enumerate(variant.pointers)}
    try:
        compiled = triton.compile(
            ASTSource(function, signature, dict(variant.constants), alignment),
            target=GPUTarget("cuda", arch, 32),
            options={"num_warps": variant.warps, "num_stages": variant.stages},
        )
    except Exception as error:  # its compiler stages share no base class
        raise ExportError(
            f"Triton {triton.__version__} cannot compile {variant.kernel} for sm_{arch}: {error}. "
            "Use --format engine,onnx."
        ) from None
    details = compiled.metadata
    assert not details.global_scratch_size and not details.profile_scratch_size, "scratch pointers are passed as null"
    entry = re.search(r"\.entry \w+\((.*?)\)", compiled.asm["ptx"], re.DOTALL)
    assert entry is not None
    return Kernel(
        name=details.name,
        threads=32 * details.num_warps,
        shared=details.shared,
        parameters=entry[1].count(".param"),
        cuda=int(get_ptxas(arch).version.split(".")[0]),
        cubin=compiled.asm["cubin"],
    )


def compile_variants(variants: Iterable[Variant], arch: int) -> dict[Variant, Kernel]:
    # joblib's processes, unlike multiprocessing's, do not run the caller's script again.
    joblib = require("joblib", "Building a native engine", "native")
    unique = list(dict.fromkeys(variants))
    workers = joblib.Parallel(n_jobs=min(max(joblib.cpu_count(), 2), 16), backend="loky", idle_worker_timeout=20)
    return dict(zip(unique, workers(joblib.delayed(_compile)(variant, arch) for variant in unique)))
