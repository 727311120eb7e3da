"""Where a pair of frames lands in the network's input, and how boxes find their way back."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.model import FILLING_RULES
from rgbt_deploy.spec.rig import SAME_VIEW, Rig
from rgbt_deploy.spec.sizes import STRIDE, Size

PAD_VALUE = 114
WARP_STEP = 8  # network pixels between the nodes of a warp's grid
MAX_WARP_TAPS = 4


class Rect(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def round_up(value: float, step: int = STRIDE) -> int:
    return math.ceil(value / step) * step


def _fit(frame: Size, limit: Size) -> Size:
    ratio = min(limit[0] / frame[0], limit[1] / frame[1])
    return max(round(frame[0] * ratio), 1), max(round(frame[1] * ratio), 1)


def padded_size(frame: Size, long_side: int) -> Size:
    """The smallest network input that holds the frame with its long side scaled to `long_side`."""
    height, width = _fit(frame, (long_side, long_side))
    return round_up(height), round_up(width)


def uses_area(rule: str, source: Size, target: Size) -> bool:
    """The one resize rule. Bilinear skips pixels when it shrinks by more than 2, so "antialias" then averages areas."""
    shrinks = source[0] / target[0], source[1] / target[1]
    return rule in ("antialias", "crop") and max(shrinks) > 2 and min(shrinks) >= 1


@dataclass(frozen=True, eq=False)
class Warp:
    """Source pixel coordinates at every WARP_STEP-th pixel corner of the inner rectangle; bilinear in between.

    A grid serves a homography and any lens model alike, and is too small to cost memory traffic.
    """

    grid: np.ndarray  # (rows, columns, 2) float32
    size: Size
    taps: int  # samples averaged along each side of a network pixel

    @cached_property
    def dense(self) -> np.ndarray:
        """The source coordinates of every sample: (height x taps, width x taps, 2)."""
        zoom = self.taps * WARP_STEP
        enlarged = cv2.resize(self.grid, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
        height, width = (side * self.taps for side in self.size)
        first = zoom // 2  # OpenCV puts a node at the middle of its pixels, and ours are at their corners
        return enlarged[first : first + height, first : first + width].copy()


@dataclass(frozen=True, eq=False)
class Placement:
    """`window` of `camera`'s frame is resized to `inner` of a network input of `size`; the rest is padding.

    The same part of the other camera's frame is resized to that rectangle too. With a rig, that frame is
    sampled through `warp` instead.
    """

    size: Size
    inner: Rect
    camera: str
    window: Rect
    rgb_size: Size | None
    ir_size: Size | None
    rig: Rig | None = None
    warp: Warp | None = None

    @property
    def scale(self) -> tuple[float, float]:
        """Camera pixels per network pixel, in x and in y."""
        return self.window.width / self.inner.width, self.window.height / self.inner.height

    def window_of(self, camera: str) -> Rect:
        """The part of a camera's frame that is resized to `inner`, where there is no warp."""
        if camera == self.camera:
            return self.window
        left, top, width, height = self.window
        box = self.convert(np.array([[left, top, left + width, top + height]], float), self.camera, camera)
        x1, y1, x2, y2 = np.rint(box[0]).astype(int).tolist()
        return Rect(x1, y1, max(x2 - x1, 1), max(y2 - y1, 1))

    def to_camera(self, boxes: np.ndarray) -> np.ndarray:
        """Float32 network boxes in `camera`'s pixels, clipped to the window."""
        table = np.array([self.inner[:2] * 2, self.scale * 2, self.window[2:] * 2, self.window[:2] * 2], np.float32)
        pad, scale, extent, origin = table
        return np.clip((boxes - pad) * scale, 0, extent) + origin

    def to_network(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes in `camera`'s pixels, on the network's input. Not clipped."""
        return ((boxes - self.window[:2] * 2) / (self.scale * 2) + self.inner[:2] * 2).astype(np.float32)

    def convert(self, boxes: np.ndarray, source: str, target: str) -> np.ndarray:
        """Boxes of one camera ("rgb" or "ir") in the other's pixels."""
        if source == target:
            return boxes
        if self.rig:
            return self.rig.map_boxes(boxes, target)
        if not (self.rgb_size and self.ir_size):
            raise InputError("One frame was missing and there is no rig, so that camera's pixels are unknown.")
        ratio = np.divide(self.rgb_size, self.ir_size)[[1, 0, 1, 0]]
        return (boxes * ratio if target == "rgb" else boxes / ratio).astype(np.float32)


def _same_aspect(a: Size, b: Size) -> bool:
    """A resized copy is off by up to a pixel on its short side."""
    return abs(math.log(a[1] * b[0] / (a[0] * b[1]))) <= max(0.01, 1 / min(*a, *b))


def _check_aspect(rgb: Size, ir: Size) -> None:
    if not _same_aspect(rgb, ir):
        raise InputError(
            f"rgb is {rgb[0]}x{rgb[1]} and ir is {ir[0]}x{ir[1]} (HxW): their aspect ratios differ, so they cannot be "
            "lined up by resizing. Measure the rig with rgbt-register and pass rig='rig.json' (--rig); or, if both "
            f"do cover the same view, pass rig='{SAME_VIEW}'."
        )


def _rig_for(rig: Rig, rgb: Size | None, ir: Size | None) -> Rig:
    """A frame of the measured shape at another resolution is taken to show the same view."""
    for name, given in (("rgb", rgb), ("ir", ir)):
        expected = rig.size(name)
        if given and not _same_aspect(given, expected):
            raise InputError(
                f"{name} is {given[0]}x{given[1]} (HxW), but the rig was measured at {expected[0]}x{expected[1]}, "
                "which is another shape. Set the camera to that shape, or measure the rig again with rgbt-register."
            )
    return rig.resized(rgb or rig.rgb_size, ir or rig.ir_size)


def _middle(window: Rect, size: Size) -> Rect:
    """The largest part of the window that has the shape of `size`."""
    height, width = _fit(size, (window.height, window.width))
    return Rect(window.left + (window.width - width) // 2, window.top + (window.height - height) // 2, width, height)


def _overlap(rig: Rig) -> Rect:
    """The part of the visible frame that the thermal camera sees."""
    height, width = rig.ir_size
    x1, y1, x2, y2 = np.rint(rig.map_boxes(np.array([[0, 0, width, height]], float), "rgb")[0]).astype(int).tolist()
    if x2 <= x1 or y2 <= y1:
        raise InputError(
            "The rig puts the thermal frame wholly outside the visible one. Measure it again with rgbt-register."
        )
    return Rect(x1, y1, x2 - x1, y2 - y1)


def warp_through(rig: Rig, camera: str, window: Rect, inner: Rect, rule: str) -> Warp:
    """For sampling the other camera's frame over this window of `camera`'s."""
    source = "ir" if camera == "rgb" else "rgb"
    xs, ys = (
        start + np.arange(side // WARP_STEP + 2) * WARP_STEP * extent / side - 0.5
        for start, extent, side in zip(window[:2], window[2:], inner[2:])
    )
    grid = rig.map_points(np.stack(np.meshgrid(xs, ys), -1), source)
    shrink = np.median(np.linalg.norm(np.diff(grid, axis=1), axis=-1)) / WARP_STEP
    taps = min(math.ceil(shrink / 1.5), MAX_WARP_TAPS) if rule in ("antialias", "crop") and shrink > 2 else 1
    # Far outside any frame, yet small enough to convert to an integer.
    return Warp(np.nan_to_num(grid, nan=-1e6).clip(-1e6, 1e6).astype(np.float32), (inner.height, inner.width), taps)


@lru_cache(maxsize=32)
def place(
    size: Size | int,
    rgb: Size | None,
    ir: Size | None,
    rig: Rig | str | None = None,
    canvas: str = "visible",
    rule: str = "antialias",
) -> Placement:
    """Place frames of the given sizes. A whole number for `size` is a long side, with the least padding."""
    measured = _rig_for(rig, rgb, ir) if isinstance(rig, Rig) else None
    if measured:
        rgb = measured.rgb_size
        ir = measured.ir_size
    elif rgb and ir and rig is None:
        _check_aspect(rgb, ir)

    camera, frame = ("ir", ir) if ir and (canvas == "thermal" or not rgb) else ("rgb", rgb)
    assert frame is not None
    window = _overlap(measured) if measured and canvas == "overlap" else Rect(0, 0, frame[1], frame[0])
    limit = (size, size) if isinstance(size, int) else size
    if rule == "crop":
        window = _middle(window, limit)
    shown = window.height, window.width
    if rule in FILLING_RULES:
        height, width = size = limit
    else:
        height, width = _fit(shown, limit)
        size = padded_size(shown, size) if isinstance(size, int) else limit
    inner = Rect((size[1] - width) // 2, (size[0] - height) // 2, width, height)
    warp = warp_through(measured, camera, window, inner, rule) if measured else None
    return Placement(size, inner, camera, window, rgb, ir, measured, warp)
