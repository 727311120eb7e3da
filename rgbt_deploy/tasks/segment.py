"""Segmentation: a mask for each object.

A result keeps each object's logits inside its box, at the prototypes' resolution. Pixels are made only when asked for,
so neither the frame's size nor a crowd costs `infer` much: 300 masks of a 4K frame would take 2.5 GB.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.draw import colour_of
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.shapes import convert_points, coverage, fill, pixel_box, points_to_network, rasterise
from rgbt_deploy.spec.model import Keypoints, ModelSpec, Port
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.base import Extras, Kept, Matching, Task
from rgbt_deploy.tasks.labels import FAR, Box, Shape, ShapeReader, as_numbers, coco_list, yolo_class
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.rows import ANY_CLASS, BOX, FOUND_CLASS, LABEL_CLASS, is_region, shared_areas
from rgbt_deploy.tasks.selection import Selection

MASK_PROTOTYPES = 32  # maps that every object's mask is a weighted sum of
MASK_STRIDE = 4
# In training a mask is a grid over its own box, so that every object costs the same, and objects may overlap.
MASK_SIDE = 28

Polygon = list[np.ndarray]  # rings of (points, 2); one inside another is a hole


class Crop(NamedTuple):
    left: int
    top: int
    pixels: np.ndarray


def _draw_masks(canvas: np.ndarray, polygons: Sequence[Sequence[np.ndarray]], class_ids: np.ndarray) -> None:
    """Tint the objects on a B, G, R picture, in place."""
    paint = canvas.copy()
    for rings, class_id in reversed(list(zip(polygons, class_ids))):
        fill(paint, rings, colour_of(int(class_id)))
    cv2.addWeighted(canvas, 0.55, paint, 0.45, 0, dst=canvas)


def logits_in_boxes(
    boxes: np.ndarray, coefficients: np.ndarray, prototypes: np.ndarray, placement: Placement
) -> list[Crop]:
    """Each object's weighted sum of the prototypes, on the cells that its box's pixels are interpolated from."""
    cells = points_to_network(placement, boxes.reshape(-1, 2, 2)) / MASK_STRIDE - 0.5
    spans = np.hstack([np.floor(cells[:, 0]).clip(0), np.floor(cells[:, 1]) + 2]).astype(int).tolist()
    by_row = prototypes.transpose(1, 0, 2)  # a product per row needs no copy of the crop
    return [
        Crop(left, top, weights @ by_row[top:bottom, :, left:right])
        for (left, top, right, bottom), weights in zip(spans, np.ascontiguousarray(coefficients))
    ]


@dataclass(frozen=True, eq=False)
class Segments(Detections):
    """Detections with a mask for each object."""

    _logits: list[Crop] = field(repr=False)

    @property
    def masks(self) -> "Masks":
        return Masks(self, self._visible)

    @property
    def ir_masks(self) -> "Masks":
        return Masks(self, "ir")

    @property
    def polygons(self) -> list[Polygon]:
        """The masks' outlines in the visible frame's pixels, to within a pixel of the network's input."""
        return self._polygons_on(self._visible)

    @property
    def ir_polygons(self) -> list[Polygon]:
        return self._polygons_on("ir")

    def _sample(self, index: int, box: np.ndarray, size: Size) -> np.ndarray:
        """An object's mask on a grid of `size` over a box of the canvas's camera."""
        if not min(size):
            return np.zeros(size, bool)
        left, top, logits = self._logits[index]
        start, end = points_to_network(self.placement, box.reshape(2, 2)).astype(float) / MASK_STRIDE
        step = (end - start) / size[::-1]
        view = np.column_stack([np.diag(step), start + step / 2 - 0.5 - (left, top)])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(logits, view, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE) > 0

    @cached_property
    def _outlines(self) -> list[Polygon]:
        outlines = []
        for index, box in enumerate(self._canvas_boxes):
            sides = np.ceil((box[2:] - box[:2]) / self.placement.scale).clip(1).astype(int)
            mask = self._sample(index, box, (int(sides[1]), int(sides[0]))) & (box[2:] > box[:2]).all()
            rings, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            step = ((box[2:] - box[:2]) / sides).astype(np.float32)
            outlines.append([(ring[:, 0].astype(np.float32) + 0.5) * step + box[:2] for ring in rings if len(ring) > 2])
        return outlines

    def _polygon(self, index: int, camera: str) -> Polygon:
        placement = self.placement
        if camera == placement.camera:
            return self._outlines[index]
        return [convert_points(placement, ring, placement.camera, camera) for ring in self._outlines[index]]

    def _polygons_on(self, camera: str) -> list[Polygon]:
        return [self._polygon(index, camera) for index in range(len(self))]

    def _shapes(self, camera: str) -> dict[str, list[Any]]:
        polygons = self._polygons_on(camera)
        return {"polygons": [[ring.astype(float).round(1).tolist() for ring in rings] for rings in polygons]}

    def _draw_shapes(self, canvas: np.ndarray, camera: str) -> None:
        _draw_masks(canvas, self._polygons_on(camera), self.class_ids)


