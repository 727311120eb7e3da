"""Measuring the shift and scale that remain between two aligned cameras, from the edges of recent pairs."""

from collections import deque
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from rgbt_deploy.frames.geometry import Placement, place
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.frames.prepare import align, thermal_picture
from rgbt_deploy.registration.edges import edge_field
from rgbt_deploy.spec.rig import Rig, resizing
from rgbt_deploy.spec.sizes import Size

_SIDE = 320  # the long one, of the pictures that are compared
_REACH = 14  # of the search, in their pixels
_SCALES = 1 + np.linspace(-0.04, 0.04, 9)
_MEMORY = 0.85  # the weight that the evidence so far keeps with each new pair
_LEAST_MATCH = 0.02  # the correlation of the edges at the best alignment,
_LEAST_LEAD = 1.5  # and how many times that of any distant one it must be
_AGREEING = 4  # measurements in a row, within a pixel of each other


class Correction(NamedTuple):
    """How the thermal picture is off: by x and y visible pixels, and by a scale about the visible frame's centre."""

    x: float = 0.0
    y: float = 0.0
    scale: float = 1.0

    def distance(self, other: "Correction", size: Size) -> float:
        """The most by which the two disagree in a frame of this size, in pixels."""
        return float(np.hypot(self.x - other.x, self.y - other.y) + abs(self.scale - other.scale) * np.hypot(*size) / 2)

    def applied(self, rig: Rig) -> Rig:
        centre = (np.array(rig.rgb_size[::-1]) - 1) / 2
        x, y = centre * (1 - self.scale) + (self.x, self.y)
        error = np.array([[self.scale, 0, x], [0, self.scale, y], [0, 0, 1]])
        return replace(rig, homography=(np.linalg.inv(error) @ rig.homography).tolist())


def rig_of(placement: Placement) -> Rig:
    """Frames with no rig show the same view."""
    assert placement.rgb_size and placement.ir_size
    return placement.rig or Rig(
        resizing(placement.ir_size, placement.rgb_size).tolist(), placement.rgb_size, placement.ir_size
    )


def _vertex(values: np.ndarray) -> float:
    """Of the parabola through three values, from the middle one."""
    before, middle, after = values
    return float((before - after) / (2 * (before - 2 * middle + after) - 1e-12))


class Drift:
    """Each quarter of the picture gives the edges' correlation at every shift. A scale moves the quarters apart."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._placement = place(_SIDE, rig.rgb_size, rig.ir_size, rig)
        _, _, width, height = self._placement.inner
        self._half = np.array([width // 2, height // 2]) - _REACH  # the sides of a quarter
        self._evidence = np.zeros((2, 2, 2 * _REACH + 1, 2 * _REACH + 1), np.float32)
        self._recent: deque[Correction] = deque(maxlen=_AGREEING)

    def _add(self, rgb: np.ndarray, ir: np.ndarray) -> None:
        width, height = self._half
        visible = edge_field(rgb)
        thermal = edge_field(ir)
        for row, column in product(range(2), repeat=2):
            around = np.s_[
                row * height : (row + 1) * height + 2 * _REACH, column * width : (column + 1) * width + 2 * _REACH
            ]
            quarter = visible[around][_REACH:-_REACH, _REACH:-_REACH]
            match = cv2.matchTemplate(thermal[around], quarter, cv2.TM_CCORR_NORMED)
            self._evidence[row, column] += (1 - _MEMORY) * (match - self._evidence[row, column])

    def _at_scale(self, scale: float) -> np.ndarray:
        total = np.zeros_like(self._evidence[0, 0])
        for row, column in product(range(2), repeat=2):
            moved = (np.array([column, row]) - 0.5) * self._half * (1 - scale)
            matrix = np.column_stack([np.eye(2), moved])
            total += cv2.warpAffine(self._evidence[row, column], matrix, total.shape, flags=cv2.INTER_CUBIC) / 4
        return total

    def _best(self) -> Correction | None:
        matches = np.stack([self._at_scale(scale) for scale in _SCALES])
        # A scale must earn its place, since small ones fit chance.
        level, y, x = np.unravel_index((matches * (1 - 2 * np.abs(_SCALES - 1))[:, None, None]).argmax(), matches.shape)
        match = matches[level]
        distant = match.copy()
        distant[max(y - 4, 0) : y + 5, max(x - 4, 0) : x + 5] = 0
        inside = min(x, y) > 0 and max(x, y) < 2 * _REACH
        if not (inside and match[y, x] > max(_LEAST_MATCH, _LEAST_LEAD * distant.max())):
            return None
        across, down = self._placement.scale
        shift_x = (x - _REACH + _vertex(match[y, x - 1 : x + 2])) * across
        shift_y = (y - _REACH + _vertex(match[y - 1 : y + 2, x])) * down
        return Correction(float(shift_x), float(shift_y), round(float(_SCALES[level]), 3))

    def measure(self, pair: Pair) -> Correction | None:
        """Take in a pair on the host. None unless the evidence is clear, and has been for several pairs."""
        assert isinstance(pair.rgb, np.ndarray) and isinstance(pair.ir, np.ndarray)
        if self._half.min() < _REACH:
            return None
        visible = align(pair.rgb, "rgb", self._placement, "antialias")
        thermal = align(thermal_picture(pair.ir, 1, pair.thermal), "ir", self._placement, "antialias")
        self._add(visible if visible.ndim == 2 else cv2.cvtColor(visible, cv2.COLOR_BGR2GRAY), thermal)
        best = self._best()
        if best is None:
            self._recent.clear()
            return None
        self._recent.append(best)
        pixel = self._placement.scale[0]
        steady = all(np.hypot(best.x - other.x, best.y - other.y) < pixel for other in self._recent)
        if len(self._recent) < _AGREEING or not steady:
            return None
        return best._replace(scale=float(np.median([other.scale for other in self._recent])))
