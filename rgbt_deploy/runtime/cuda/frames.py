"""Getting frames to where the kernels can read them."""

import ctypes
from typing import Any

import numpy as np

from rgbt_deploy.errors import GPUError, InputError
from rgbt_deploy.frames.check import Frame
from rgbt_deploy.frames.device import DeviceFrame, span
from rgbt_deploy.runtime.cuda.device import Device, is_pinned
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.cuda.params import Pixels


def _attribute(name: str, frame: DeviceFrame) -> int:
    """Also proves that both ends of the frame are memory that CUDA knows, since a bad read would be fatal."""
    attribute = getattr(cu.api.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    first, size = span(frame.shape, frame.strides, frame.dtype.itemsize)
    try:
        cu.PointerGetAttribute(attribute, frame.address + first + size - 1)
        return int(cu.PointerGetAttribute(attribute, frame.address + first) or 0)
    except (GPUError, OverflowError) as error:
        raise InputError(
            f"A device array of shape {frame.shape} at {frame.address:#x} is not in GPU memory. Was it freed?"
        ) from error


class FrameBuffer:
    """Device memory for one camera's frames. It grows to the largest that it has held."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._address = 0
        self._size = 0
        self._shared = np.empty(0, np.uint8)
        self._ready = device.new_event()
        self.source: Any = None  # held for as long as an asynchronous copy or a kernel may be reading it

    def _reserve(self, size: int) -> int:
        if size > self._size:
            address = self._device.allocate(size)
            if self._address:
                self._device.free(self._address)
            self._address = address
            self._size = size
        return self._address

    def _await_producer(self, frame: DeviceFrame, stream: Any) -> bool:
        """Order `stream` after the work that fills the frame. Returns whether our kernels can read it in place."""
        context = _attribute("CONTEXT", frame)
        if context == int(self._device.context) or (
            not context and _attribute("DEVICE_ORDINAL", frame) == self._device.ordinal
        ):
            cu.EventRecord(self._ready, frame.stream)
            cu.StreamWaitEvent(stream, self._ready, 0)
            return True
        if not context:
            raise InputError(
                f"A device array is on another GPU than the engine's cuda:{self._device.ordinal}. Move it there."
            )
        # Another context's memory, like pycuda.autoinit's, can only be copied.
        cu.CtxPushCurrent(context)
        try:
            cu.CtxSynchronize()
        finally:
            cu.CtxPopCurrent()
        return False

    def _share(self, frame: np.ndarray, address: Any, size: int, must_copy: bool) -> int:
        if is_pinned(frame) and not must_copy:
            return address
        if size > self._shared.size:
            self._shared = self._device.pinned(size)
        return ctypes.memmove(self._shared.ctypes.data, address, size)

    def stage(self, frame: Frame, stream: Any, must_copy: bool, share: bool = False) -> Pixels:
        """Queue whatever the kernels need in order to read the frame. Strided frames keep their strides.

        With `share`, they read a host frame from pinned memory, and not from a copy in the GPU's.
        """
        if isinstance(frame, DeviceFrame):
            first, size = span(frame.shape, frame.strides, frame.dtype.itemsize)
            start = frame.address + first
            if not self._await_producer(frame, stream) or must_copy:
                cu.MemcpyAsync(self._reserve(size), start, size, stream)
                start = self._address
        else:
            flags = frame.flags
            source: Any
            if flags.c_contiguous and flags.aligned and not share:  # the usual case, without asking for its address
                first = 0
                size = frame.nbytes
                source = frame
            else:
                first, size = span(frame.shape, frame.strides, frame.itemsize)
                if size > 4 * frame.nbytes or not flags.aligned:  # a small part of a large array
                    frame = frame.copy()
                    first = 0
                    size = frame.nbytes
                source = frame.ctypes.data + first
            if share:
                start = self._share(frame, source, size, must_copy)
            else:  # straight from the array: copying it into pinned memory first takes longer than it saves
                start = self._reserve(size)
                cu.MemcpyHtoDAsync(start, source, size, stream)
        self.source = frame
        return start - first, frame.shape, frame.strides, frame.dtype.itemsize == 2


def download(frame: DeviceFrame) -> np.ndarray:
    """A host copy, for the backends that prepare frames on the CPU."""
    device = Device(_attribute("DEVICE_ORDINAL", frame))
    try:
        with device:
            address, *_ = FrameBuffer(device).stage(frame, device.stream, must_copy=True)
            first, size = span(frame.shape, frame.strides, frame.dtype.itemsize)
            data = device.download(address + first, [size], np.uint8)
    finally:
        device.close()
    return np.ndarray(frame.shape, frame.dtype, data.data, -first, frame.strides)
