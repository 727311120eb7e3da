"""What RGBTEngine asks of a pipeline, on the CPU or on a GPU. It makes one call at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.runtime.nms import Selection


class Kept(NamedTuple):
    """Of one pair, for a task other than detection."""

    rows: np.ndarray
    extras: np.ndarray  # (len(rows), spec.extra_rows): the rest of each one's column
    dense: np.ndarray  # an output that belongs to no anchor: prototypes, or class probabilities


# Waits for a submitted batch, and gives its results.
Pending = Callable[[], Sequence[np.ndarray | Kept]]


class Pipeline(Protocol):
    device: str

    def run(self, pairs: Sequence[Pair], selection: Selection) -> Sequence[np.ndarray | Kept]:
        """At most one batch. Gives each pair's rows of x1, y1, x2, y2, score, class, valid until the next call."""

    def submit(self, pairs: Sequence[Pair], selection: Selection) -> Pending:
        """Start what `run` does. The frames are free to be overwritten on return."""

    def outputs(self, pairs: Sequence[Pair]) -> list[np.ndarray]:
        """The network's outputs, in the spec's order, each with the pairs as its first axis."""

    def stage_times(self, pair: Pair, selection: Selection, repeats: int) -> dict[str, list[float]]:
        """Seconds taken by each stage on its own, `repeats` times."""

    def frame_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...

    def close(self) -> None: ...
