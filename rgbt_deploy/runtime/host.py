"""The pipeline in NumPy and OpenCV, around a network that takes and gives host arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, islice
from time import perf_counter
from typing import Any

import numpy as np

from rgbt_deploy.frames.device import DeviceFrame
from rgbt_deploy.frames.formats import CameraFrame
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import Pair, write_inputs
from rgbt_deploy.frames.prepare import thermal_picture
from rgbt_deploy.runtime.nms import survivors
from rgbt_deploy.runtime.pipeline import Pending
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.thermal import ThermalMapping
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.base import NOTHING, Kept
from rgbt_deploy.tasks.rows import BOX, FOUND_ANCHOR, FOUND_COLUMNS
from rgbt_deploy.tasks.selection import Selection

HostNetwork = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]


def on_host(frame: Any) -> Any:
    if isinstance(frame, CameraFrame):
        return frame._replace(raw=on_host(frame.raw))
    if not isinstance(frame, DeviceFrame):
        return frame
    from rgbt_deploy.runtime.cuda.frames import download

    return download(frame)


class HostPipeline:
    def __init__(self, spec: ModelSpec, network: HostNetwork, device: str = "cpu") -> None:
        self.device = device
        self._spec = spec
        self._network = network
        self._task = task_of(spec)
        self._buffers: dict[str, np.ndarray] = {}

    def _prepare(self, pairs: Sequence[Pair]) -> dict[str, np.ndarray]:
        spec = self._spec
        size = pairs[0].placement.size
        if not self._buffers or next(iter(self._buffers.values())).shape[2:] != size:
            self._buffers = {
                port.name: np.zeros((spec.batch, port.channels, *size), port.dtype) for port in spec.inputs
            }
        for index, pair in enumerate(pairs):
            pair = pair._replace(rgb=on_host(pair.rgb), ir=on_host(pair.ir))
            write_inputs(spec, pair, {name: buffer[index] for name, buffer in self._buffers.items()})
        count = len(pairs) if spec.dynamic_batch else spec.batch
        return {name: buffer[:count] for name, buffer in self._buffers.items()}

    def _select(self, outputs: Sequence[np.ndarray], pair: Pair, selection: Selection) -> Kept:
        by_name = {port.name: output for port, output in zip(self._spec.outputs, outputs)}
        dense = by_name[self._task.dense_output] if self._task.dense_output else NOTHING
        if not self._task.has_boxes:
            return Kept(NOTHING, NOTHING, dense)
        predictions = by_name["predictions"]
        scored = predictions[: 4 + len(self._spec.class_names)]
        rows = survivors(scored, selection, predictions[-1] if self._task.turned else None)
        rows[:, BOX] = pair.placement.to_camera(rows[:, BOX])
        extras = predictions[:, rows[:, FOUND_ANCHOR].astype(int)][self._task.kept_rows(self._spec)].T
        return Kept(rows[:, :FOUND_COLUMNS], extras, dense)

    def outputs(self, pairs: Sequence[Pair]) -> list[np.ndarray]:
        return [output[: len(pairs)] for output in self._network(self._prepare(pairs))]

    def run(self, pairs: Sequence[Pair], selection: Selection) -> list[Kept]:
        return [self._select(outputs, pair, selection) for pair, *outputs in zip(pairs, *self.outputs(pairs))]

    def run_views(self, pair: Pair, views: Sequence[Placement], selection: Selection) -> list[Kept]:
        visible = on_host(pair.rgb)
        thermal = on_host(pair.ir)
        if isinstance(visible, CameraFrame):  # what every view needs is done once
            visible = visible.converted()
        if thermal is not None:
            thermal = thermal_picture(thermal, self._spec.channels("ir"), pair.thermal, pair.bgr)
        # Copies, so that no view keeps its dense warp: together they would be larger than the frame.
        passing = (replace(view, warp=replace(view.warp)) if view.warp else view for view in views)
        pairs = (Pair(visible, thermal, view, ThermalMapping(), pair.bgr) for view in passing)
        kept = []
        for _, alike in groupby(pairs, lambda pair: pair.placement.size):
            while batch := list(islice(alike, self._spec.batch)):
                kept += self.run(batch, selection)
        return kept

    def submit(self, pairs: Sequence[Pair], selection: Selection) -> Pending:
        kept = self.run(pairs, selection)
        return lambda: kept

    def stage_times(self, pair: Pair, selection: Selection, repeats: int) -> dict[str, list[float]]:
        marks = np.empty((4, repeats))
        for mark in marks.T:
            mark[0] = perf_counter()
            inputs = self._prepare([pair])
            mark[1] = perf_counter()
            outputs = self._network(inputs)
            mark[2] = perf_counter()
            self._select([output[0] for output in outputs], pair, selection)
            mark[3] = perf_counter()
        return dict(zip(("preprocess", "network", "postprocess"), np.diff(marks, axis=0).tolist()))

    def frame_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.zeros(shape, dtype)

    def close(self) -> None:
        del self._network, self._buffers
