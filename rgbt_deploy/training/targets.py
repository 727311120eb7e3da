"""The columns that a target has after its first six, for segmentation and pose."""

from collections.abc import Iterable

import numpy as np

from rgbt_deploy.data.samples import Shape
from rgbt_deploy.frames.shapes import coverage
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import Size

# A mask is a grid over its own box, so that every object costs the same, and objects may overlap.
MASK_SIDE = 28
SLOTS_AT_ONCE = 64  # that a loss works on, so that its memory does not grow with the most crowded picture


def with_shapes(
    spec: ModelSpec, labels: np.ndarray, shapes: Iterable[tuple[Shape | None, Size]], view: np.ndarray, size: Size
) -> np.ndarray:
    """`labels` are in the picture. Each shape is in its frame, beside that frame's corner on the sheet."""
    if spec.task in ("detect", "classify"):
        return labels
    keypoints = spec.keypoints
    columns = np.zeros((len(labels), 3 * keypoints.count if keypoints else MASK_SIDE**2), np.float32)
    mirrored = np.linalg.det(view) < 0
    for row, label, (shape, corner) in zip(columns, labels, shapes):
        if shape is None or label[5]:
            continue
        shape = shape.at((shape.points[:, :2] + corner) @ view[:2, :2].T + view[:2, 2])
        if keypoints:
            points = shape.points[list(keypoints.flip)] if keypoints.flip and mirrored else shape.points
            points[:, 2] *= ((points[:, :2] >= 0) & (points[:, :2] <= size[::-1])).all(1)
            row[:] = points.ravel()
        else:
            row[:] = coverage(shape.parts(), label, (MASK_SIDE, MASK_SIDE), 4).ravel() / 255
    return np.hstack([labels, columns])
