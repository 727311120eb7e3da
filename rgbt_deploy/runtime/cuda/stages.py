"""The CUDA C kernels on either side of the network, with their scratch memory."""

import math
from collections.abc import Sequence
from typing import Any

from rgbt_deploy.frames.thermal import COUNTS
from rgbt_deploy.runtime.cuda import params
from rgbt_deploy.runtime.cuda.device import Device, Int, Pointer, launch
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.network import DeviceNetwork
from rgbt_deploy.runtime.nms import MAX_DETECTIONS
from rgbt_deploy.spec import ModelSpec

_KERNELS = ("thermal_histogram", "thermal_bounds", "preprocess", "select_candidates", "nms")
_CANDIDATE_BYTES = 32


class Stages:
    def __init__(self, device: Device, spec: ModelSpec, network: DeviceNetwork, cubin: bytes) -> None:
        module = device.load_module(cubin)
        self._functions = {name: cu.ModuleGetFunction(module, name.encode()) for name in _KERNELS}
        self._stream, self._spec, self._network = device.stream, spec, network
        self._histogram_blocks = min(device.gpu.multiprocessors, 64)  # each more has its own bins to add up
        self.params = device.allocate(params.HEADER.size + spec.batch * params.ITEM_BYTES)
        self._histograms = Pointer(device.allocate(spec.batch * COUNTS * 4))
        self._keys = Pointer(device.allocate(spec.batch * spec.anchors * len(spec.class_names) * 8))
        self._counts = Pointer(device.allocate(spec.batch * 4))
        self._kept = Pointer(device.allocate(spec.batch * MAX_DETECTIONS * _CANDIDATE_BYTES))

    def _launch(self, name: str, grid: Sequence[int], block: Sequence[int], *arguments: Any) -> None:
        launch(self._functions[name], grid, block, [Pointer(self.params), *arguments], self._stream)

    def preprocess(self, batch: int, percentiles: bool) -> None:
        spec, network = self._spec, self._network
        assert spec.size is not None
        if percentiles:
            self._launch("thermal_histogram", (self._histogram_blocks, batch), [1024], self._histograms)
            self._launch("thermal_bounds", (1, batch), [1024], self._histograms)
        layout = spec.channels("rgb"), spec.channels("ir"), network.packed, spec.dtype == "float16"
        grid = spec.size[1] // 32, spec.size[0] // 8, batch
        self._launch("preprocess", grid, (32, 8), Pointer(network.rgb), Pointer(network.ir), *map(Int, layout))

    def postprocess(self, batch: int) -> None:
        anchors, classes = self._spec.anchors, len(self._spec.class_names)
        shared = Pointer(self._network.predictions), Int(classes), Int(anchors), self._keys, self._counts
        self._launch("select_candidates", (math.ceil(anchors / 256), batch), [256], *shared)
        self._launch("nms", (1, batch), [1024], *shared, self._kept, Int(MAX_DETECTIONS))
