"""Which pairs of a source are worth keeping."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.pair import PairMaker, aligned_picture, make_pair
from rgbt_deploy.prediction.camera import MAX_REFUSED
from rgbt_deploy.sources.base import FramePair
from rgbt_deploy.spec.model import ModelSpec

_CELLS = 64  # along a thumbnail's long side. Each averages a sensor's noise away
_CHANGE = 10  # grey levels, in any one cell
_REMEMBERED = 64  # pairs
_JITTER = 1e-3  # seconds


class Chooser:
    def __init__(self, spec: ModelSpec, every: float) -> None:
        self._spec = replace(spec, size=None, train_size=_CELLS, resize="antialias")
        self._checker = PairMaker(spec)
        self._every = every
        self.duplicates = 0
        self._due = -math.inf
        self._kept: deque[np.ndarray] = deque(maxlen=_REMEMBERED)

    def _is_due(self, time: float | None) -> bool:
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

    def _is_new(self, rgb: np.ndarray, ir: np.ndarray) -> bool:
        """Whether some part of either frame differs from every pair that was kept lately."""
        new = self._thumbnails(rgb, ir)
        if any(old.shape == new.shape and np.abs(new - old).max() < _CHANGE for old in self._kept):
            return False
        self._kept.append(new)
        return True

    def chosen(self, pairs: Iterable[FramePair], live: bool) -> Iterator[tuple[FramePair, np.ndarray, np.ndarray]]:
        """Each with its visible frame as B, G, R, and its thermal one."""
        refused = 0
        for frames in pairs:
            if not self._is_due(frames.time):
                continue
            rgb = frames.bgr
            try:
                self._checker.make(rgb, frames.ir)
            except InputError as error:
                refused += 1
                if live and refused <= MAX_REFUSED:  # a camera may give a few frames of another size as it starts
                    continue
                raise InputError(f"{frames.name or f'The pair at {frames.time:.2f} s'}: {error}") from error
            refused = 0
            assert rgb is not None and frames.ir is not None
            if self._is_new(rgb, frames.ir):
                yield frames, rgb, frames.ir
            else:
                self.duplicates += 1
