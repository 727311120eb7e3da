"""The CUDA C kernels on either side of the network, with their scratch memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rgbt_deploy.runtime.cuda import params
from rgbt_deploy.runtime.cuda.device import Device, Int, Pointer, launch
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.network import DeviceNetwork
from rgbt_deploy.runtime.nms import MAX_DETECTIONS
from rgbt_deploy.runtime.pipeline import Kept
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.thermal import COUNTS

_KERNELS = ("thermal_histogram", "thermal_bounds", "preprocess", "select_candidates", "nms", "copy_extras")
_ROWS_END = 2 + 6 * MAX_DETECTIONS  # in a pair's results
_CANDIDATE_BYTES = 32
_BAND = 256  # see thermal_range.cu


class Stages:
    def __init__(self, device: Device, spec: ModelSpec, network: DeviceNetwork, cubin: bytes) -> None:
        module = device.load_module(cubin)
        self._functions = {name: cu.ModuleGetFunction(module, name.encode()) for name in _KERNELS}
        self._stream, self._spec, self._network = device.stream, spec, network
        self._histogram_blocks = min(device.gpu.multiprocessors, 64)  # each more has its own bins to add up
        self.params = device.allocate(params.HEADER.size + spec.batch * params.ITEM_BYTES)
        self._histograms = Pointer(device.allocate(spec.batch * (COUNTS + _BAND) * 4))
        self._keys = Pointer(device.allocate(spec.batch * spec.anchors * len(spec.class_names) * 8))
        self._counts = Pointer(device.allocate(spec.batch * 4))
        self._kept = Pointer(device.allocate(spec.batch * MAX_DETECTIONS * _CANDIDATE_BYTES))
        self._kept_counts = Pointer(0 if spec.task == "classify" else device.allocate(spec.batch * 4))
        shapes = spec.output_shapes()
        self._dense_shape = shapes["predictions"] if spec.task == "classify" else shapes.get("prototypes", (0,))
        self.result_floats = _ROWS_END + math.prod(self._dense_shape) + spec.extra_rows * MAX_DETECTIONS
        self.result_floats += self.result_floats % 2  # nms writes two at a time

    def _launch(self, name: str, grid: Sequence[int], block: Sequence[int], *arguments: Any) -> None:
        launch(self._functions[name], grid, block, [Pointer(self.params), *arguments], self._stream)

    def preprocess(self, batch: int, percentiles: bool) -> None:
        spec, network = self._spec, self._network
        assert spec.size is not None
        if percentiles:
            self._launch("thermal_histogram", (self._histogram_blocks, batch), [1024], self._histograms)
            self._launch("thermal_bounds", (1, batch), [_BAND], self._histograms)
        layout = spec.channels("rgb"), spec.channels("ir"), network.packed, spec.dtype == "float16"
        grid = spec.size[1] // 32, spec.size[0] // 32, batch
        self._launch("preprocess", grid, (32, 8), Pointer(network.rgb), Pointer(network.ir), *map(Int, layout))

    def postprocess(self, batch: int) -> None:
        spec, network = self._spec, self._network
        source = Pointer(network.predictions), Int(spec.outputs[0].channels)
        kept = self._kept, Int(MAX_DETECTIONS), self._kept_counts
        if spec.task != "classify":
            shared = *source, Int(len(spec.class_names)), Int(spec.anchors), self._keys, self._counts
            self._launch("select_candidates", (math.ceil(spec.anchors / 256), batch), [256], *shared)
            self._launch("nms", (1, batch), [1024], *shared, *kept)
        if spec.task != "detect":
            columns = *source, Int(spec.extra_rows), Int(spec.anchors), *kept
            dense = Pointer(network.prototypes or network.predictions), Int(math.prod(self._dense_shape))
            self._launch("copy_extras", (32, batch), [256], *columns, *dense)

    def kept(self, result: np.ndarray) -> np.ndarray | Kept:
        """Views of what `postprocess` wrote for one pair."""
        rows = result[2 : 2 + 6 * int(result[0])].reshape(-1, 6)
        if self._spec.task == "detect":
            return rows
        dense, extras = np.split(result[_ROWS_END:], [math.prod(self._dense_shape)])
        shape = len(rows), self._spec.extra_rows
        return Kept(rows, extras[: math.prod(shape)].reshape(shape), dense.reshape(self._dense_shape))
