"""Which pairs of a source are worth keeping."""

import math
from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from rgbt_deploy.frames.pair import aligned_picture, make_pair
from rgbt_deploy.spec.model import ModelSpec

_CELLS = 64  # along a thumbnail's long side. Each averages a sensor's noise away
_CHANGE = 10  # grey levels, in any one cell
_REMEMBERED = 64  # pairs
_JITTER = 1e-3  # seconds


class Chooser:
    def __init__(self, spec: ModelSpec, every: float) -> None:
        self._spec = replace(spec, size=None, train_size=_CELLS, resize="antialias")
        self._every = every
        self._due = -math.inf
        self._kept: deque[np.ndarray] = deque(maxlen=_REMEMBERED)

    def is_due(self, time: float | None) -> bool:
        """Images have no times, and are all due."""
        if time is None:
            return True
        if time < self._due:
            return False
        self._due = time + self._every - _JITTER
        return True

    def _thumbnails(self, rgb: np.ndarray, ir: np.ndarray) -> np.ndarray:
        pair = make_pair(self._spec, rgb, ir)
        pictures = [aligned_picture(self._spec, pair, name) for name in ("rgb", "ir")]
        greys = [cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if picture.ndim == 3 else picture for picture in pictures]
        return np.array([grey - grey.mean() for grey in greys], np.float32)  # a change of exposure is no news

    def is_new(self, rgb: np.ndarray, ir: np.ndarray) -> bool:
        """Whether some part of either frame differs from every pair that was kept lately."""
        new = self._thumbnails(rgb, ir)
        if any(old.shape == new.shape and np.abs(new - old).max() < _CHANGE for old in self._kept):
            return False
        self._kept.append(new)
        return True
