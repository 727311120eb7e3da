"""A frame in GPU memory, as described by `__cuda_array_interface__` (pycuda, CuPy, torch)."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgbt_deploy.errors import InputError

LEGACY_STREAM = 1  # the interface's name for the default stream


@dataclass(frozen=True)
class DeviceFrame:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes
    dtype: np.dtype
    stream: int  # where the work that fills the frame was queued
    owner: Any  # keeps the memory alive

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @classmethod
    def of(cls, array: Any, name: str) -> "DeviceFrame":
        interface = array.__cuda_array_interface__
        shape = tuple(map(int, interface["shape"]))
        dtype = np.dtype(interface["typestr"])
        if interface.get("mask") is not None:
            raise InputError(f"{name} is a masked device array. Pass a plain one.")
        packed = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        strides = tuple(map(int, interface.get("strides") or packed))
        address = int(interface["data"][0])
        if not dtype.isnative or any(value % dtype.itemsize for value in (address, *strides)):
            raise InputError(f"{name} is a device array of {dtype} that is misaligned or byte-swapped. Pass a copy.")
        return cls(address, shape, strides, dtype, _producer_stream(array, interface), array)

    def drop_alpha(self) -> "DeviceFrame":
        return replace(self, shape=(*self.shape[:2], 3))

    def drop_channel_axis(self) -> "DeviceFrame":
        return replace(self, shape=self.shape[:2], strides=self.strides[:2])


def span(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """The offset of the lowest byte that a strided array touches, and the bytes from there to its end."""
    first = 0
    size = itemsize
    for side, stride in zip(shape, strides):
        reach = (side - 1) * stride
        first = first + min(reach, 0)
        size = size + abs(reach)
    return first, size


def _producer_stream(array: Any, interface: dict[str, Any]) -> int:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        # torch's interface is version 2, which names no stream.
        return torch.cuda.current_stream(array.device).cuda_stream or LEGACY_STREAM
    # pycuda reports None for the default stream even while work is queued there.
    return interface.get("stream") or LEGACY_STREAM
