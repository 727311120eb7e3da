"""ONNX files, run by ONNX Runtime on the CPU, or on its CUDA provider between our own kernels."""

import os
import re
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from rgbt_deploy.errors import BackendError, GPUError, ModelFileError
from rgbt_deploy.files import EXPORT_FILE, PathLike, read_limited
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends.base import Loaded, Request
from rgbt_deploy.runtime.host import HostPipeline
from rgbt_deploy.runtime.metadata import ONNX_KEY, Metadata

if TYPE_CHECKING:
    from rgbt_deploy.runtime.cuda.device import Device

_CUDA = "CUDAExecutionProvider"


def import_onnxruntime(purpose: str) -> ModuleType:
    """Importing it starts a thread that reports to Microsoft, and that a forked child waits for as it exits."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", purpose, "cpu")


def _session(ort: Any, data: bytes, path: PathLike, provider: Any) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # its errors reach the user as ours
    # Between calls its idle workers would spin on the cores that preprocessing and the caller need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return ort.InferenceSession(data, options, providers=[provider], enable_fallback=0)
    except Exception as error:  # its exception classes share no base but this
        if provider[0] == _CUDA and re.search("(?i)cuda|cudnn|cublas", str(error)):
            raise _no_cuda(str(error)) from error
        raise ModelFileError(
            f"{path} is not a whole ONNX model ({error}). If it was cut off, copy or export it again."
        ) from error


def cpu_session(ort: Any, data: bytes, path: PathLike) -> Any:
    return _session(ort, data, path, ("CPUExecutionProvider", {}))


def cuda_session(ort: Any, data: bytes, path: PathLike, settings: dict[str, Any]) -> Any:
    if _CUDA not in ort.get_available_providers():
        raise _no_cuda("this build has no CUDA provider")
    if hasattr(ort, "preload_dlls"):  # from 1.21: finds CUDA and cuDNN where pip put them
        ort.preload_dlls()
    session = _session(ort, data, path, (_CUDA, settings))
    if _CUDA not in session.get_providers():
        raise _no_cuda("its CUDA provider did not start")
    return session


def _metadata(session: Any, path: PathLike) -> Metadata:
    return Metadata.from_json(session.get_modelmeta().custom_metadata_map.get(ONNX_KEY), path)


def _has_gpu() -> bool:
    """Whether there is a driver with a GPU. If only the bindings are missing, that is for the user to hear."""
    from rgbt_deploy.runtime.cuda.device import describe_gpu

    try:
        return bool(describe_gpu())
    except BackendError as error:
        if isinstance(error.__cause__, ImportError):
            raise
        return False


def _no_cuda(cause: str) -> BackendError:
    return BackendError(
        f"ONNX Runtime cannot use the GPU: {cause}. Install onnxruntime-gpu in place of onnxruntime, with the CUDA and "
        "cuDNN that it names (pip install 'onnxruntime-gpu[cuda,cudnn]'), or pass device='cpu'."
    )


def load(request: Request) -> Loaded:
    data = read_limited(request.path, EXPORT_FILE)
    ort = import_onnxruntime(f"Running {request.path}")
    has_cuda = _CUDA in ort.get_available_providers()
    if request.device == "cpu" or (request.device == "auto" and not (has_cuda and _has_gpu())):
        session = cpu_session(ort, data, request.path)
        metadata = _metadata(session, request.path)
        pipeline = HostPipeline(metadata.spec, lambda inputs: session.run(None, inputs))
        return Loaded(metadata.spec, pipeline, metadata.reference)
    if not has_cuda:
        raise _no_cuda("this build has no CUDA provider")

    from rgbt_deploy.runtime.cuda.device import Device

    with Device(request.ordinal).opening() as device:
        return _load_on_gpu(ort, data, request, device)


def _load_on_gpu(ort: Any, data: bytes, request: Request, device: "Device") -> Loaded:
    from rgbt_deploy.runtime.cuda.network import DeviceTensor, planar_network
    from rgbt_deploy.runtime.gpu import GPUPipeline

    settings = {"device_id": device.ordinal, "user_compute_stream": str(int(device.stream)), "use_tf32": 0}
    session = cuda_session(ort, data, request.path, settings)
    metadata = _metadata(session, request.path)
    run_options = ort.RunOptions()
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    sessions = [session]
    device.on_close(sessions.clear)  # it must go before the stream that it runs on

    def bind(tensors: dict[str, DeviceTensor]) -> Callable[[], None]:
        binding = sessions[0].io_binding()
        for name, tensor in tensors.items():
            attach = binding.bind_input if metadata.spec.channels(name) else binding.bind_output
            attach(name, "cuda", request.ordinal, tensor.dtype.type, tensor.shape, tensor.address)

        def enqueue() -> None:
            try:
                sessions[0].run_with_iobinding(binding, run_options)
            except Exception as error:
                raise GPUError(f"ONNX Runtime failed to run {request.path} on the GPU: {error}") from error

        return enqueue

    # It may allocate during a run, which a CUDA graph cannot capture.
    network = planar_network(device, metadata.spec, bind, capturable=False)
    return Loaded(metadata.spec, GPUPipeline(device, metadata.spec, network), metadata.reference)


def read_metadata(path: PathLike) -> Metadata:
    from rgbt_deploy.runtime.onnx_model import read_onnx

    return read_onnx(path)[1]
