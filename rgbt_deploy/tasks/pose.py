"""Pose: keypoints for each object."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.frames.draw import colour_of, line_width
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.shapes import convert_points, points_to_camera
from rgbt_deploy.spec.model import Keypoints, ModelSpec
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.base import Extras, Kept, Matching, Task
from rgbt_deploy.tasks.labels import FAR, Box, Shape, ShapeReader, as_numbers, coco_list, yolo_box
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.selection import Selection

# COCO's 17 keypoints, as lines: from ear to ear, hand to hand, foot to foot, and the flanks.
_COCO_LIMBS = (3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12)
_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_SIDES = {"left": "right", "right": "left"}


def _draw_keypoints(canvas: np.ndarray, keypoints: np.ndarray, class_ids: np.ndarray) -> None:
    """Mark the likely ones of (N, keypoints, 3) on a B, G, R picture, in place."""
    thickness = line_width(canvas)
    limbs = [limb for line in _COCO_LIMBS for limb in pairwise(line)] if keypoints.shape[1] == 17 else []
    likely = (keypoints[..., 2] > 0.5) & (np.abs(keypoints[..., :2]) < 2 * max(canvas.shape)).all(2)
    for points, shown, class_id in zip(keypoints, likely, class_ids):
        places = dict(zip(np.flatnonzero(shown).tolist(), points[shown, :2].astype(int).tolist()))
        for start, end in limbs:
            if start in places and end in places:
                cv2.line(canvas, places[start], places[end], colour_of(int(class_id)), thickness)
        for index, place in places.items():
            cv2.circle(canvas, place, 2 * thickness, colour_of(index), cv2.FILLED)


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
        _draw_keypoints(canvas, self._keypoints_on(camera), self.class_ids)


def _mirror(names: Any, count: int) -> tuple[int, ...] | None:
    """From names like left_eye and right_eye."""
    names = [str(name).lower() for name in names] if isinstance(names, list) else []
    swapped = [re.sub("left|right", lambda side: _SIDES[side[0]], name) for name in names]
    known = swapped != names and set(swapped) == set(names) and len(set(names)) == len(names) == count
    return tuple(map(names.index, swapped)) if known else None


class KeypointReader(ShapeReader):
    def line(self, fields: list[str], file: str, where: str) -> Box:
        assert self.keypoints
        count = self.keypoints.count
        values = self.keypoints.values
        if len(fields) != 5 + count * values:
            raise DataError(
                f"{file}, {where}: expected {5 + count * values} values separated by spaces, but found {len(fields)}. "
                f"Write `class x y width height` and {count} keypoints of {values} values, or correct kpt_shape"
            )
        given = np.reshape(as_numbers(fields[5:], file, where), (count, values))
        labelled = given[:, 2] > 0 if values == 3 else (given.max(1) > 0) & (given.min(1) >= 0)
        if np.abs(given[labelled] - 0.5).max(initial=0) > 1.5:
            raise DataError(
                f"{file}, {where}: a keypoint has the value {np.abs(given[labelled]).max():g}. Write x and y as "
                "fractions of the frame, and visibility as 0, 1 or 2"
            )
        points = np.column_stack([given[:, :2] * labelled[:, None], labelled]).astype(np.float32)
        return yolo_box(fields[:5], file, where)._replace(shape=Shape(points))

    def record(self, box: Box, file: str) -> Shape:
        annotation, category = box.record
        given = coco_list(box, file, "keypoints", "x, y and visibility values")
        if self.keypoints is None:  # the first object decides
            count = len(given) // 3
            try:
                self.keypoints = Keypoints(count, 3, _mirror(category.get("keypoints"), count))
            except InputError as error:
                raise DataError(f"{file}, {box.where}: {error}") from error
        if len(given) != 3 * self.keypoints.count:
            raise DataError(
                f"{file}, {box.where}: keypoints has {len(given)} values, where the dataset has "
                f"{self.keypoints.count} x 3. Give every object the same keypoints"
            )
        points = np.reshape(as_numbers(given, file, box.where), (-1, 3)).clip(-FAR, FAR).astype(np.float32)
        points[:, 2] = points[:, 2] > 0
        (area,) = as_numbers([annotation.get("area") or 0], file, box.where)
        box_area = (box.x2 - box.x1) * (box.y2 - box.y1)
        if area > 0 and box_area > 0:
            return Shape(points, area / box_area)
        return Shape(points)


def sigmas(keypoints: Keypoints) -> np.ndarray:
    """How far off each keypoint may be, relative to the object's size."""
    coco = (keypoints.count, keypoints.values) == (17, 3)
    return _COCO_SIGMAS if coco else np.full(keypoints.count, 1 / keypoints.count)


