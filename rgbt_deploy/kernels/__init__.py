"""CUDA C kernels, one operation a file. They include no header, so NVRTC needs no toolkit.

Those here run on either side of any backend's network. Those in network/ are templates, from which the native compiler
makes a kernel for each launch.
"""

import hashlib
from functools import cache
from importlib.resources import files

_PIPELINE_FILES = (
    "params.cuh",
    "block.cuh",
    "turned.cuh",
    "thermal_range.cu",
    "preprocess.cu",
    "select.cu",
    "nms.cu",
    "extras.cu",
)
_NETWORK_PARTS = ("values", "activations", "regions", "maps", "copies", "matrix")
_NETWORK_OPERATIONS = ("conv", "per_channel", "decode", "attention", "channel_gates")


@cache
def pipeline_source() -> str:
    return "\n".join(files(__name__).joinpath(name).read_text("utf-8") for name in _PIPELINE_FILES)


@cache
def network_source() -> str:
    folder = files(__name__).joinpath("network")
    return "\n".join(folder.joinpath(f"{name}.cuh").read_text("utf-8") for name in _NETWORK_PARTS + _NETWORK_OPERATIONS)


def pipeline_digest() -> str:
    return hashlib.sha256(pipeline_source().encode()).hexdigest()
