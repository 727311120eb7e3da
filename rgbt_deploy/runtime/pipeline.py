"""What RGBTEngine asks of a pipeline, on the CPU or on a GPU. It makes one call at a time."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.tasks.base import Kept
from rgbt_deploy.tasks.selection import Selection

# Waits for a submitted batch, and gives its results.
Pending = Callable[[], Sequence[Kept]]


class Pipeline(Protocol):
    device: str

    def run(self, pairs: Sequence[Pair], selection: Selection) -> Sequence[Kept]:
        """At most one batch. The arrays that it gives are valid until the next call."""

    def run_views(self, pair: Pair, views: Sequence[Placement], selection: Selection) -> list[Kept]:
        """Any number of placements of one pair, whose frames are uploaded once."""

    def submit(self, pairs: Sequence[Pair], selection: Selection) -> Pending:
        """Start what `run` does. The frames are free to be overwritten on return."""

    def outputs(self, pairs: Sequence[Pair]) -> list[np.ndarray]:
        """The network's outputs, in the spec's order, each with the pairs as its first axis."""

    def stage_times(self, pair: Pair, selection: Selection, repeats: int) -> dict[str, list[float]]:
        """Seconds taken by each stage on its own, `repeats` times."""

    def frame_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...

    def close(self) -> None: ...