class Masks(Sequence[np.ndarray]):
    """`masks[i]` is an HxW bool array of the frame's size, made when asked for. `np.asarray(masks)` makes them all."""

    def __init__(self, found: Segments, camera: str) -> None:
        placement = found.placement
        self._found = found
        self._camera = camera
        self._boxes = placement.convert(found._canvas_boxes, placement.camera, camera)
        self.shape: tuple[int, ...] = (len(found), *getattr(placement, f"{camera}_size"))

    def crop(self, index: int) -> Crop:
        """Only the part of a mask that is inside its box, which is all of the object."""
        placement = self._found.placement
        corners, size = pixel_box(self._boxes[index])
        if placement.rig and self._camera != placement.camera:
            pixels = rasterise([self._found._polygon(index, self._camera)], corners)
        else:
            pixels = self._found._sample(index, placement.convert(corners[None], self._camera, placement.camera), size)
        return Crop(int(corners[0]), int(corners[1]), pixels)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        chosen = np.arange(len(self))[index]
        masks = np.zeros((*chosen.shape, *self.shape[1:]), bool)
        for mask, number in zip(masks.reshape(-1, *self.shape[1:]), chosen.ravel()):
            left, top, pixels = self.crop(number)
            mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return masks

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:].astype(dtype or bool, copy=False)


def _outline(parts: list[list[float]]) -> Shape:
    numbered = [np.insert(np.reshape(part, (-1, 2)), 2, number, 1) for number, part in enumerate(parts)]
    return Shape(np.concatenate(numbered).clip(-FAR, FAR).astype(np.float32))


class PolygonReader(ShapeReader):
    def line(self, fields: list[str], file: str, where: str) -> Box:
        if len(fields) < 7 or len(fields) % 2 == 0:
            raise DataError(
                f"{file}, {where}: expected a class and three or more corners, separated by spaces, but found "
                f"{len(fields)} values. For segmentation write `class x1 y1 x2 y2 x3 y3 ...`"
            )
        first, *corners = as_numbers(fields, file, where)
        shape = _outline([corners])
        low = shape.points[:, :2].min(0)
        high = shape.points[:, :2].max(0)
        if low.min() < -0.1 or high.max() > 1.1:
            raise DataError(
                f"{file}, {where}: the corners run from {low.min():g} to {high.max():g}, not from 0 to 1. "
                "Divide pixels by the frame's width and height"
            )
        x1, y1 = low.tolist()
        x2, y2 = high.tolist()
        return Box(x1, y1, x2, y2, yolo_class(first, file, where), where, shape=shape)

    def record(self, box: Box, file: str) -> Shape:
        parts = [as_numbers(part, file, box.where) for part in coco_list(box, file, "segmentation", "polygons")]
        if any(len(part) % 2 for part in parts) or max(map(len, parts)) < 6:
            raise DataError(
                f"{file}, {box.where}: a polygon is not three or more pairs of x and y. Correct or remove it"
            )
        return _outline([part for part in parts if len(part) >= 6])


