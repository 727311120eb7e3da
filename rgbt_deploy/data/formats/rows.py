"""Text with an object on each line: YOLO's, KAIST's, VEDAI's and DOTA's."""

import re
from collections.abc import Callable
from functools import partial

from rgbt_deploy.data.formats.base import MAX_BOXES, Labels, kaist_box, upright_box
from rgbt_deploy.data.text import read_lines
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.names import name_of
from rgbt_deploy.spec.model import Keypoints
from rgbt_deploy.tasks.labels import Box, as_numbers, yolo_box
from rgbt_deploy.tasks.segment import PolygonReader

VEDAI_CLASSES = {
    1: "car", 2: "truck", 4: "tractor", 5: "camper", 7: "motorcycle", 8: "bus", 9: "van", 10: "other", 11: "pickup",
    23: "boat", 31: "plane",
}  # fmt: skip
_VEDAI_VALUES = 14
_DOTA_HEADING = re.compile(r"imagesource:|gsd:|acquisition dates?:")
_DOTA_OBJECT = re.compile(r"([-\d.]+\s+){8}(?!nan|inf)[^\W\d]")


def _wrong_count(count: int, form: str, fields: list[str], file: str, where: str) -> DataError:
    return DataError(
        f"{file}, {where}: expected {count} values separated by spaces, but found {len(fields)} in "
        f"{' '.join(fields)[:60]!r}. Write {form}."
    )


def _kaist(fields: list[str], file: str, where: str) -> Box:
    if len(fields) != 12:
        raise _wrong_count(12, "KAIST's `label x y w h occlusion` and 6 more", fields, file, where)
    numbers = as_numbers(fields[1:], file, where)
    return kaist_box(fields[0], numbers, where, ignored=numbers[9] != 0)


def _vedai(fields: list[str], file: str, where: str) -> Box:
    if len(fields) != _VEDAI_VALUES:
        form = "VEDAI's centre, angle, class, two flags and four corners"
        raise _wrong_count(_VEDAI_VALUES, form, fields, file, where)
    numbers = as_numbers(fields, file, where)
    corners = [value for corner in zip(numbers[6:10], numbers[10:]) for value in corner]
    return upright_box(corners, VEDAI_CLASSES.get(int(numbers[3]), "other"), where)


def _dota(fields: list[str], file: str, where: str) -> Box:
    if len(fields) not in (9, 10):
        raise _wrong_count(10, "DOTA's four corners, class and difficulty", fields, file, where)
    corners = as_numbers(fields[:8], file, where)
    return upright_box(corners, fields[8], where)._replace(ignored=any(as_numbers(fields[9:], file, where)))


def _yolo(keypoints: Keypoints | None, fields: list[str], file: str, where: str) -> Box:
    """A polygon gives its upright box. Only data.yaml can say that what follows a box is keypoints."""
    if len(fields) == 5 or (keypoints and len(fields) == 5 + keypoints.count * keypoints.values):
        return yolo_box(fields[:5], file, where)
    if len(fields) > 5 and len(fields) % 2 == 1 and not keypoints:
        return PolygonReader(None).line(fields, file, where)._replace(shape=None, corners=list(map(float, fields[1:])))
    form = "`class x y width height`, or a class and a polygon's corners. Keypoints need their kpt_shape in data.yaml"
    raise _wrong_count(5, form, fields, file, where)


def read_rows(file: str, keypoints: Keypoints | None) -> Labels:
    lines = read_lines(file)
    first = lines[0][1] if lines else ""
    parse: Callable[[list[str], str, str], Box] = partial(_yolo, keypoints)
    if first.startswith("% bbGt"):
        parse = _kaist
        lines = lines[1:]
    elif _DOTA_HEADING.match(first) or _DOTA_OBJECT.match(first):
        parse = _dota
        lines = [(number, line) for number, line in lines if not _DOTA_HEADING.match(line)]
    elif len(first.split()) == _VEDAI_VALUES and name_of(file)[:-4].isdecimal() and not keypoints:
        parse = _vedai
    boxes = [parse(line.split(), file, f"line {number}") for number, line in lines[: MAX_BOXES + 1]]
    return Labels(file, boxes, relative=parse not in (_kaist, _vedai, _dota))
