"""The CUDA C kernels on either side of the network, with their scratch memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rgbt_deploy.runtime.cuda import params
from rgbt_deploy.runtime.cuda.device import Device, Int, Pointer, launch
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.cuda.network import DeviceNetwork
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.thermal import COUNTS
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.base import NOTHING, Kept
from rgbt_deploy.tasks.rows import FOUND_COLUMNS
from rgbt_deploy.tasks.selection import MAX_DETECTIONS

_KERNELS = (
    "thermal_histogram",
    "thermal_bounds",
    "preprocess",
    "select_candidates",
    "nms",
    "turned_nms",
    "copy_extras",
)
_ROWS_END = 2 + FOUND_COLUMNS * MAX_DETECTIONS  # in a pair's results
_CANDIDATE_BYTES = 32
_BAND = 256  # see thermal_range.cu


class Stages:
    def __init__(self, device: Device, spec: ModelSpec, network: DeviceNetwork, cubin: bytes) -> None:
        module = device.load_module(cubin)
        self._functions = {name: cu.ModuleGetFunction(module, name.encode()) for name in _KERNELS}
        self._stream = device.stream
        self._spec = spec
        self._network = network
        self._histogram_blocks = min(device.gpu.multiprocessors, 64)  # each more has its own bins to add up
        self.params = device.allocate(params.HEADER.size + spec.batch * params.ITEM_BYTES)
        self._histograms = Pointer(device.allocate(spec.batch * (COUNTS + _BAND) * 4))
        self._keys = Pointer(device.allocate(spec.batch * spec.anchors * len(spec.class_names) * 8))
        self._counts = Pointer(device.allocate(spec.batch * 4))
        self._kept = Pointer(device.allocate(spec.batch * MAX_DETECTIONS * _CANDIDATE_BYTES))
        self._task = task = task_of(spec)
        self._kept_counts = Pointer(device.allocate(spec.batch * 4) if task.has_boxes else 0)
        self._extra_rows = len(task.kept_rows(spec))
        self._dense_shape: tuple[int, ...] = (0,)
        self._dense_address = 0
        if task.dense_output:
            self._dense_shape = task.output_shapes(spec)[task.dense_output]
            self._dense_address = network.outputs[task.dense_output]
        self._has_extras = bool(self._extra_rows or task.dense_output)
        self.result_floats = _ROWS_END + math.prod(self._dense_shape) + self._extra_rows * MAX_DETECTIONS
        self.result_floats += self.result_floats % 2  # nms writes two at a time

    def _launch(self, name: str, grid: Sequence[int], block: Sequence[int], *arguments: Any) -> None:
        launch(self._functions[name], grid, block, [Pointer(self.params), *arguments], self._stream)

    def preprocess(self, batch: int, percentiles: bool) -> None:
        spec = self._spec
        network = self._network
        assert spec.size is not None
        if percentiles:
            self._launch("thermal_histogram", (self._histogram_blocks, batch), [1024], self._histograms)
            self._launch("thermal_bounds", (1, batch), [_BAND], self._histograms)
        layout = spec.channels("rgb"), spec.channels("ir"), network.packed, spec.dtype == "float16"
        grid = spec.size[1] // 32, spec.size[0] // 32, batch
        self._launch("preprocess", grid, (32, 8), Pointer(network.rgb), Pointer(network.ir), *map(Int, layout))

    def postprocess(self, batch: int) -> None:
        spec = self._spec
        network = self._network
        source = Pointer(network.outputs["predictions"]), Int(spec.outputs[0].channels)
        kept = self._kept, Int(MAX_DETECTIONS), self._kept_counts
        if self._task.has_boxes:
            shared = *source, Int(len(spec.class_names)), Int(spec.anchors), self._keys, self._counts
            self._launch("select_candidates", (math.ceil(spec.anchors / 256), batch), [256], *shared)
            self._launch("turned_nms" if self._task.turned else "nms", (1, batch), [1024], *shared, *kept)
        if self._has_extras:
            columns = *source, Int(4 + len(spec.class_names)), Int(self._extra_rows), Int(spec.anchors), *kept
            dense = Pointer(self._dense_address), Int(math.prod(self._dense_shape))
            self._launch("copy_extras", (32, batch), [256], *columns, *dense)

    def kept(self, result: np.ndarray) -> Kept:
        """Views of what `postprocess` wrote for one pair."""
        rows = result[2 : 2 + FOUND_COLUMNS * int(result[0])].reshape(-1, FOUND_COLUMNS)
        if not self._has_extras:
            return Kept(rows, NOTHING, NOTHING)
        dense, extras = np.split(result[_ROWS_END:], [math.prod(self._dense_shape)])
        shape = len(rows), self._extra_rows
        return Kept(rows, extras[: math.prod(shape)].reshape(shape), dense.reshape(self._dense_shape))
