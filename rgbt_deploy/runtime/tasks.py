"""From what a pipeline kept of one pair to the result of the model's task."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgbt_deploy.frames.draw import draw_keypoints
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.shapes import convert_points, points_to_camera
from rgbt_deploy.runtime.masks import Segments, logits_in_boxes
from rgbt_deploy.runtime.nms import Selection
from rgbt_deploy.runtime.pipeline import Kept
from rgbt_deploy.runtime.results import Detections
from rgbt_deploy.spec.model import ModelSpec


@dataclass(frozen=True, eq=False)
class Poses(Detections):
    """Detections with keypoints for each object."""

    _canvas_keypoints: np.ndarray = field(repr=False)

    @property
    def keypoints(self) -> np.ndarray:
        """(N, keypoints, 3) float32: x and y in the visible frame's pixels, and the chance that the point is there."""
        return self._keypoints_on(self._visible)

    @property
    def ir_keypoints(self) -> np.ndarray:
        return self._keypoints_on("ir")

    def _keypoints_on(self, camera: str) -> np.ndarray:
        points = self._canvas_keypoints.copy()
        points[..., :2] = convert_points(self.placement, points[..., :2], self.placement.camera, camera)
        return points

    def _shapes(self, camera: str) -> dict[str, list[Any]]:
        return {"keypoints": self._keypoints_on(camera).astype(float).round(3).tolist()}

    def _draw_shapes(self, canvas: np.ndarray, camera: str) -> None:
        draw_keypoints(canvas, self._keypoints_on(camera), self.class_ids)


@dataclass(frozen=True, eq=False)
class Classification(Detections):
    """The classes above `conf`, best first. Each one's box is all that the model saw of the frame."""

    probabilities: np.ndarray  # (classes,) float32, whatever the options
    label: str  # the likeliest class, likewise


def _classification(spec: ModelSpec, chances: np.ndarray, placement: Placement, selection: Selection) -> Classification:
    order = np.argsort(-chances, kind="stable")
    ids = order[chances[order] > np.float32(selection.conf)]
    ids = (ids if selection.classes is None else ids[np.isin(ids, selection.classes)])[: selection.max_det]
    left, top, width, height = placement.window
    rows = np.column_stack([np.tile((left, top, left + width, top + height), (len(ids), 1)), chances[ids], ids])
    names = spec.class_names
    return Classification.from_rows(rows.astype(np.float32), placement, names, chances.copy(), names[order[0]])


def result_of(spec: ModelSpec, kept: np.ndarray | Kept, placement: Placement, selection: Selection) -> Detections:
    """It shares no memory with `kept`."""
    if isinstance(kept, np.ndarray):
        return Detections.from_rows(kept, placement, spec.class_names)
    if spec.task == "classify":
        return _classification(spec, kept.dense, placement, selection)
    if spec.keypoints:
        given = kept.extras.reshape(-1, spec.keypoints.count, spec.keypoints.values)
        points = np.ones((*given.shape[:2], 3), np.float32)
        points[..., : given.shape[2]] = given
        points[..., :2] = points_to_camera(placement, given[..., :2])
        return Poses.from_rows(kept.rows, placement, spec.class_names, points)
    logits = logits_in_boxes(kept.rows[:, :4], kept.extras, kept.dense, placement)
    return Segments.from_rows(kept.rows, placement, spec.class_names, logits)
