"""Whether a visible and a thermal source were given the wrong way round. It says so only where there is no doubt."""

from collections.abc import Iterable

import cv2
import numpy as np

_SAMPLED_ROWS = 96


def _sample(frame: np.ndarray) -> np.ndarray:
    step = max(len(frame) // _SAMPLED_ROWS, 1)
    return np.ascontiguousarray(frame[::step, ::step])


def _is_grey(frame: np.ndarray) -> bool:
    return frame.ndim == 2 or np.ptp(_sample(frame), axis=2).mean() <= 4


def _is_photograph(frame: np.ndarray) -> bool:
    """False colour is vivid, or else its hue follows from its brightness. A photograph is mostly neither."""
    if frame.shape[2:] != (3,) or frame.dtype != np.uint8:
        return False
    sample = _sample(frame)
    usual, vivid = np.percentile(np.ptp(sample, axis=2), [50, 95])
    pixels = cv2.cvtColor(sample, cv2.COLOR_BGR2YCrCb).reshape(-1, 3).astype(int)
    levels = pixels[:, 0] // 4
    tints = pixels[:, 1:]
    for level in np.unique(levels):
        tints[levels == level] -= np.median(tints[levels == level], axis=0).astype(int)
    return bool(6 <= usual <= 40 and vivid <= 100 and np.median(np.abs(tints).sum(axis=1)) >= 4)


def swap_evidence(pairs: Iterable[tuple[np.ndarray, np.ndarray]], names_swapped: bool) -> str | None:
    """Why the sources of these (rgb, ir) frames must be swapped, if they must. What the pixels show outweighs names."""
    evidence = "their names say so" if names_swapped else None
    for rgb, ir in pairs:
        if _is_photograph(rgb):
            return None
        if _is_grey(rgb) and _is_photograph(ir):
            evidence = "the visible frame is grey, and the thermal one is a colour photograph"
    return evidence
