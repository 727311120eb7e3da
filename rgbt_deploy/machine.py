"""What this machine has: a Jetson's software, GPUs by number, and optional packages."""

import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from rgbt_deploy.errors import BackendError, InputError

_PACKAGES = {
    "cpu": "onnxruntime",
    "hub": "huggingface-hub",
    "cuda": "cuda-bindings nvidia-cuda-nvrtc-cu12",
    "openvino": "openvino",
    "tensorrt": "tensorrt",
    "train": "torch pydantic scipy",
}


class DeviceChoice(NamedTuple):
    kind: str  # "auto", "cpu" or "cuda"
    ordinal: int | None  # the N of "cuda:N"


def parse_device(name: object) -> DeviceChoice:
    found = re.fullmatch(r"(auto|cpu|cuda)|(cuda):([0-9]{1,4})", str(name))
    if not found:
        raise InputError(f"device is {name!r}. Pass 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    if found[1]:
        return DeviceChoice(found[1], None)
    return DeviceChoice(found[2], int(found[3]))


def is_jetson(root: Path = Path("/")) -> bool:
    """A container on a Jetson may have either of these files without the other."""
    with suppress(OSError):
        if b"Jetson" in (root / "sys/firmware/devicetree/base/model").read_bytes():
            return True
    return (root / "etc/nv_tegra_release").exists()


def install_hint(group: str) -> str:
    """Names the packages and not our extra, since asking pip for an extra would also replace a Jetson's OpenCV."""
    if group in ("cuda", "tensorrt") and is_jetson():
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
