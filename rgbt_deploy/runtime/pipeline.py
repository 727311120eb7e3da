"""What RGBTEngine asks of a pipeline, on the CPU or on a GPU. It makes one call at a time."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.runtime.nms import Selection

# Waits for a submitted batch and gives each pair's rows of x1, y1, x2, y2, score, class, valid until the next submit.
Pending = Callable[[], list[np.ndarray]]


class Pipeline(Protocol):
    device: str

    def submit(self, pairs: Sequence[Pair], selection: Selection, overlapped: bool = False) -> Pending:
        """Start at most one batch. If `overlapped`, the frames are free to be overwritten on return."""

    def predictions(self, pairs: Sequence[Pair]) -> np.ndarray:
        """The network's output, (pairs, rows, anchors)."""

    def stage_times(self, pair: Pair, selection: Selection, repeats: int) -> dict[str, list[float]]:
        """Seconds taken by each stage on its own, `repeats` times."""

    def frame_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...

    def close(self) -> None: ...
