"""The result of segmentation.

It keeps each object's logits inside its box, at the prototypes' resolution. Pixels are made only when asked for, so
neither the frame's size nor a crowd costs `infer` much: 300 masks of a 4K frame would take 2.5 GB.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from rgbt_deploy.frames.draw import draw_masks
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.shapes import convert_points, pixel_box, points_to_network, rasterise
from rgbt_deploy.runtime.results import Detections
from rgbt_deploy.spec.model import MASK_STRIDE
from rgbt_deploy.spec.sizes import Size

Polygon = list[np.ndarray]  # rings of (points, 2); one inside another is a hole


class Crop(NamedTuple):
    left: int
    top: int
    pixels: np.ndarray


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
        draw_masks(canvas, self._polygons_on(camera), self.class_ids)


class Masks(Sequence[np.ndarray]):
    """`masks[i]` is an HxW bool array of the frame's size, made when asked for. `np.asarray(masks)` makes them all."""

    def __init__(self, found: Segments, camera: str) -> None:
        placement = found.placement
        self._found, self._camera = found, camera
        self._boxes = placement.convert(found._canvas_boxes, placement.camera, camera)
        self.shape: tuple[int, ...] = (len(found), *getattr(placement, f"{camera}_size"))

    def crop(self, index: int) -> Crop:
        """Only the part of a mask that is inside its box, which is all of the object."""
        placement, (corners, size) = self._found.placement, pixel_box(self._boxes[index])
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
