"""How the camera moved between two frames, from corners of the background."""

import cv2
import numpy as np

from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.prepare import thermal_picture
from rgbt_deploy.frames.shapes import convert_points
from rgbt_deploy.spec.thermal import ThermalMapping

_SIDE = 320  # the long one, of the pictures that are compared
_CORNERS = 100
_FEWEST = 10  # corners that must agree


def _small_and_grey(frame: np.ndarray) -> np.ndarray:
    height, width = frame.shape[:2]
    shrink = max(max(height, width) / _SIDE, 1)
    size = max(round(width / shrink), 1), max(round(height / shrink), 1)
    if shrink > 2:  # averaging every pixel of a large frame would take longer than all the rest
        frame = cv2.resize(frame, (2 * size[0], 2 * size[1]), interpolation=cv2.INTER_LINEAR)
    small = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
    return thermal_picture(small, 1, ThermalMapping())


def _background_corners(picture: np.ndarray, boxes: np.ndarray) -> np.ndarray | None:
    mask = np.full_like(picture, 255)
    for x1, y1, x2, y2 in boxes.clip(0).astype(int).tolist():
        mask[y1 : y2 + 2, x1 : x2 + 2] = 0
    return cv2.goodFeaturesToTrack(picture, _CORNERS, qualityLevel=0.01, minDistance=8, mask=mask)


class CameraMotion:
    def __init__(self) -> None:
        self._sensor: str | None = None
        self._picture = np.empty(0, np.uint8)
        self._corners: np.ndarray | None = None

    def forget(self) -> None:
        self._corners = None

    def update(self, frame: np.ndarray, sensor: str, placement: Placement, boxes: np.ndarray) -> np.ndarray | None:
        """The 2x3 shift, turn and zoom since the last frame, in the pixels of `boxes`. None if it is not clear."""
        visible = "rgb" if placement.rgb_size else "ir"
        picture = _small_and_grey(frame)
        size = getattr(placement, f"{sensor}_size")
        if size is None:  # a sensor that the model does not read shows the same view
            sensor = visible
            size = getattr(placement, f"{visible}_size")
        scale = np.divide(size, picture.shape)[::-1]

        def in_boxes_pixels(points: np.ndarray) -> np.ndarray:
            converted = convert_points(placement, (points.reshape(-1, 2) + 0.5) * scale, sensor, visible)
            return np.ascontiguousarray(converted, np.float32)

        matrix = None
        if self._corners is not None and (sensor, picture.shape) == (self._sensor, self._picture.shape):
            moved, followed, _ = cv2.calcOpticalFlowPyrLK(self._picture, picture, self._corners, self._corners.copy())
            followed = followed.ravel() > 0
            if followed.sum() >= _FEWEST:
                before = in_boxes_pixels(self._corners[followed])
                after = in_boxes_pixels(moved[followed])
                tolerance = max(getattr(placement, f"{visible}_size")) / _SIDE
                matrix, agreed = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=tolerance)
                if matrix is not None and agreed.sum() < max(_FEWEST, len(agreed) / 3):
                    matrix = None

        self._sensor = sensor
        self._picture = picture
        self._corners = _background_corners(picture, placement.convert(boxes, visible, sensor) / np.tile(scale, 2))
        return matrix