def _common_pixels(a: Crop, b: Crop) -> int:
    left = max(a.left, b.left)
    top = max(a.top, b.top)
    first, second = (crop.pixels[top - crop.top :, left - crop.left :] for crop in (a, b))
    height, width = np.minimum(first.shape, second.shape)
    return int(np.count_nonzero(first[:height, :width] & second[:height, :width]))


def _true_mask(label: np.ndarray, shape: Shape | None) -> Crop:
    """An ignore region's mask is its box."""
    corners, size = pixel_box(label)
    pixels = np.ones(size, bool) if shape is None or is_region(label) else rasterise(shape.parts(), label)
    return Crop(int(corners[0]), int(corners[1]), pixels)


class SegmentTask(Task):
    name = "segment"
    suffix = "-seg"
    network = "rgbt_deploy.nn.tasks.segment:SegmentNetwork"
    loss = "rgbt_deploy.training.losses.segment:SegmentLoss"
    shape_reader = PolygonReader
    dense_output = "prototypes"
    scored_by_boxes = False

    def extra_rows(self, keypoints: Keypoints | None) -> int:
        return MASK_PROTOTYPES

    def outputs(self, classes: int, keypoints: Keypoints | None = None) -> tuple[Port, ...]:
        return *super().outputs(classes), Port("prototypes", MASK_PROTOTYPES)

    def output_shapes(self, spec: ModelSpec) -> dict[str, tuple[int, ...]]:
        assert spec.size
        height, width = spec.size
        prototypes = MASK_PROTOTYPES, height // MASK_STRIDE, width // MASK_STRIDE
        return {**super().output_shapes(spec), "prototypes": prototypes}

    def comparable(self, spec: ModelSpec, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, Extras]:
        scored, coefficients = np.split(outputs[0], [4 + len(spec.class_names)])
        return scored, {"mask coefficients": coefficients, "prototypes": outputs[1]}

    def result(self, spec: ModelSpec, kept: Kept, placement: Placement, selection: Selection) -> Segments:
        logits = logits_in_boxes(kept.rows[:, BOX], kept.extras, kept.dense, placement)
        return Segments.from_rows(kept.rows, placement, spec.class_names, logits)

    def target_columns(self, keypoints: Keypoints | None) -> int:
        return MASK_SIDE**2

    def target(self, spec: ModelSpec, shape: Shape, box: np.ndarray, size: Size, mirrored: bool) -> np.ndarray:
        return coverage(shape.parts(), box, (MASK_SIDE, MASK_SIDE), 4).ravel() / 255

    def overlaps(self, spec: ModelSpec, matching: Matching) -> np.ndarray:
        """IoU, or for an ignore region the share of the mask that is in its box. 0 where it cannot reach 0.5."""
        found, rows, labels, shapes = matching
        assert isinstance(found, Segments)
        truths = list(map(_true_mask, labels, shapes))
        areas = np.array([np.count_nonzero(truth.pixels) for truth in truths])
        regions = is_region(labels)

        # Making a mask's pixels is the costly part, and most detections are too far from any object to need it.
        grown = rows[:, BOX] + np.array([-1, -1, 1, 1])
        near = shared_areas(grown, labels) > np.where(regions, 0, areas / 2)
        near &= (rows[:, FOUND_CLASS, None] == labels[:, LABEL_CLASS]) | (labels[:, LABEL_CLASS] == ANY_CLASS)

        masks = Masks(found, found.placement.camera)
        overlaps = np.zeros(near.shape)
        for index in np.flatnonzero(near.any(1)).tolist():
            mask = masks.crop(index)
            own = np.count_nonzero(mask.pixels)
            for other in np.flatnonzero(near[index]):
                common = _common_pixels(mask, truths[other])
                whole = own if regions[other] else own + areas[other] - common
                overlaps[index, other] = common / max(whole, 1)
        return overlaps
