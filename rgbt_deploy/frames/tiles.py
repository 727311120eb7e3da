"""Covering a large frame with overlapping windows at full resolution."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from rgbt_deploy.frames.geometry import Placement, Rect, round_up, warp_through
from rgbt_deploy.spec.model import FILLING_RULES, ModelSpec

OVERLAP = 0.2  # the least share of a window's side that it has in common with the next


def _starts(extent: int, side: int) -> list[int]:
    count = 1 + math.ceil((extent - side) / (side * (1 - OVERLAP)))
    return np.linspace(0, extent - side, count).round().astype(int).tolist()


@lru_cache(maxsize=32)
def _windows(whole: Placement, size: tuple[int, int], padded: bool, rule: str) -> tuple[Placement, ...]:
    height = min(size[0], whole.window.height)
    width = min(size[1], whole.window.width)
    if (height, width) == (whole.window.height, whole.window.width):
        return ()
    size = size if padded else (round_up(height), round_up(width))
    inner = Rect((size[1] - width) // 2, (size[0] - height) // 2, width, height)
    windows = []
    for top in _starts(whole.window.height, height):
        for left in _starts(whole.window.width, width):
            window = Rect(whole.window.left + left, whole.window.top + top, width, height)
            warp = warp_through(whole.rig, whole.camera, window, inner, rule) if whole.rig else None
            windows.append(replace(whole, size=size, inner=inner, window=window, warp=warp))
    return tuple(windows)


def views_of(spec: ModelSpec, whole: Placement) -> list[Placement]:
    """The view of the whole, then the windows. A frame that fits the network's input has no windows."""
    size = spec.size or (spec.train_size, spec.train_size)
    return [whole, *_windows(whole, size, spec.size is not None or spec.resize in FILLING_RULES, spec.resize)]
