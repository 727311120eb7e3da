"""Every error that this package raises on purpose. A message names the cause and the remedy."""

from importlib import import_module
from pathlib import Path
from types import ModuleType


class RGBTError(Exception):
    """The base of all our errors."""


class InputError(RGBTError, ValueError):
    """A frame, argument or output path is wrong."""


class ModelFileError(RGBTError):
    """A model file is missing, damaged, foreign, or built for another machine."""


class DataError(RGBTError):
    """A dataset or its labels are wrong."""


class ExportError(RGBTError):
    """An export could not be built, or does not compute what its source does."""


class UnsupportedOperator(ExportError):
    """The network needs something that this format cannot run."""


class BackendError(RGBTError):
    """This machine lacks the library or device that the job needs."""


class GPUError(RGBTError):
    """The CUDA driver reported a fault."""


_PACKAGES = {
    "cpu": "onnxruntime",
    "cuda": "cuda-bindings nvidia-cuda-nvrtc-cu12",
    "openvino": "openvino",
    "tensorrt": "tensorrt",
    "train": "torch onnxscript huggingface-hub scipy",
}


def install_hint(group: str) -> str:
    """Names the packages and not our extra, since asking pip for an extra would also replace a Jetson's OpenCV."""
    if group in ("cuda", "tensorrt") and Path("/etc/nv_tegra_release").exists():
        return "On a Jetson, run: pip install -r requirements/jetpack6.txt (or jetpack7.txt), as docs/jetson.md says."
    return f"Install it with: pip install {_PACKAGES[group]}"


def require(module: str, purpose: str, group: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BackendError(
            f"{purpose} needs {module}, which cannot be imported ({error}). {install_hint(group)}"
        ) from error
