"""Turned boxes: rows of centre x, centre y, width, height, and radians from the x axis towards the y axis."""

import cv2
import numpy as np

_UNIT_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32) / 2


def corners_of(boxes: np.ndarray) -> np.ndarray:
    """(N, 4, 2), clockwise on the screen."""
    along, across = (_UNIT_CORNERS * boxes[:, None, 2:4]).transpose(2, 0, 1)
    cos = np.cos(boxes[:, 4:5])
    sin = np.sin(boxes[:, 4:5])
    return np.stack([along * cos - across * sin, along * sin + across * cos], 2) + boxes[:, None, :2]


def from_corners(corners: np.ndarray) -> np.ndarray:
    """The boxes whose corners those are, or nearly so after a warp."""
    along = (corners[:, 1] - corners[:, 0] + corners[:, 2] - corners[:, 3]) / 2
    across = (corners[:, 3] - corners[:, 0] + corners[:, 2] - corners[:, 1]) / 2
    sides = np.linalg.norm([along, across], axis=2).T
    return np.column_stack([corners.mean(1), sides, np.arctan2(along[:, 1], along[:, 0])])


def box_around(polygon: np.ndarray) -> np.ndarray:
    """The smallest turned box around (P, 2) points."""
    centre, sides, degrees = cv2.minAreaRect(polygon.astype(np.float32))
    return np.array([*centre, *sides, np.radians(degrees)])


def polygon_area(polygon: np.ndarray) -> float:
    return cv2.contourArea(polygon.astype(np.float32))


def shared_with_polygons(boxes: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    """The area that each of N boxes shares with its polygon, (N, P, 2), or with the one (P, 2).

    Seen from its own axes a box is upright. Pressing the polygon into it leaves just the shared area, which is then the
    sum of x dy along the edges. That has no special case for edges that touch or coincide. The twin is
    kernels/turned.cuh.
    """
    offsets = polygons - boxes[:, None, :2]
    cos = np.cos(boxes[:, 4:5])
    sin = np.sin(boxes[:, 4:5])
    x = offsets[..., 0] * cos + offsets[..., 1] * sin
    y = offsets[..., 1] * cos - offsets[..., 0] * sin
    reach_x = boxes[:, 2:3] / 2
    reach_y = boxes[:, 3:4] / 2

    # The part of each edge that is level with the box.
    start = y.clip(-reach_y, reach_y)
    end = np.roll(start, -1, 1)
    slope = (np.roll(x, -1, 1) - x) / np.where(start == end, 1, np.roll(y, -1, 1) - y)
    x_at_start = x + slope * (start - y)
    x_at_end = x + slope * (end - y)

    # Its mean x, once pressed: from the stretches left of the box, right of it, and within it.
    low = np.minimum(x_at_start, x_at_end)
    high = np.maximum(x_at_start, x_at_end)
    pressed_low = low.clip(-reach_x, reach_x)
    pressed_high = high.clip(-reach_x, reach_x)
    left = np.minimum(high, -reach_x) - np.minimum(low, -reach_x)
    right = np.maximum(high, reach_x) - np.maximum(low, reach_x)
    within = pressed_high - pressed_low + 1e-6  # so that an upright edge has a mean
    mean = (reach_x * (right - left) + within * (pressed_low + pressed_high) / 2) / (left + right + within)
    return np.abs((mean * (end - start)).sum(1))
