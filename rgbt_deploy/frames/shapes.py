"""Outlines and keypoints. As for boxes, pixel corners are at whole numbers."""

from collections.abc import Sequence

import cv2
import numpy as np

from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.spec.sizes import Size

_SHIFT = 4  # fractional bits of the corners that OpenCV is given
_FAR = 1 << 15  # OpenCV's time to fill a polygon grows with how far off its corners are


def convert_points(placement: Placement, points: np.ndarray, source: str, target: str) -> np.ndarray:
    """Points (..., 2) of one camera ("rgb" or "ir") in the other's pixels."""
    if placement.rig and source != target:
        return (placement.rig.map_points(points - 0.5, target) + 0.5).astype(np.float32)
    return placement.convert(np.tile(points.reshape(-1, 2), 2), source, target)[:, :2].reshape(points.shape)


def points_to_network(placement: Placement, points: np.ndarray) -> np.ndarray:
    return ((points - placement.window[:2]) / placement.scale + placement.inner[:2]).astype(np.float32)


def points_to_camera(placement: Placement, points: np.ndarray) -> np.ndarray:
    return ((points - placement.inner[:2]) * placement.scale + placement.window[:2]).astype(np.float32)


def pixel_box(box: np.ndarray) -> tuple[np.ndarray, Size]:
    """The pixels whose centres are in a box: as a box of whole numbers, and its size."""
    corners = np.ceil(box[:4] - 0.5).astype(int)
    width, height = (corners[2:] - corners[:2]).clip(0).tolist()
    return corners, (height, width)


def fill(picture: np.ndarray, rings: Sequence[np.ndarray], colour: Sequence[int]) -> None:
    """Paint a polygon. A ring inside another is a hole."""
    corners = [np.rint((ring - 0.5).clip(-_FAR, _FAR) * (1 << _SHIFT)).astype(np.int32) for ring in rings]
    if corners:
        cv2.fillPoly(picture, corners, colour, shift=_SHIFT)


def coverage(parts: Sequence[Sequence[np.ndarray]], box: np.ndarray, size: Size, taps: int) -> np.ndarray:
    """From 0 to 255, how much of each cell of a grid over `box` some polygon covers, from taps x taps samples."""
    height, width = size
    if not (height and width):
        return np.zeros(size, np.uint8)
    fine = np.zeros((height * taps, width * taps), np.uint8)
    zoom = (width * taps, height * taps) / (box[2:4] - box[:2])
    for rings in parts:
        fill(fine, [(ring - box[:2]) * zoom for ring in rings], [255])
    return cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)


def rasterise(parts: Sequence[Sequence[np.ndarray]], box: np.ndarray) -> np.ndarray:
    """Which pixels of `pixel_box(box)` are mostly covered."""
    corners, size = pixel_box(box)
    # OpenCV paints the edge too. That half pixel matters on a small object, and finer samples shrink it.
    return coverage(parts, corners, size, min(max(1024 // max(*size, 1), 1), 16)) > 127
