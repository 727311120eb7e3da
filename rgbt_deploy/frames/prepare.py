"""From checked frames to the network's input. The twin of kernels/preprocess.cu, and the CPU path."""

from collections.abc import Sequence

import cv2
import numpy as np

from rgbt_deploy.frames.geometry import PAD_VALUE, Placement, uses_area
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import ThermalMapping

_UNIT = np.float32(1 / 255)
_HALVES = (np.arange(256, dtype=np.float32) * _UNIT).astype(np.float16).view(np.uint16)


def resize(image: np.ndarray, size: Size, rule: str) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    method = cv2.INTER_AREA if uses_area(rule, image.shape[:2], size) else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=method)


def thermal_picture(ir: np.ndarray, channels: int, mapping: ThermalMapping, bgr: bool = True) -> np.ndarray:
    """An 8-bit frame: HxW, or HxWx3 only where both the frame and the model have colour."""
    if ir.dtype.kind == "f":
        ir, mapping = mapping.as_counts(ir)
    if ir.ndim == 3 and (channels == 1 or ir.dtype == np.uint16):
        ir = cv2.cvtColor(ir, cv2.COLOR_BGR2GRAY if bgr else cv2.COLOR_RGB2GRAY)
    return mapping.apply(ir)


def align(image: np.ndarray | None, camera: str, placement: Placement, rule: str) -> np.ndarray:
    """One camera's 8-bit frame as it fills the inner rectangle of the network's input. A missing frame is black."""
    size = placement.inner.height, placement.inner.width
    if image is None:
        return np.zeros(size, np.uint8)
    if camera == placement.camera or placement.warp is None:
        left, top, width, height = placement.window_of(camera)
        return resize(image[top : top + height, left : left + width], size, rule)
    samples = cv2.remap(image, placement.warp.dense, None, cv2.INTER_LINEAR, borderValue=(PAD_VALUE,) * 3)
    return samples if placement.warp.taps == 1 else cv2.resize(samples, size[::-1], interpolation=cv2.INTER_AREA)


def write_planes(picture: np.ndarray, placement: Placement, bgr: bool, out: np.ndarray) -> None:
    """Write an aligned picture into `out` (channels, H, W): R, G, B order, padded, from 0 to 1."""
    left, top, width, height = placement.inner
    if (height, width) != placement.size:
        below = placement.size[0] - height - top
        right = placement.size[1] - width - left
        picture = cv2.copyMakeBorder(picture, top, below, left, right, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3)
    planes: Sequence[np.ndarray] = (
        cv2.split(picture)[:: -1 if bgr else 1] if picture.ndim == 3 else [picture] * len(out)
    )
    for plane, target in zip(planes, out):
        if out.dtype == np.float32:
            np.multiply(plane, _UNIT, out=target, dtype=np.float32)
        else:  # NumPy converts to float16 several times slower than this looks it up
            cv2.LUT(plane, _HALVES, dst=target.view(np.uint16))
