"""Scoring any task. Masks and keypoints go through the matching that boxes do, with their own measure of overlap."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rgbt_deploy.data.samples import ANY_CLASS, Sample, Shape
from rgbt_deploy.evaluation.metrics import PER_CLASS, Scores, Tally, shared_areas
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.shapes import pixel_box, rasterise
from rgbt_deploy.runtime.masks import Crop, Masks, Segments
from rgbt_deploy.runtime.results import Detections
from rgbt_deploy.runtime.tasks import Classification, Poses
from rgbt_deploy.spec.model import Keypoints, ModelSpec

_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_POSES_PER_CLASS = 20  # as in COCO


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
        errors, labelled = np.maximum(np.maximum(box[:2] - sides - found, found - box[2:4] - sides), 0), ~labelled
    area = sides.prod() * (shape.share if shape else 1)
    return np.exp(-np.square(errors).sum(2) / (8 * sigma**2 * area))[:, labelled].mean(1)


def _common_pixels(a: Crop, b: Crop) -> int:
    left, top = max(a.left, b.left), max(a.top, b.top)
    first, second = (crop.pixels[top - crop.top :, left - crop.left :] for crop in (a, b))
    height, width = np.minimum(first.shape, second.shape)
    return int(np.count_nonzero(first[:height, :width] & second[:height, :width]))


def _mask_overlaps(found: Segments, rows: np.ndarray, labels: np.ndarray, shapes: Sequence[Shape | None]) -> np.ndarray:
    """IoU, or for an ignore region the share of the mask that is in its box. 0 where it cannot reach 0.5."""
    truths = []
    for label, shape in zip(labels, shapes):
        corners, size = pixel_box(label)
        pixels = rasterise(shape.parts(), label) if shape and not label[5] else np.ones(size, bool)
        truths.append(Crop(int(corners[0]), int(corners[1]), pixels))
    areas, regions = np.array([np.count_nonzero(truth.pixels) for truth in truths]), labels[:, 5] > 0
    # Making a mask's pixels is the costly part, and most detections are too far from any object to need it.
    near = shared_areas(rows + np.array([-1, -1, 1, 1, 0, 0]), labels) > np.where(regions, 0, areas / 2)
    near &= (rows[:, 5, None] == labels[:, 4]) | (labels[:, 4] == ANY_CLASS)
    masks, overlaps = Masks(found, found.placement.camera), np.zeros(near.shape)
    for index in np.flatnonzero(near.any(1)).tolist():
        mask = masks.crop(index)
        own = np.count_nonzero(mask.pixels)
        for other in np.flatnonzero(near[index]):
            common = _common_pixels(mask, truths[other])
            overlaps[index, other] = common / max(own if regions[other] else own + areas[other] - common, 1)
    return overlaps


class Scorer:
    """Add each pair's result, then ask for the scores. `ids` has the dataset's class for each of the model's."""

    def __init__(self, spec: ModelSpec, class_names: Sequence[str], ids: Sequence[int | None] | None = None) -> None:
        self._spec = spec
        self._ids = np.array([ANY_CLASS if found is None else found for found in ids or range(len(class_names))])
        self._boxes = Tally(class_names)
        self._shapes = Tally(class_names, _POSES_PER_CLASS if spec.keypoints else PER_CLASS)
        self._ranks: list[int] = []

    def add(self, found: Detections, sample: Sample, placement: Placement) -> None:
        labels, on_ir = sample.labels_on(placement), found.placement.camera == "ir"
        scored = np.isin(labels[:, 4], [ANY_CLASS, *self._ids])
        if isinstance(found, Classification):  # no part of the canvas is ignored
            scored &= labels[:, 4] != ANY_CLASS
        labels, shapes = labels[scored], [shape for shape, kept in zip(sample.shapes_on(placement), scored) if kept]
        boxes = found.ir_boxes if on_ir else found.boxes
        rows = np.column_stack([boxes, found.scores, self._ids[found.class_ids]]).astype(np.float32)
        # A classification's boxes say nothing, and under a rig its label's box is not the whole canvas.
        self._boxes.add(rows, labels, np.ones((len(rows), len(labels))) if isinstance(found, Classification) else None)
        if isinstance(found, Classification):
            ranked = self._ids[np.argsort(-found.probabilities, kind="stable")].tolist()
            self._ranks += [ranked.index(class_id) for class_id in labels[labels[:, 5] == 0, 4]]
        elif isinstance(found, Segments):
            self._shapes.add(rows, labels, _mask_overlaps(found, rows, labels, shapes))
        elif isinstance(found, Poses) and self._spec.keypoints:
            points, sigma = (found.ir_keypoints if on_ir else found.keypoints)[..., :2], sigmas(self._spec.keypoints)
            overlaps = np.zeros((len(rows), len(labels)))
            for index, (label, shape) in enumerate(zip(labels, shapes)):
                overlaps[:, index] = keypoint_similarity(points, label, shape, sigma)
                label[5] = label[5] or not (shape and shape.points[:, 2].any())
            self._shapes.add(rows, labels, overlaps)

    def scores(self) -> Scores:
        boxes = self._boxes.scores()
        if self._spec.task == "classify":
            shares = {f"top{top}": sum(rank < top for rank in self._ranks) / max(len(self._ranks), 1) for top in (1, 5)}
            return replace(boxes, more=shares)
        if self._spec.task == "detect":
            return boxes
        return replace(self._shapes.scores(), more={"box_ap50": boxes.ap50, "box_ap": boxes.ap})
