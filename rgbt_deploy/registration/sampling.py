"""Choosing the few pairs that registration looks at."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.sources import PairedSource
from rgbt_deploy.sources.stills import Stills

LIVE_INTERVAL = 1.0  # seconds, for the scene to change


def _spread(length: int, count: int) -> list[int]:
    return sorted(set(np.linspace(0, length - 1, count).round().astype(int).tolist()))


def from_source(source: PairedSource, count: int) -> Iterator[Any]:
    """Up to `count` pairs, spread evenly: neighbouring frames say the same thing."""
    if isinstance(source, Stills):
        source.entries = [source.entries[index] for index in _spread(len(source.entries), count)]
        yield from source
        return
    wanted = set(_spread(source.length or 30 * count, count))
    due = 0.0
    taken = 0
    for index, pair in enumerate(source):
        if time.monotonic() >= due if source.live else index in wanted:
            yield pair
            due = time.monotonic() + LIVE_INTERVAL
            taken = taken + 1
            if taken == count:
                return


def from_frames(rgb: Any, ir: Any, count: int) -> Iterator[Any]:
    """`rgb` and `ir` are each one frame, or a list of them."""
    visible, thermal = (frames if isinstance(frames, list | tuple) else [frames] for frames in (rgb, ir))
    if not visible or len(visible) != len(thermal):
        raise InputError(f"rgb has {len(visible)} frames and ir has {len(thermal)}. Pass one of each per pair.")
    return ((visible[index], thermal[index]) for index in _spread(len(visible), count))
