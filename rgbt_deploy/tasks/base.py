"""All that the rest of the package asks of a task. The defaults are those of plain boxes."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.spec.model import Keypoints, ModelSpec, Port
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.labels import Shape, ShapeReader
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.rows import FOUND_CLASS, FOUND_SCORE
from rgbt_deploy.tasks.selection import Selection

Extras = dict[str, np.ndarray]  # outputs other than boxes and scores, by name
NOTHING = np.empty((0, 0), np.float32)


class Kept(NamedTuple):
    """What a pipeline keeps of one pair. The arrays are valid until its next call."""

    rows: np.ndarray  # the detections that NMS left, in the pixels of the placement's camera; see rows.py
    extras: np.ndarray = NOTHING  # for each of those, its column of the predictions in `Task.kept_rows`
    dense: np.ndarray = NOTHING  # the output that `Task.dense_output` names

    def above_class_conf(self, selection: Selection) -> "Kept":
        if not (selection.class_conf and len(self.rows)):
            return self
        least = np.array(selection.class_conf, np.float32)[self.rows[:, FOUND_CLASS].astype(int)]
        passed = np.flatnonzero(self.rows[:, FOUND_SCORE] > least)[: selection.max_det]
        return Kept(self.rows[passed], self.extras[passed] if len(self.extras) else self.extras, self.dense)


class Matching(NamedTuple):
    """One pair's detections and labels, in the pixels of the placement's camera."""

    found: Detections
    rows: np.ndarray  # the same detections, with the dataset's classes
    labels: np.ndarray
    shapes: list[Shape | None]  # of the labels


class Task:
    name: ClassVar[str]
    suffix: ClassVar[str]  # of a model's name, like -seg

    # These two need torch, so they are named here as "module:class", for nn/ and training/ to load.
    network: ClassVar[str] = "rgbt_deploy.nn.tasks.base:TaskNetwork"
    loss: ClassVar[str | None] = None  # None for the one that goes with the family's own head

    has_boxes: ClassVar[bool] = True  # or else a pair has one class, which is its folder's name
    turned: ClassVar[bool] = False  # whether a box has an angle, which is the last row of the predictions
    has_keypoints: ClassVar[bool] = False
    shape_reader: ClassVar[type[ShapeReader] | None] = None  # None if a label is only a box
    dense_output: ClassVar[str | None] = None  # an output that belongs to no anchor, and that a result needs
    allows_int8: ClassVar[bool] = False

    scored_by_boxes: ClassVar[bool] = True  # or else by `overlaps`
    scored_per_class: ClassVar[int] = 100  # detections of one class in one frame, as in COCO
    goal: ClassVar[str] = "ap"  # the figure by which training chooses best.pt

    def extra_rows(self, keypoints: Keypoints | None) -> int:
        """The rows of the predictions after the boxes and the classes."""
        return 0

    def kept_rows(self, spec: ModelSpec) -> list[int]:
        """The rows that `Kept.extras` has. A turned box's own follow, since a detection holds the upright one."""
        first = 4 + len(spec.class_names)
        return [*range(first, first + self.extra_rows(spec.keypoints)), *range(4 if self.turned else 0)]

    def moved_extras(self, spec: ModelSpec, extras: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A tile's extras, as if they were the whole frame's. `move` does that to points (..., 2)."""
        return extras

    def outputs(self, classes: int, keypoints: Keypoints | None = None) -> tuple[Port, ...]:
        return (Port("predictions", 4 + classes + self.extra_rows(keypoints)),)

    def output_shapes(self, spec: ModelSpec) -> dict[str, tuple[int, ...]]:
        """Of an export, without the batch axis."""
        return {"predictions": (spec.outputs[0].channels, spec.anchors)}

    def comparable(self, spec: ModelSpec, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, Extras]:
        """One image's outputs, for the check of an export: its boxes and scores, and the rest in groups.

        Each group is checked on its own, so that a large one cannot hide a small one's errors.
        """
        scored, rest = np.split(outputs[0], [4 + len(spec.class_names)])
        if not len(rest):
            return scored, {}
        return scored, {"further rows": rest}

    def result(self, spec: ModelSpec, kept: Kept, placement: Placement, selection: Selection) -> Detections:
        """What `infer` returns. It must share no memory with `kept`."""
        return Detections.from_rows(kept.rows, placement, spec.class_names)

    def dataset_lacks(self, class_names: Sequence[str], keypoints: Keypoints | None) -> str | None:
        """What is wrong with a dataset whose files all read well, as words that follow "it has"."""
        return None

    def target_columns(self, keypoints: Keypoints | None) -> int:
        """The columns of a training target after those of its label."""
        return 0

    def target(self, spec: ModelSpec, shape: Shape, box: np.ndarray, size: Size, mirrored: bool) -> np.ndarray:
        """Those columns, for a shape and its box in an augmented picture of this size."""
        raise NotImplementedError

    def is_scorable(self, shape: Shape | None) -> bool:
        """For `overlaps`, an object that is not becomes an ignore region."""
        return True

    def overlaps(self, spec: ModelSpec, matching: Matching) -> np.ndarray:
        """(detections, labels), from 0 to 1: what takes the place of the boxes' IoU."""
        raise NotImplementedError

    def other_figures(self, matching: Matching, class_ids: np.ndarray) -> dict[str, list[float]]:
        """Values whose means over the dataset are reported. `class_ids` has the dataset's for each of the model's."""
        return {}
