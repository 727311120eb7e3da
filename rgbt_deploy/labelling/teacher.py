"""A model's best guess at a pair's objects, from several looks at it. docs/labelling.md gives what each adds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from rgbt_deploy.frames.geometry import round_up
from rgbt_deploy.frames.pair import aligned_picture, make_pair
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.spec.model import Port
from rgbt_deploy.spec.sizes import MAX_SIDE
from rgbt_deploy.spec.thermal import FULL_CONTRAST, ThermalMapping
from rgbt_deploy.tasks.rows import BOX, FOUND_CLASS, FOUND_COLUMNS, FOUND_SCORE, box_ious
from rgbt_deploy.tasks.selection import Selection

_LOOKS = ((1, False), (0.75, True), (1.25, True))  # a factor for the model's size, and whether in a mirror
_FAINTEST = 0.01  # the lowest score that has a vote
_SAME_BOX = 0.65  # IoU
_MOST_BOXES = 300  # of one look


def agreed(looks: Sequence[np.ndarray]) -> np.ndarray:
    """One row for each group of boxes that coincide: their mean box, and the root mean square of the looks' scores.

    So a box that only one look finds counts for little, unless that look is sure.
    """
    rows = np.concatenate(looks)
    look_of = np.repeat(np.arange(len(looks)), [len(found) for found in looks])
    free = np.ones(len(rows), bool)
    groups = []
    for best in np.argsort(-rows[:, FOUND_SCORE], kind="stable"):
        if not free[best]:
            continue
        class_id = rows[best, FOUND_CLASS]
        members = free & (rows[:, FOUND_CLASS] == class_id) & (box_ious(rows[None, best], rows)[0] > _SAME_BOX)
        members[best] = True  # even if it has no area
        free[members] = False
        votes = np.zeros(len(looks))
        np.maximum.at(votes, look_of[members], rows[members, FOUND_SCORE])
        box = np.average(rows[members, BOX], 0, rows[members, FOUND_SCORE])
        groups.append([*box, np.sqrt(np.mean(votes**2)), class_id])
    groups.sort(key=lambda row: -row[FOUND_SCORE])
    return np.array(groups, np.float32).reshape(-1, FOUND_COLUMNS)


class Teacher:
    def __init__(self, engine: RGBTEngine, groups: Sequence[Sequence[int]]) -> None:
        """Each group of the model's classes becomes one class, numbered by its place."""
        self._engine = engine
        self._group_of = {class_id: place for place, group in enumerate(groups) for class_id in group}
        self._selection = Selection(_FAINTEST, 0.6, _MOST_BOXES, tuple(self._group_of), multi_label=True)
        # Whatever the model reads, both frames are aligned.
        ports = Port("rgb", 3), Port("ir", engine.spec.channels("ir") or 1)
        self.spec = replace(engine.spec, inputs=ports, missing_sensor=False)

    def _frames_to_show(self, rgb: np.ndarray, ir: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        if self._engine.spec.channels("ir"):
            yield rgb, ir
            return
        # A model that learnt from photographs knows people best as darker than their surroundings.
        yield rgb, None
        yield cv2.cvtColor(255 - ir, cv2.COLOR_GRAY2BGR), None
        stretched = cv2.cvtColor(255 - FULL_CONTRAST.apply(ir.astype(np.uint16)), cv2.COLOR_GRAY2BGR)
        yield cv2.addWeighted(rgb, 0.5, stretched, 0.5, 0), None

    def _looks(self, rgb: np.ndarray, ir: np.ndarray, factor: float, mirrored: bool) -> Iterator[np.ndarray]:
        side = min(round_up(self.spec.train_size * factor), MAX_SIDE)
        spec = replace(self.spec, train_size=side)
        pair = make_pair(spec, rgb, ir)
        placement = pair.placement
        pictures = [aligned_picture(spec, pair, name) for name in ("rgb", "ir")]
        if mirrored:
            pictures = [cv2.flip(picture, 1) for picture in pictures]

        for_aligned = replace(self._engine.spec, train_size=side, rig=None, canvas="visible", thermal=ThermalMapping())
        for frames in self._frames_to_show(*pictures):
            (found,) = self._engine.run_batch([make_pair(for_aligned, *frames)], self._selection)
            boxes = found.boxes
            if mirrored:
                boxes[:, [0, 2]] = placement.inner.width - boxes[:, [2, 0]]
            boxes = placement.to_camera(boxes + np.array(placement.inner[:2] * 2, np.float32))
            boxes = placement.convert(boxes, placement.camera, "rgb").clip(0, rgb.shape[1::-1] * 2)
            yield np.column_stack([boxes, found.scores, [self._group_of[index] for index in found.class_ids.tolist()]])

    def guess(self, rgb: np.ndarray, ir: np.ndarray) -> np.ndarray:
        """Detections as rows, best first, in the visible frame's pixels."""
        looks = ((1, False), (1, True)) if self.spec.size else _LOOKS  # an export has one size
        return agreed([found for look in looks for found in self._looks(rgb, ir, *look)])
