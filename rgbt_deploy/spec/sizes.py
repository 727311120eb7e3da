"""The sizes of frames and of a network's input."""

import operator
from collections.abc import Iterable
from typing import Any

from rgbt_deploy.errors import InputError

Size = tuple[int, int]  # height, width

STRIDE = 32  # of a network's coarsest map. The sides of its input are multiples of this
MAX_SIDE = 4096
MAX_PIXELS = 1 << 26  # of a frame: twice 8K
MAX_FRAME_SIDE = 32_000  # OpenCV's remap stops just above this


def as_imgsz(imgsz: Any) -> int | Size | None:
    """What a user passed as `imgsz`: a long side, (H, W) or None."""
    if imgsz is None:
        return None
    try:
        sides = [operator.index(side) for side in (imgsz if isinstance(imgsz, Iterable) else [imgsz])]
    except TypeError:
        sides = []
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise InputError(f"imgsz is {imgsz!r}. Pass a long side like 640, or height and width like 480 640.")
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])