def keypoint_similarity(found: np.ndarray, box: np.ndarray, shape: Shape | None, sigma: np.ndarray) -> np.ndarray:
    """COCO's OKS of (N, keypoints, 2) with one object. If it has no keypoint, any point near its box is right."""
    sides = box[2:4].astype(float) - box[:2]
    labelled = shape.points[:, 2] > 0 if shape else np.zeros(len(sigma), bool)
    if shape and labelled.any():
        errors = found - shape.points[:, :2].astype(float)
    else:
        errors = np.maximum(np.maximum(box[:2] - sides - found, found - box[2:4] - sides), 0)
        labelled = ~labelled
    area = sides.prod() * (shape.share if shape else 1)
    return np.exp(-np.square(errors).sum(2) / (8 * sigma**2 * area))[:, labelled].mean(1)


class PoseTask(Task):
    name = "pose"
    suffix = "-pose"
    network = "rgbt_deploy.nn.tasks.pose:PoseNetwork"
    loss = "rgbt_deploy.training.losses.pose:PoseLoss"
    has_keypoints = True
    shape_reader = KeypointReader
    scored_by_boxes = False
    scored_per_class = 20

    def extra_rows(self, keypoints: Keypoints | None) -> int:
        assert keypoints
        return keypoints.count * keypoints.values

    def comparable(self, spec: ModelSpec, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, Extras]:
        assert spec.keypoints
        scored, rest = np.split(outputs[0], [4 + len(spec.class_names)])
        places, visibilities = np.split(rest.reshape(spec.keypoints.count, spec.keypoints.values, -1), [2], 1)
        extras = {"keypoints": places / 8}
        if visibilities.size:
            extras["visibilities"] = visibilities
        return scored, extras

    def result(self, spec: ModelSpec, kept: Kept, placement: Placement, selection: Selection) -> Poses:
        assert spec.keypoints
        given = kept.extras.reshape(-1, spec.keypoints.count, spec.keypoints.values)
        points = np.ones((*given.shape[:2], 3), np.float32)
        points[..., : given.shape[2]] = given
        points[..., :2] = points_to_camera(placement, given[..., :2])
        return Poses.from_rows(kept.rows, placement, spec.class_names, points)

    def moved_extras(self, spec: ModelSpec, extras: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        assert spec.keypoints
        points = extras.reshape(-1, spec.keypoints.count, spec.keypoints.values).copy()
        points[..., :2] = move(points[..., :2])
        return points.reshape(extras.shape)

    def dataset_lacks(self, class_names: Sequence[str], keypoints: Keypoints | None) -> str | None:
        return None if keypoints else "no object with keypoints"

    def target_columns(self, keypoints: Keypoints | None) -> int:
        assert keypoints
        return 3 * keypoints.count

    def target(self, spec: ModelSpec, shape: Shape, box: np.ndarray, size: Size, mirrored: bool) -> np.ndarray:
        assert spec.keypoints
        points = shape.points.copy()
        if mirrored and spec.keypoints.flip:
            points = points[list(spec.keypoints.flip)]
        inside = ((points[:, :2] >= 0) & (points[:, :2] <= size[::-1])).all(1)
        points[~inside, 2] = 0
        return points.ravel()

    def is_scorable(self, shape: Shape | None) -> bool:
        return shape is not None and bool(shape.points[:, 2].any())

    def overlaps(self, spec: ModelSpec, matching: Matching) -> np.ndarray:
        assert isinstance(matching.found, Poses) and spec.keypoints
        points = matching.found._canvas_keypoints[..., :2]
        sigma = sigmas(spec.keypoints)
        overlaps = np.zeros((len(matching.rows), len(matching.labels)))
        for index, (label, shape) in enumerate(zip(matching.labels, matching.shapes)):
            overlaps[:, index] = keypoint_similarity(points, label, shape, sigma)
        return overlaps
