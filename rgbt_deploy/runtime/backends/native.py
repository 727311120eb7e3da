"""Native .rgbt engines. Running one takes only the CUDA driver: the file holds every kernel, compiled."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rgbt_deploy.errors import ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.kernels import pipeline_digest
from rgbt_deploy.runtime.backends.base import Loaded, Request
from rgbt_deploy.runtime.cuda.device import Device, Pointer, launch
from rgbt_deploy.runtime.cuda.driver import cu, driver_version
from rgbt_deploy.runtime.cuda.network import DeviceNetwork
from rgbt_deploy.runtime.gpu import GPUPipeline
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.runtime.native_file import Kernel, NativeFile, output_starts


class LoadedKernel:
    def __init__(self, device: Device, kernel: Kernel) -> None:
        self._kernel = kernel._replace(cubin=b"")
        self._function = cu.ModuleGetFunction(device.load_module(kernel.cubin), kernel.name.encode())
        limit = cu.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        cu.FuncSetAttribute(self._function, limit, kernel.shared)  # 48 KB unless raised

    def launch(self, grid: Sequence[int], addresses: list[int], stream: Any) -> None:
        kernel = self._kernel
        pointers = [*addresses, *[0] * (kernel.parameters - len(addresses))]  # version 1 allows unused ones
        launch(self._function, grid, [kernel.threads], list(map(Pointer, pointers)), stream, kernel.shared)


class _Schedule:
    def __init__(self, device: Device, file: NativeFile) -> None:
        self.base = device.allocate(file.weights_offset + len(file.weights))
        weights = np.frombuffer(file.weights, np.uint8)
        cu.MemcpyHtoDAsync(self.base + file.weights_offset, weights.ctypes.data, weights.size, device.stream)
        cu.StreamSynchronize(device.stream)
        self._launches = file.launches
        self._kernels = [LoadedKernel(device, kernel) for kernel in file.kernels]
        self._streams = [
            device.stream,
            *(device.new_stream() for _ in range(max(each.stream for each in file.launches))),
        ]
        self._done = {index: device.new_event() for index in {index for each in file.launches for index in each.after}}
        self._mark = device.new_event()

    def _order(self, first: Any, then: Any) -> None:
        cu.EventRecord(self._mark, first)
        cu.StreamWaitEvent(then, self._mark, 0)

    def enqueue(self, batch: int) -> None:
        main, *others = self._streams
        for stream in others:
            self._order(main, stream)
        for index, each in enumerate(self._launches):
            stream = self._streams[each.stream]
            for earlier in each.after:
                cu.StreamWaitEvent(stream, self._done[earlier], 0)
            self._kernels[each.kernel].launch((*each.grid, batch), [self.base + at for at in each.offsets], stream)
            if index in self._done:
                cu.EventRecord(self._done[index], stream)
        for stream in others:
            self._order(stream, main)


def load(request: Request) -> Loaded:
    path = request.path
    file = NativeFile.read(path)
    spec = file.metadata.spec
    built = file.metadata.built
    with Device(request.ordinal).opening() as device:
        gpu = device.gpu
        driver = driver_version()[0]
        if built["arch"] != gpu.arch:
            raise ModelFileError(
                f"{path} was built for sm_{built['arch']} ({built.get('gpu')}), but this GPU is sm_{gpu.arch} "
                f"({gpu.name}). Rebuild it: rgbt-export --weights MODEL.onnx --format native, "
                f"here or with --arch sm_{gpu.arch} elsewhere."
            )
        if built["cuda"] > driver:
            raise ModelFileError(
                f"{path} holds CUDA {built['cuda']} kernels, but this driver loads only up to CUDA {driver}. Upgrade "
                f"the driver, or rebuild it with nvidia-cuda-nvrtc-cu{driver} installed."
            )
        schedule = _Schedule(device, file)
        network = DeviceNetwork(
            rgb=schedule.base + file.input_offset,
            ir=0,
            packed=file.input_channels,
            outputs={
                name: schedule.base + file.predictions_offset + 4 * start for name, start in output_starts(spec).items()
            },
            bind=lambda batch: partial(schedule.enqueue, batch),
        )
        # Another release's kernels may read the parameter block differently; then NVRTC compiles this one's.
        cubin = file.pipeline_cubin if file.pipeline_digest == pipeline_digest() else None
        return Loaded(spec, GPUPipeline(device, spec, network, cubin), file.metadata.reference)


def read_metadata(path: PathLike) -> Metadata:
    return NativeFile.read(path).metadata
