"""Whether a Jetson's kernels should read frames in pinned memory, or from a copy.

Its CPU and GPU share memory, so reading in place saves a copy. But the GPU may not cache pinned memory ("CUDA for
Tegra", memory types), and a resize reads each byte several times. So both ways are timed as an engine loads.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from rgbt_deploy.frames.pair import Pair, make_pair
from rgbt_deploy.runtime.cuda.device import Device
from rgbt_deploy.spec.model import ModelSpec

_LARGE_FRAME = 1080, 1920
TRIALS = 5


class Sharing(NamedTuple):
    """Whether to read in place."""

    at_input_size: bool = False
    resampled: bool = False

    def suits(self, pair: Pair, shape: tuple[int, ...]) -> bool:
        placement = pair.placement
        same_size = shape[:2] == (placement.inner.height, placement.inner.width)
        return self.at_input_size if same_size and not placement.warp else self.resampled


def faster_sharing(device: Device, spec: ModelSpec, seconds: Callable[[Pair, Sharing], float]) -> Sharing:
    """`seconds` times the upload and the preprocessing of a pair."""
    assert spec.size is not None
    choices = []
    for height, width in (spec.size, _LARGE_FRAME):
        rgb = device.pinned(height * width * 3).reshape(height, width, 3)
        ir = device.pinned(height * width).reshape(height, width)
        pair = make_pair(replace(spec, rig=None), rgb, ir)
        copied, in_place = (min(seconds(pair, Sharing(way, way)) for _ in range(TRIALS)) for way in (False, True))
        choices.append(in_place < copied)
    return Sharing(*choices)
