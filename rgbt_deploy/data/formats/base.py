"""What the readers of all label formats share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.frames.turned import corners_of
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.labels import Box, as_numbers

MAX_BOXES = 1000  # in one frame
KAIST_REGIONS = {"people", "person?", "person?a", "cyclist", "__ignore__"}  # its benchmark counts these neither way


class Labels(NamedTuple):
    """What one file says of one frame."""

    file: str
    boxes: list[Box]
    relative: bool = False  # in fractions of the frame, not pixels
    size: Size | None = None  # of the frame, if the file states it
    boxless: int = 0  # objects that are only a point, or have no class


def stated_size(height: Any, width: Any, file: str, where: str) -> Size | None:
    height, width = map(round, as_numbers([height or 0, width or 0], file, where))
    return (height, width) if height and width else None


def upright_box(corners: Sequence[float], name: str | int, where: str) -> Box:
    """The upright box around x, y, x, y and so on."""
    xs = corners[::2]
    ys = corners[1::2]
    return Box(min(xs), min(ys), max(xs), max(ys), name, where, corners=corners)


def turned(box: Box, degrees: float) -> Box:
    """The upright box around one that was turned about its centre, as CVAT stores those."""
    if not degrees:
        return box
    row = [(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2, box.x2 - box.x1, box.y2 - box.y1, np.radians(degrees)]
    (corners,) = corners_of(np.array([row]))
    x1, y1 = corners.min(0).tolist()
    x2, y2 = corners.max(0).tolist()
    return box._replace(x1=x1, y1=y1, x2=x2, y2=y2, corners=corners.ravel().tolist())


def kaist_box(name: str, numbers: Sequence[float], where: str, ignored: bool) -> Box:
    x, y, width, height, occlusion = numbers[:5]
    region = name in KAIST_REGIONS
    return Box(x, y, x + width, y + height, None if region else name, where, ignored or region, hidden=occlusion > 1)
