"""Oriented boxes: each object's box is turned to fit it, as vehicles seen from above need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.shapes import convert_points, points_to_camera
from rgbt_deploy.frames.turned import box_around, corners_of, from_corners, polygon_area, shared_with_polygons
from rgbt_deploy.spec.model import Keypoints, ModelSpec
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.base import Extras, Kept, Matching, Task
from rgbt_deploy.tasks.labels import FAR, Box, Shape, ShapeReader, as_numbers
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.rows import is_region
from rgbt_deploy.tasks.selection import Selection


@dataclass(frozen=True, eq=False)
class OrientedBoxes(Detections):
    """Detections with a turned box for each object. `boxes` has the upright one around it, clipped to the frame."""

    _canvas_corners: np.ndarray = field(repr=False)

    @property
    def corners(self) -> np.ndarray:
        """(N, 4, 2) float32 in the visible frame's pixels, clockwise. They are not clipped."""
        return self._corners_on(self._visible)

    @property
    def ir_corners(self) -> np.ndarray:
        return self._corners_on("ir")

    @property
    def rotated(self) -> np.ndarray:
        """(N, 5) float32: centre x, centre y, width, height, and radians clockwise on the screen."""
        return from_corners(self.corners)

    @property
    def ir_rotated(self) -> np.ndarray:
        return from_corners(self.ir_corners)

    def _corners_on(self, camera: str) -> np.ndarray:
        return convert_points(self.placement, self._canvas_corners, self.placement.camera, camera)

    def _shapes(self, camera: str) -> dict[str, list[Any]]:
        corners = self._corners_on(camera).astype(float)
        return {"rotated": from_corners(corners).round(4).tolist(), "corners": corners.round(3).tolist()}


def _upright_corners(x1: float, y1: float, x2: float, y2: float) -> np.ndarray:
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])


def _coco_polygon(box: Box, file: str) -> list[float]:
    """The first of its annotation's polygons, if it has any."""
    if not box.record:
        return []
    annotation, _ = box.record
    parts = annotation.get("segmentation")
    if not (isinstance(parts, list) and parts):
        return []
    return as_numbers(parts[0], file, box.where)


class CornerReader(ShapeReader):
    """Every label format serves. An object with only an upright box gets that."""

    def record(self, box: Box, file: str) -> Shape:
        values = box.corners or _coco_polygon(box, file)
        is_polygon = len(values) >= 6 and len(values) % 2 == 0
        corners = np.reshape(values, (-1, 2)) if is_polygon else _upright_corners(*box[:4])
        return Shape(np.insert(corners.clip(-FAR, FAR), 2, 0, 1).astype(np.float32))


def _boxes(extras: np.ndarray) -> np.ndarray:
    """`Kept.extras` has the angle first."""
    return np.roll(extras, -1, 1)


class OrientedTask(Task):
    name = "obb"
    suffix = "-obb"
    network = "rgbt_deploy.nn.tasks.oriented:OrientedNetwork"
    loss = "rgbt_deploy.training.losses.oriented:OrientedLoss"
    turned = True
    shape_reader = CornerReader
    scored_by_boxes = False
    scored_per_class = 1000  # a car park has hundreds

    def extra_rows(self, keypoints: Keypoints | None) -> int:
        return 1

    def comparable(self, spec: ModelSpec, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, Extras]:
        return outputs[0][:-1], {"angles": outputs[0][-1:]}

    def result(self, spec: ModelSpec, kept: Kept, placement: Placement, selection: Selection) -> OrientedBoxes:
        corners = points_to_camera(placement, corners_of(_boxes(kept.extras)))
        return OrientedBoxes.from_rows(kept.rows, placement, spec.class_names, corners)

    def moved_extras(self, spec: ModelSpec, extras: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.roll(from_corners(move(corners_of(_boxes(extras)))), 1, 1)

    def target_columns(self, keypoints: Keypoints | None) -> int:
        return 5

    def target(self, spec: ModelSpec, shape: Shape, box: np.ndarray, size: Size, mirrored: bool) -> np.ndarray:
        return box_around(shape.points[:, :2])

    def overlaps(self, spec: ModelSpec, matching: Matching) -> np.ndarray:
        """The IoU with each label's own polygon; for an ignore region, the share of the detection that lies in it."""
        assert isinstance(matching.found, OrientedBoxes)
        boxes = from_corners(matching.found._canvas_corners.astype(float))
        areas = boxes[:, 2] * boxes[:, 3]
        overlaps = np.zeros((len(boxes), len(matching.labels)))
        for index, (label, shape) in enumerate(zip(matching.labels, matching.shapes)):
            polygon = shape.points[:, :2] if shape else _upright_corners(*label[:4])
            shared = shared_with_polygons(boxes, polygon)
            whole = areas if is_region(label) else areas + polygon_area(polygon) - shared
            overlaps[:, index] = shared / np.maximum(whole, 1e-12)
        return overlaps
