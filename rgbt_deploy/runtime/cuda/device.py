"""One engine's hold on a GPU: its stream, and everything that it must free."""

import ctypes
import gc
import itertools
import logging
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.errors import BackendError, GPUError
from rgbt_deploy.runtime.cuda.driver import cu

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: the default stream, which other libraries use, does not hold ours up
_NO_TIMING = 2  # CU_EVENT_DISABLE_TIMING
_PORTABLE_AND_MAPPED = 3  # CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP
_CAPTURE_ATTEMPTS = 5

Pointer = ctypes.c_ulonglong
Int = ctypes.c_int


class GPU(NamedTuple):
    name: str
    arch: int  # 87 for compute capability 8.7
    multiprocessors: int
    shared_memory: int  # the most that one block can ask for
    integrated: bool = False  # it shares the CPU's memory, as a Jetson does


def describe_gpu(ordinal: int = 0) -> GPU:
    """Raises BackendError if there is no such GPU."""
    if ordinal >= (count := cu.DeviceGetCount()):
        raise BackendError(f"There is no cuda:{ordinal}: this machine has {count} GPUs, numbered from 0.")
    handle = cu.DeviceGet(ordinal)

    def attribute(name: str) -> int:
        return cu.DeviceGetAttribute(getattr(cu.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)

    return GPU(
        cu.DeviceGetName(256, handle).partition(b"\0")[0].decode(),
        10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        bool(attribute("INTEGRATED")),
    )


class _PinnedByte(ctypes.c_uint8):
    """Marks the memory that `Device.pinned` hands out."""


def is_pinned(array: np.ndarray) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return getattr(owner, "_type_", None) is _PinnedByte


def _release(handle: Any, context: Any, cleanups: dict[int, Callable[[], Any]]) -> None:
    with suppress(GPUError):  # after a fault every call fails, and there is nothing left to free
        cu.CtxPushCurrent(context)
        while cleanups:
            with suppress(GPUError):
                cleanups.popitem()[1]()
        cu.CtxPopCurrent()
        cu.DevicePrimaryCtxRelease(handle)


class Device:
    """`with device:` makes its context current on this thread, which every method needs, and then restores the old one.

    The context is the GPU's primary one, which torch, CuPy and TensorRT share.
    """

    def __init__(self, ordinal: int = 0) -> None:
        self.gpu = describe_gpu(ordinal)
        self.ordinal = ordinal
        self._handle = cu.DeviceGet(ordinal)
        self.context = cu.DevicePrimaryCtxRetain(self._handle)
        self._cleanups: dict[int, Callable[[], Any]] = {}
        self._keys = itertools.count()
        self._allocations: dict[int, int] = {}
        self.close = weakref.finalize(self, _release, self._handle, self.context, self._cleanups)
        with self:
            self.stream = self.new_stream()

    def __enter__(self) -> "Device":
        cu.CtxPushCurrent(self.context)
        return self

    def __exit__(self, *_error: object) -> None:
        cu.CtxPopCurrent()

    @contextmanager
    def opening(self) -> Iterator["Device"]:
        """Like `with device:`, but closes the device if the block fails."""
        try:
            with self:
                yield self
        except BaseException:
            self.close()
            raise

    def on_close(self, cleanup: Callable[..., Any], *arguments: Any) -> int:
        """Cleanups run last first. One must not refer to the device, which could then never be collected."""
        key = next(self._keys)
        self._cleanups[key] = lambda: cleanup(*arguments)
        return key

    def allocate(self, size: int) -> int:
        """Zeroed device memory, aligned to at least 256 bytes."""
        address = int(cu.MemAlloc(size))
        self._allocations[address] = self.on_close(cu.MemFree, address)
        cu.MemsetD8Async(address, 0, size, self.stream)
        cu.StreamSynchronize(self.stream)  # other streams may use it next
        return address

    def free(self, address: int) -> None:
        self._cleanups.pop(self._allocations.pop(address))()

    def upload(self, array: np.ndarray) -> int:
        """A new allocation that holds a copy of a contiguous array."""
        address = self.allocate(array.nbytes)
        cu.MemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self.stream)
        cu.StreamSynchronize(self.stream)
        return address

    def download(self, address: int, shape: Sequence[int], dtype: Any) -> np.ndarray:
        array = np.empty(shape, dtype)
        cu.MemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self.stream)
        cu.StreamSynchronize(self.stream)
        return array

    def pinned(self, size: int) -> np.ndarray:
        """Zeroed bytes that kernels reach at their host address. They last as long as the array, even past `close`."""
        address = int(cu.MemHostAlloc(size, _PORTABLE_AND_MAPPED))
        memory: Any = (_PinnedByte * size).from_address(address)
        context = cu.DevicePrimaryCtxRetain(self._handle)
        # Not at exit: the array may still be read after that.
        weakref.finalize(memory, _release, self._handle, context, {0: lambda: cu.MemFreeHost(address)}).atexit = False
        ctypes.memset(memory, 0, size)
        return np.frombuffer(memory, np.uint8)

    def new_stream(self) -> Any:
        stream = cu.StreamCreate(_NON_BLOCKING)
        self.on_close(cu.StreamDestroy, stream)
        return stream

    def new_event(self, timing: bool = False) -> Any:
        event = cu.EventCreate(0 if timing else _NO_TIMING)
        self.on_close(cu.EventDestroy, event)
        return event

    def load_module(self, cubin: bytes) -> Any:
        module = cu.ModuleLoadData(cubin)
        self.on_close(cu.ModuleUnload, module)
        return module

    def capture(self, enqueue: Callable[[], Any]) -> Callable[[], Any]:
        """What `enqueue` puts on the stream, as a function that launches it as one graph.

        Anything that synchronises the device spoils a capture, even on another thread. If that keeps happening, the
        work goes without a graph.
        """
        collecting = gc.isenabled()
        gc.disable()  # freeing a pinned array synchronises
        try:
            for attempt in range(_CAPTURE_ATTEMPTS):
                try:
                    return self._capture(enqueue)
                except GPUError as error:
                    cause = error
                    time.sleep(0.01 * attempt)
        finally:
            if collecting:
                gc.enable()
        logging.getLogger("rgbt_deploy").warning("Running without a CUDA graph, and slower: %s", cause)
        return enqueue

    def _capture(self, enqueue: Callable[[], Any]) -> Callable[[], Any]:
        stream = self.stream
        # Thread-local, so that other threads may go on allocating and launching.
        cu.StreamBeginCapture(stream, cu.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue()
        except BaseException:
            with suppress(GPUError):
                cu.GraphDestroy(cu.StreamEndCapture(stream))
            raise
        graph = cu.StreamEndCapture(stream)
        try:
            executable = cu.GraphInstantiate(graph, 0)
        finally:
            cu.GraphDestroy(graph)
        self.on_close(cu.GraphExecDestroy, executable)
        return lambda: cu.GraphLaunch(executable, stream)


class Stopwatch:
    """Times work on a device's stream by the GPU's own clock."""

    def __init__(self, device: Device) -> None:
        self._stream = device.stream
        self._start = device.new_event(True)
        self._end = device.new_event(True)

    def seconds(self, enqueue: Callable[[], Any]) -> float:
        cu.EventRecord(self._start, self._stream)
        enqueue()
        cu.EventRecord(self._end, self._stream)
        cu.EventSynchronize(self._end)
        return cu.EventElapsedTime(self._start, self._end) / 1e3


def launch(
    function: Any, grid: Sequence[int], block: Sequence[int], arguments: Sequence[Any], stream: Any, shared: int = 0
) -> None:
    """`arguments` are ctypes values. `grid` and `block` have up to three sides."""
    values = tuple(argument.value for argument in arguments)
    types = tuple(map(type, arguments))
    cu.LaunchKernel(function, *(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], shared, stream, (values, types), 0)
