"""The pipeline in NumPy and OpenCV, around a network that takes and gives host arrays."""

from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from rgbt_deploy.frames.check import Frame
from rgbt_deploy.frames.device import DeviceFrame
from rgbt_deploy.frames.pair import Pair, write_inputs
from rgbt_deploy.runtime.nms import Selection, suppress
from rgbt_deploy.runtime.pipeline import Pending
from rgbt_deploy.spec import ModelSpec

HostNetwork = Callable[[dict[str, np.ndarray]], np.ndarray]


def _on_host(frame: Frame | None) -> np.ndarray | None:
    if not isinstance(frame, DeviceFrame):
        return frame
    from rgbt_deploy.runtime.cuda.frames import download

    return download(frame)


class HostPipeline:
    def __init__(self, spec: ModelSpec, network: HostNetwork, device: str = "cpu") -> None:
        self.device = device
        self._spec, self._network = spec, network
        self._buffers: dict[str, np.ndarray] = {}

    def _prepare(self, pairs: Sequence[Pair]) -> dict[str, np.ndarray]:
        spec, size = self._spec, pairs[0].placement.size
        if not self._buffers or next(iter(self._buffers.values())).shape[2:] != size:
            self._buffers = {
                port.name: np.zeros((spec.batch, port.channels, *size), port.dtype) for port in spec.inputs
            }
        for index, pair in enumerate(pairs):
            pair = pair._replace(rgb=_on_host(pair.rgb), ir=_on_host(pair.ir))
            write_inputs(spec, pair, {name: buffer[index] for name, buffer in self._buffers.items()})
        count = len(pairs) if spec.dynamic_batch else spec.batch
        return {name: buffer[:count] for name, buffer in self._buffers.items()}

    @staticmethod
    def _select(predictions: np.ndarray, pair: Pair, selection: Selection) -> np.ndarray:
        rows = suppress(predictions, selection)
        rows[:, :4] = pair.placement.to_camera(rows[:, :4])
        return rows

    def predictions(self, pairs: Sequence[Pair]) -> np.ndarray:
        return self._network(self._prepare(pairs))[: len(pairs)]

    def submit(self, pairs: Sequence[Pair], selection: Selection, overlapped: bool = False) -> Pending:
        rows = [self._select(output, pair, selection) for output, pair in zip(self.predictions(pairs), pairs)]
        return lambda: rows

    def stage_times(self, pair: Pair, selection: Selection, repeats: int) -> dict[str, list[float]]:
        marks = np.empty((4, repeats))
        for mark in marks.T:
            mark[0] = perf_counter()
            inputs = self._prepare([pair])
            mark[1] = perf_counter()
            predictions = self._network(inputs)
            mark[2] = perf_counter()
            self._select(predictions[0], pair, selection)
            mark[3] = perf_counter()
        return dict(zip(("preprocess", "network", "postprocess"), np.diff(marks, axis=0).tolist()))

    def frame_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.zeros(shape, dtype)

    def close(self) -> None:
        del self._network, self._buffers
