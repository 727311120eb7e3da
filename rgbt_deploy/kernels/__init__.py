"""GPU kernels, one operation a file: CUDA C around the network, and Triton for the native network."""

import hashlib
from functools import cache
from importlib.resources import files

_PIPELINE_FILES = ("params.cuh", "thermal_range.cu", "preprocess.cu", "select.cu", "nms.cu", "extras.cu")


@cache
def pipeline_source() -> str:
    """The CUDA C kernels as one translation unit. They include no header, so NVRTC needs no toolkit."""
    return "\n".join(files(__name__).joinpath(name).read_text("utf-8") for name in _PIPELINE_FILES)


def pipeline_digest() -> str:
    return hashlib.sha256(pipeline_source().encode()).hexdigest()
