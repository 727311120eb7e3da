"""Helpers for the tests marked `gpu`. They work on a real device and on the emulated one."""

from contextlib import contextmanager

import numpy as np

from rgbt_deploy.frames.device import span
from rgbt_deploy.runtime.cuda.device import Device
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.cuda.network import DeviceNetwork
from rgbt_deploy.runtime.gpu import GPUPipeline
from rgbt_deploy.spec.model import ModelSpec, Port


class DeviceArray:
    """A copy of an array on the GPU, with the same strides. The copy is queued on a stream of its own, not awaited."""

    def __init__(self, array):
        self.device = Device()
        first, self.size = span(array.shape, array.strides, array.itemsize)
        with self.device:
            self.base = self.device.allocate(self.size)
            cu.MemcpyHtoDAsync(self.base, array.ctypes.data + first, self.size, self.device.stream)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "strides": None if array.flags.c_contiguous else array.strides,
            "data": (self.base - first, False),
            "stream": int(self.device.stream),
        }

    def clear(self):
        with self.device:
            cu.MemsetD8Async(self.base, 0, self.size, self.device.stream)
            cu.StreamSynchronize(self.device.stream)


def bare_spec(size=(64, 96), ir_channels=1, classes=3, anchors=1, dtype="float32", **fields):
    inputs = Port("rgb", 3, dtype), Port("ir", ir_channels, dtype)
    names = tuple(map(str, range(classes)))
    return ModelSpec("bare", names, inputs, (Port("predictions", 4 + classes),), size=size, anchors=anchors, **fields)


@contextmanager
def bare_pipeline(spec, packed=0, predictions=None):
    """The GPU pipeline around no network, and a function that downloads what preprocessing wrote, as NCHW."""
    if predictions is None:
        predictions = np.zeros((spec.batch, spec.outputs[0].channels, spec.anchors), np.float32)
    with Device().opening() as device:
        room = spec.batch * 8 * 4 * spec.size[0] * spec.size[1]
        addresses = {"rgb": device.allocate(room), "ir": device.allocate(room)}
        network = DeviceNetwork(
            *addresses.values(), packed, {"predictions": device.upload(predictions)}, lambda batch: lambda: None
        )
        pipeline = GPUPipeline(device, spec, network)

    def inputs():
        with device:
            if packed:
                planes = device.download(network.rgb, (spec.batch, *spec.size, packed), spec.dtype).transpose(
                    0, 3, 1, 2
                )
                return {"rgb": planes[:, :3], "ir": planes[:, 3 : 3 + spec.channels("ir")]}
            return {
                name: device.download(address, (spec.batch, spec.channels(name), *spec.size), spec.dtype)
                for name, address in addresses.items()
            }

    try:
        yield pipeline, inputs
    finally:
        pipeline.close()
