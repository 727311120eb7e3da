"""What this machine can build and run, found by trying each, and how to get the rest."""

from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rgbt_deploy.bench.jetson import Jetson
from rgbt_deploy.errors import BackendError, RGBTError
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends.onnxruntime import cpu_session, cuda_session, import_onnxruntime
from rgbt_deploy.runtime.backends.openvino import import_openvino
from rgbt_deploy.runtime.cuda.device import Device, Stopwatch, describe_gpu
from rgbt_deploy.runtime.cuda.driver import cu, driver_version
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline, nvrtc_version
from rgbt_deploy.runtime.trt import find_tensorrt

_IMAGE = np.ones((1, 8, 8, 8), np.float32)


class Finding(NamedTuple):
    subject: str
    works: bool
    detail: str  # what provides it, or what it lacks and the command that installs that


def _installed(name: str) -> bool:
    return any(metadata.distributions(name=name))


def _tiny_network() -> bytes:
    """One convolution, which makes a runtime load its libraries."""
    image, doubled = (helper.make_tensor_value_info(name, TensorProto.FLOAT, _IMAGE.shape) for name in "xy")
    weights = numpy_helper.from_array(2 * np.eye(8, dtype=np.float32)[..., None, None], "w")
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"])], "tiny", [image], [doubled], [weights])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def _expect_doubled(output: Any) -> None:
    if not np.allclose(output, 2 * _IMAGE):
        raise BackendError("It computes a convolution wrongly. Install it again.")


def _checkpoints() -> str:
    torch = require("torch", "This", "train")
    require("pydantic", "This", "train")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weights = 2 * torch.eye(8, device=device)[..., None, None]
    _expect_doubled(torch.conv2d(torch.from_numpy(_IMAGE).to(device), weights).cpu().numpy())
    return f"torch {torch.__version__}, on the {'GPU' if device == 'cuda' else 'CPU'}"


def _onnx_on_cpu() -> str:
    ort = import_onnxruntime("This")
    _expect_doubled(cpu_session(ort, _tiny_network(), "A test network").run(None, {"x": _IMAGE})[0])
    return f"ONNX Runtime {ort.__version__}"


def _openvino() -> str:
    openvino = import_openvino("This")
    core = openvino.Core()
    _expect_doubled(core.compile_model(core.read_model(_tiny_network()), "CPU")(_IMAGE)[0])
    return f"OpenVINO {openvino.__version__.partition('-')[0]}"


def _gpu() -> str:
    """Captures a graph and times it, as the tuner and rgbt-bench do."""
    with Device().opening() as device:
        memory = device.allocate(4)
        Stopwatch(device).seconds(device.capture(lambda: cu.MemsetD8Async(memory, 1, 4, device.stream)))
    device.close()
    return "{}, sm_{}, CUDA {}.{} driver".format(device.gpu.name, device.gpu.arch, *driver_version())


def _kernels() -> None:
    cubin = compile_pipeline(describe_gpu().arch)
    driver = driver_version()[0]
    if cubin.cuda > driver:
        raise BackendError(
            f"NVRTC is CUDA {cubin.cuda} and the driver {driver}. Run: pip install nvidia-cuda-nvrtc-cu{driver}"
        )
    with Device().opening() as device:
        device.load_module(cubin.code)
    device.close()


def _onnx_on_gpu() -> str:
    _kernels()
    ort = import_onnxruntime("This")
    _expect_doubled(cuda_session(ort, _tiny_network(), "A test network", {}).run(None, {"x": _IMAGE})[0])
    return f"ONNX Runtime {ort.__version__}"


def _build_native() -> str:
    try:
        arch = f"sm_{describe_gpu().arch}"
        how = "tuned for this GPU, or for another with --arch"
    except BackendError:
        arch = "sm_87"
        how = "for another machine, with --arch"
    builder_for("native", arch)
    compile_pipeline(int(arch[3:]))
    return "NVRTC {}.{}, {}".format(*nvrtc_version(int(arch[3:])), how)


def _tiny_plan() -> bytes:
    builder_for("engine")
    trt = find_tensorrt()
    builder = trt.create("Builder")
    network = builder.create_network(trt.network_flags(False))
    config = builder.create_builder_config()
    parser = trt.api.OnnxParser(network, trt.logger)
    parsed = parser.parse(_tiny_network())
    with suppress(BackendError):  # with no GPU, TensorRT-RTX builds for most
        trt.configure(network, config, False, False, None, describe_gpu().arch)
    plan = builder.build_serialized_network(network, config) if parsed else None
    if plan is None:
        raise BackendError(f"{trt} cannot build a test network: {trt.errors()}.")
    return bytes(plan)


def _build_tensorrt() -> str:
    _tiny_plan()
    return str(find_tensorrt())


def _run_tensorrt() -> str:
    if reason := builder_for("engine").cannot_run:
        raise BackendError(reason)
    _kernels()
    trt = find_tensorrt()
    runtime = trt.create("Runtime")
    if runtime.deserialize_cuda_engine(_tiny_plan()) is None:
        raise BackendError(f"{trt} cannot load its own plan: {trt.errors()}.")
    return str(trt)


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
    findings = []
    if board.present:
        findings.append(Finding("Board", True, f"{board.model}, JetPack {board.jetpack} (L4T {board.l4t})"))
    for subject, check in checks.items():
        try:
            findings.append(Finding(subject, True, check()))
        except RGBTError as error:
            findings.append(Finding(subject, False, str(error)))
        except Exception as error:  # a broken library raises what it likes
            findings.append(Finding(subject, False, f"{type(error).__name__}: {error}"))
    return findings
