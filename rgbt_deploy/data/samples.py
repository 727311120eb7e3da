"""A dataset after it was read and checked."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.frames.geometry import Placement, place
from rgbt_deploy.frames.images import read_image, read_thermal
from rgbt_deploy.frames.margins import unseen_margins
from rgbt_deploy.frames.pair import Pair, make_pair
from rgbt_deploy.frames.shapes import convert_points
from rgbt_deploy.frames.tiles import views_of
from rgbt_deploy.spec.model import Keypoints, ModelSpec
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.labels import Shape
from rgbt_deploy.tasks.rows import ANY_CLASS, BOX, LABEL_IGNORED

MAX_LISTED = 20
SAY_WHICH_CAMERA = "Pass --labels-on visible or thermal, or write `labels_on:` in data.yaml."


class Sample(NamedTuple):
    rgb: str
    ir: str
    rgb_size: Size
    ir_size: Size
    labels: np.ndarray  # float32 rows as in tasks/rows.py, in `camera`'s pixels
    camera: str = "rgb"  # on whose frame the labels were drawn
    shapes: tuple[Shape | None, ...] = ()  # for segmentation and pose, one per label; an ignore region may lack it
    border: int = 0  # pixels around each file's picture, which the sizes and labels leave out
    view: int = 0  # which of `views_of` it is, in training with tiles
    draft: bool = False  # whether its labels are still as a model made them

    def frames(self, raw_counts: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The visible frame (B, G, R) and the thermal one. `raw_counts` is whether a radiometric JPEG gives those."""
        rgb = read_image(self.rgb)
        ir = read_thermal(self.ir) if raw_counts else read_image(self.ir)
        if self.border:
            rgb, ir = (frame[self.border : -self.border, self.border : -self.border] for frame in (rgb, ir))
        if (rgb.shape[:2], ir.shape[:2]) != (self.rgb_size, self.ir_size):
            raise InputError(f"{self.rgb} or its partner is not the size that its header gave. Save both as PNG.")
        return (rgb if rgb.ndim == 3 else np.dstack([rgb] * 3)), ir

    def without_border(self, border: int) -> "Sample":
        """For a pair whose frames have one size."""
        height, width = (side - 2 * border for side in self.rgb_size)
        labels = self.labels.copy()
        labels[:, BOX] = (labels[:, BOX] - border).clip(0, (width, height) * 2)
        shown = (labels[:, 2] > labels[:, 0]) & (labels[:, 3] > labels[:, 1])
        shapes = tuple(shape and shape.at(shape.points[:, :2] - border) for shape in compress(self.shapes, shown))
        size = height, width
        return self._replace(rgb_size=size, ir_size=size, labels=labels[shown], shapes=shapes, border=border)

    def pair(self, spec: ModelSpec) -> Pair:
        try:
            pair = make_pair(spec, *self.frames(spec.takes_raw_counts))
        except InputError as error:
            raise DataError(f"{self.rgb} with {self.ir}: {error}") from error
        return pair._replace(placement=views_of(spec, pair.placement)[self.view]) if self.view else pair

    def labels_on(self, placement: Placement) -> np.ndarray:
        """The labels in the pixels of the placement's camera, without those that its canvas does not show.

        Ignore regions follow them, over what the labelled camera could not see.
        """
        labels, shown = self._placed(placement)
        margins = self._margins(placement)
        regions = np.hstack([margins, np.tile(np.array([ANY_CLASS, 1], np.float32), (len(margins), 1))])
        return np.vstack([labels[shown], regions])

    def shapes_on(self, placement: Placement) -> list[Shape | None]:
        """The shapes of those labels."""
        both = self._with_both_sizes(placement)
        cameras = (self.camera, placement.camera)
        shapes = compress(self.shapes or [None] * len(self.labels), self._placed(placement)[1])
        placed = [shape and shape.at(convert_points(both, shape.points[:, :2], *cameras)) for shape in shapes]
        return placed + [None] * len(self._margins(placement))

    def _margins(self, placement: Placement) -> np.ndarray:
        if placement.rig is None or self.camera == placement.camera:
            return np.empty((0, 4), np.float32)
        return unseen_margins(placement.rig, self.camera, placement.window)

    def _with_both_sizes(self, placement: Placement) -> Placement:
        """A visible-only model's placement does not record the thermal frame."""
        return placement if placement.ir_size else replace(placement, ir_size=self.ir_size)

    def _placed(self, placement: Placement) -> tuple[np.ndarray, np.ndarray]:
        labels = self.labels.copy()
        boxes = self._with_both_sizes(placement).convert(labels[:, BOX], self.camera, placement.camera)
        left, top, width, height = placement.window
        labels[:, BOX] = boxes.clip((left, top) * 2, (left + width, top + height) * 2)
        if self.view:  # a sliver of an object is neither an example of it nor background
            areas = [(corners[:, 2:4] - corners[:, :2]).prod(1) for corners in (labels, boxes)]
            labels[areas[0] < 0.2 * areas[1], LABEL_IGNORED] = 1
        return labels, (labels[:, 2] > labels[:, 0]) & (labels[:, 3] > labels[:, 1])


