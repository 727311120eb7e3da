"""Pictures of boxes on a pair of frames."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np


def _colour(class_id: int) -> tuple[int, ...]:
    hue = (0.3 + class_id * 0.618) % 1  # the golden ratio keeps neighbouring classes apart
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.75, 1))


def draw_boxes(picture: np.ndarray, boxes: np.ndarray, class_ids: np.ndarray, captions: Sequence[str]) -> np.ndarray:
    """A B, G, R copy of an 8-bit picture, with the boxes on it and the first box on top."""
    canvas = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR) if picture.ndim == 2 else picture.copy()
    thickness = max(round(max(canvas.shape) / 500), 1)
    font, font_size = cv2.FONT_HERSHEY_SIMPLEX, 0.4 * thickness
    for (x1, y1, x2, y2), class_id, caption in reversed(
        list(zip(np.rint(boxes).astype(int).tolist(), class_ids, captions))
    ):
        colour = _colour(int(class_id))
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness)
        (width, height), below = cv2.getTextSize(caption, font, font_size, thickness)
        left, bottom = max(min(x1, canvas.shape[1] - width), 0), max(y1, height + below)
        cv2.rectangle(canvas, (left, bottom - height - below), (left + width, bottom), colour, cv2.FILLED)
        cv2.putText(canvas, caption, (left, bottom - below), font, font_size, (0, 0, 0), thickness, cv2.LINE_AA)
    return canvas


def side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """B, G, R pictures in a row, each scaled to the height of the tallest."""
    height = max(picture.shape[0] for picture in pictures)
    return cv2.hconcat(
        [cv2.resize(picture, (max(round(picture.shape[1] * height / len(picture)), 1), height)) for picture in pictures]
    )
