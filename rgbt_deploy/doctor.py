"""What this machine can build and run, and how to get the rest."""

from collections.abc import Callable
from importlib import metadata
from typing import NamedTuple

from rgbt_deploy.errors import BackendError, RGBTError, require
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.runtime.backends.onnxruntime import import_onnxruntime
from rgbt_deploy.runtime.backends.openvino import import_openvino
from rgbt_deploy.runtime.bench.jetson import Jetson
from rgbt_deploy.runtime.cuda.device import describe_gpu
from rgbt_deploy.runtime.cuda.driver import driver_version
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline, nvrtc_version
from rgbt_deploy.runtime.trt import find_tensorrt


class Finding(NamedTuple):
    subject: str
    works: bool
    detail: str  # what provides it, or what it lacks and the command that installs that


def _installed(name: str) -> bool:
    return any(metadata.distributions(name=name))


def _checkpoints() -> str:
    torch = require("torch", "This", "train")
    require("onnxscript", "This", "train")
    return f"torch {torch.__version__}, on the {'GPU' if torch.cuda.is_available() else 'CPU'}"


def _onnx_on_cpu() -> str:
    return f"ONNX Runtime {import_onnxruntime('This').__version__}"


def _openvino() -> str:
    return f"OpenVINO {import_openvino('This').__version__.partition('-')[0]}"


def _gpu() -> str:
    gpu, (major, minor) = describe_gpu(), driver_version()
    return f"{gpu.name}, sm_{gpu.arch}, CUDA {major}.{minor} driver"


def _kernels() -> None:
    needed, driver = compile_pipeline(describe_gpu().arch).cuda, driver_version()[0]
    if needed > driver:
        raise BackendError(
            f"NVRTC is CUDA {needed} and the driver {driver}. Run: pip install nvidia-cuda-nvrtc-cu{driver}"
        )


def _onnx_on_gpu() -> str:
    _kernels()
    if "CUDAExecutionProvider" not in import_onnxruntime("This").get_available_providers():
        raise BackendError("Run: pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'")
    return _onnx_on_cpu()


def _build_native() -> str:
    try:
        arch, how = f"sm_{describe_gpu().arch}", "tuned for this GPU, or for another with --arch"
    except BackendError:
        arch, how = "sm_87", "for another machine, with --arch"
    builder_for("native", arch)
    compile_pipeline(int(arch[3:]))
    return "NVRTC {}.{}, {}".format(*nvrtc_version(int(arch[3:])), how)


def _build_tensorrt() -> str:
    builder_for("engine")
    return str(find_tensorrt())


def _run_tensorrt() -> str:
    if reason := builder_for("engine").cannot_run:
        raise BackendError(reason)
    _kernels()
    return str(find_tensorrt())


def _clashes(jetson: Jetson) -> str:
    faults = []
    if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
        faults.append(
            "onnxruntime and onnxruntime-gpu overwrite each other. Run: pip uninstall -y onnxruntime onnxruntime-gpu "
            "&& pip install onnxruntime-gpu"
        )
    if jetson.present and (wheel := next(filter(_installed, ("opencv-python", "opencv-python-headless")), None)):
        faults.append(f"{wheel} hides JetPack's OpenCV and its GStreamer support. Run: pip uninstall -y {wheel}")
    if (jetson.jetpack or "").startswith("6"):
        for name, major in (("numpy", 1), ("cuda-bindings", 12)):
            if _installed(name) and not metadata.version(name).startswith(f"{major}."):
                faults.append(f"JetPack 6 needs {name} {major}. Run: pip install '{name}=={major}.*'")
    if faults:
        raise BackendError(" ".join(faults))
    return "none clash"


def examine(jetson: Jetson | None = None) -> list[Finding]:
    board = jetson or Jetson()
    checks: dict[str, Callable[[], str]] = {
        "Train, run and export .pt": _checkpoints,
        "Run .onnx on the CPU": _onnx_on_cpu,
        "Run .onnx in OpenVINO": _openvino,
        "Run .onnx on the GPU": _onnx_on_gpu,
        "Build .rgbt (native)": _build_native,
        "Run .rgbt": _gpu,
        "Build .engine (TensorRT)": _build_tensorrt,
        "Run .engine": _run_tensorrt,
        "Installed packages": lambda: _clashes(board),
    }
    findings = [Finding("Board", True, f"{board.model}, JetPack {board.jetpack} (L4T {board.l4t})")] * board.present
    for subject, check in checks.items():
        try:
            findings.append(Finding(subject, True, check()))
        except RGBTError as error:
            findings.append(Finding(subject, False, str(error)))
    return findings
