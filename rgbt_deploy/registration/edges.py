"""What a visible and a thermal picture have in common: where edges are and which way they run, but not their sign."""

from collections.abc import Sequence

import cv2
import numpy as np

from rgbt_deploy.spec.rig import resizing


def shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def rescale(pictures: Sequence[np.ndarray], factor: float) -> tuple[list[np.ndarray], np.ndarray]:
    """Pictures of one size, resized, and the matrix that takes their pixels there."""
    height, width = pictures[0].shape[:2]
    size = max(round(height * factor), 1), max(round(width * factor), 1)
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
    resized = [cv2.resize(picture, size[::-1], interpolation=method) for picture in pictures]
    return resized, resizing((height, width), size)


def edge_field(picture: np.ndarray) -> np.ndarray:
    """(H, W, 2): each pixel's gradient with its angle doubled, so that dark-to-light equals light-to-dark.

    Lengths level off near 1, since an edge that is strong in one camera may be faint in the other.
    """
    smooth = cv2.GaussianBlur(picture, (0, 0), 0.7)
    x = cv2.Sobel(smooth, cv2.CV_32F, 1, 0)
    y = cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    xx = x * x
    yy = y * y
    energy = xx + yy
    gain = 1 / (energy + cv2.blur(energy, (9, 9)) + 0.02 * energy.mean() + 1e-3)
    field = cv2.merge([(xx - yy) * gain, 2 * x * y * gain])
    # Without their local mean, two unrelated streets do not agree merely because both have level ground.
    return field - cv2.blur(field, (15, 15))