@dataclass(frozen=True)
class Dataset:
    root: Path
    class_names: tuple[str, ...]
    splits: dict[str, list[Sample]]  # any of train, val and test, and "all" for pairs that are in none
    rig: Rig | Literal["same-view"] | None = None
    labels_on: str | None = None  # "rgb" or "ir", if it was stated
    notes: tuple[str, ...] = ()  # what was inferred or left out, for the user to read
    task: str = "detect"  # that the labels were read for
    keypoints: Keypoints | None = None
    class_ids: tuple[int, ...] = ()  # the number that the dataset gives each class, if `skip` or `ignore` left gaps
    files: tuple[str, ...] = ()  # its settings, lists and labels

    @property
    def samples(self) -> list[Sample]:
        return list({sample.rgb: sample for split in self.splits.values() for sample in split}.values())

    def inputs(self) -> Iterator[str]:
        """Every file that was read, and the folders of frames."""
        frames = [frame for sample in self.samples for frame in (sample.rgb, sample.ir)]
        yield from (*self.files, *frames, *{frame.rpartition("/")[0] for frame in frames})

    def placements(self, spec: ModelSpec) -> Counter[Placement]:
        """How many pairs land in each way on the model's canvas. Refuses pairs that its rig cannot line up."""
        if isinstance(spec.rig, Rig) and not self.labels_on:
            raise DataError(
                f"With a rig the frames of {self.root} are not aligned, and it does not say which camera its labels "
                f"were drawn on. {SAY_WHICH_CAMERA} If they are aligned already, pass --rig same-view."
            )
        samples = self.samples
        found = Counter[Placement]()
        for sizes, count in Counter((sample.rgb_size, sample.ir_size) for sample in samples).items():
            try:
                found[place(spec.train_size, *sizes, spec.rig, spec.canvas, spec.resize)] = count
            except InputError as error:
                example = next(sample for sample in samples if (sample.rgb_size, sample.ir_size) == sizes)
                raise DataError(f"{example.rgb} with {example.ir}: {error}") from error
        return found

    def input_size(self, spec: ModelSpec) -> Size:
        """The smallest network input that holds every pair."""
        heights, widths = zip(*(placement.size for placement in self.placements(spec)))
        return max(heights), max(widths)

    def in_tiles(self, spec: ModelSpec) -> tuple[list[Sample], Size]:
        """A training sample for each view of each pair, and the network input that holds them all."""
        sizes = [view.size for whole in self.placements(spec) for view in views_of(spec, whole)]
        size = max(height for height, _ in sizes), max(width for _, width in sizes)
        sized = replace(spec, size=size)
        tiled = []
        for sample in self.splits["train"]:
            whole = place(size, sample.rgb_size, sample.ir_size, spec.rig, spec.canvas, spec.resize)
            tiled += [sample._replace(view=view) for view in range(len(views_of(sized, whole)))]
        return tiled, size

    def frame_size(self, spec: ModelSpec) -> Size:
        """The commonest size of the part of a frame that the model sees."""
        window = self.placements(spec).most_common(1)[0][0].window
        return window.height, window.width


def refuse(path: object, problems: Sequence[str]) -> None:
    """Raise one error that lists the problems, if there are any."""
    if len(problems) == 1:
        raise DataError(problems[0])
    if problems:
        more = f"\n  and {len(problems) - MAX_LISTED:,} more" if len(problems) > MAX_LISTED else ""
        listed = "".join(f"\n  {problem}" for problem in problems[:MAX_LISTED])
        raise DataError(f"{path} has {len(problems):,} problems. Correct or remove these files:{listed}{more}")
