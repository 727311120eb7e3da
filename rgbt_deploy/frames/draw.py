"""Pictures of boxes on a pair of frames."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from rgbt_deploy.frames.lettering import lettering


def colour_of(class_id: int) -> tuple[int, ...]:
    hue = (0.3 + class_id * 0.618) % 1  # the golden ratio keeps neighbouring classes apart
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.75, 1))


def line_width(canvas: np.ndarray) -> int:
    return max(round(max(canvas.shape) / 500), 1)


def _free_place(taken: np.ndarray, box: Sequence[int], height: int, width: int) -> tuple[slice, slice] | None:
    """Where a caption can stand at a box without covering anything. Only a large box has room inside."""
    x1, y1, x2, y2 = box
    left = max(min(x1, taken.shape[1] - width), 0)
    for x, y in ((left, y1 - height), (left, y2 + 1), (x2 + 1, y1), (x1 - width, y1), (left, max(y1, 0))):
        place = slice(y, y + height), slice(x, x + width)
        if min(x, y) >= 0 and taken[place].shape == (height, width) and not taken[place].any():
            return place
    return None


def draw_boxes(
    picture: np.ndarray,
    boxes: np.ndarray,
    class_ids: np.ndarray,
    captions: Sequence[str],
    outlines: np.ndarray | None = None,
) -> np.ndarray:
    """A B, G, R copy of an 8-bit picture, with the boxes on it and the first box on top.

    The first captions get the best places. One that would cover a small object or another caption is left out.
    `outlines`, (N, corners, 2), are drawn in place of the boxes.
    """
    canvas = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR) if picture.ndim == 2 else picture.copy()
    thickness = line_width(canvas)
    font_size = 11 * thickness
    taken = np.zeros(canvas.shape[:2], bool)
    corners = np.rint(boxes).astype(int).tolist()
    for index, (x1, y1, x2, y2) in reversed(list(enumerate(corners))):
        colour = colour_of(int(class_ids[index]))
        if outlines is None:
            cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness)
        else:
            cv2.polylines(canvas, [np.rint(outlines[index].clip(-1e5, 1e5)).astype(np.int32)], True, colour, thickness)
        if (x2 - x1) * (y2 - y1) < (8 * font_size) ** 2:
            taken[max(y1, 0) : max(y2, 0), max(x1, 0) : max(x2, 0)] = True
    for box, class_id, caption in zip(corners, class_ids, captions):
        ink = lettering(caption, int(class_id), font_size)
        if place := _free_place(taken, box, *ink.shape):
            taken[place] = True
            canvas[place] = (1 - ink[..., None] / np.float32(255)) * colour_of(int(class_id))
    return canvas


def side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """B, G, R pictures in a row, each scaled to the height of the tallest."""
    height = max(picture.shape[0] for picture in pictures)
    return cv2.hconcat(
        [cv2.resize(picture, (max(round(picture.shape[1] * height / len(picture)), 1), height)) for picture in pictures]
    )
