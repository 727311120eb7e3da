"""Cameras and tools that give the two frames of a pair different names, and how to undo that."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from rgbt_deploy.frames.names import Words

_DJI = re.compile(r"DJI_(?:(\d{14})_)?(\d{4})_([TVWZS])(?![a-z])(.*)", re.IGNORECASE)
_DJI_LENSES = "tvwzs"  # thermal, visible, wide, zoom, and the controller's screen
_ROBOFLOW = re.compile(r"(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]{16,}(?=\.\w+$)", re.IGNORECASE)
_LABEL_STUDIO = re.compile(r"([0-9a-f]{8})(?:-|__)(.+)")


class Plain(NamedTuple):
    name: str  # empty for a picture that is of neither sensor
    seconds: float = 0  # when it was taken, if its name said so


def _dji(names: Sequence[Plain], words: Words) -> list[Plain]:
    """DJI_20250101120001_0001_T.JPG: the running number is the pair's, and the times may differ by a second."""
    visible = words.visible[0]
    thermal = words.thermal[0]
    sensors = {"t": thermal, "v": visible, "w": visible}
    if len(visible) == 1 and visible in _DJI_LENSES:  # the user chose the lenses
        sensors = {visible: visible, thermal: thermal}

    def plain(given: Plain) -> Plain:
        found = _DJI.fullmatch(given.name)
        if not found:
            return given
        time, number, lens, rest = found.groups()
        if lens.lower() not in sensors:
            return Plain("")
        try:
            seconds = (datetime.strptime(time, "%Y%m%d%H%M%S") - datetime.min).total_seconds() if time else 0
        except ValueError:
            return given
        return Plain(f"DJI_{number}_{sensors[lens.lower()]}{rest}", seconds)

    return list(map(plain, names))


def _roboflow(names: Sequence[Plain], words: Words) -> list[Plain]:
    """1_rgb_png.rf.0a1b2c3d4e5f60718293a4b5c6d7e8f9.jpg was 1_rgb.png."""
    return [given._replace(name=_ROBOFLOW.sub("", given.name)) for given in names]


def _label_studio(names: Sequence[Plain], words: Words) -> list[Plain]:
    """3f9c0a7e-1_rgb.png was 1_rgb.png. Where most such prefixes have no letter, they are dates."""
    matches = [_LABEL_STUDIO.fullmatch(given.name) for given in names]
    prefixes = [found[1] for found in matches if found]
    if sum(map(str.isdecimal, prefixes)) > len(prefixes) / 2:
        return list(names)
    return [given._replace(name=found[2]) if found else given for given, found in zip(names, matches)]


# The tools come first, since they rename a camera's files.
_SPELLINGS: tuple[Callable[[Sequence[Plain], Words], list[Plain]], ...] = (_roboflow, _label_studio, _dji)


def plain_names(names: Sequence[str], words: Words) -> list[Plain]:
    """Files' names, so written that those of a pair differ only in the sensors' words."""
    plain = [Plain(name) for name in names]
    for undo in _SPELLINGS:
        plain = undo(plain, words)
    return plain
