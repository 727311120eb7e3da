"""One object as a label file gives it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.errors import DataError
from rgbt_deploy.spec.model import MAX_CLASSES, Keypoints

_SLACK = 0.01  # by which rounding may push a YOLO fraction past 0 or 1
FAR = 1e6  # pixels: outside any frame, yet safe to square in float32


class Shape(NamedTuple):
    """An object's outline or keypoints."""

    points: np.ndarray  # (P, 3) float32: x, y, and which polygon a corner is of, or 1 if a keypoint is labelled
    share: float = 0.53  # of its box that the object fills, by which keypoints are judged; the default is a person's

    def at(self, places: np.ndarray) -> "Shape":
        return Shape(np.concatenate([places, self.points[:, 2:]], 1, dtype=np.float32), self.share)

    def parts(self) -> list[list[np.ndarray]]:
        return [[self.points[self.points[:, 2] == part, :2]] for part in range(int(self.points[-1, 2]) + 1)]


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    name: str | int | None  # a class's name or id; None for a region that is ignored for every class
    where: str  # in its file
    ignored: bool = False
    hidden: bool = False  # heavily occluded
    shape: Shape | None = None
    corners: Sequence[float] = ()  # x, y, x, y and so on, if the file gave a polygon or a turned box
    record: Any = None  # COCO's annotation and category, from which a task reads the shape


def as_numbers(values: Any, file: str, where: str) -> list[float]:
    try:
        numbers = list(map(float, values))
        if math.isfinite(sum(numbers)):
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    raise DataError(f"{file}, {where}: expected numbers like 0.25, but found {str(values)[:100]}. Correct them.")


def yolo_class(number: float, file: str, where: str) -> int:
    if number % 1 or not 0 <= number < MAX_CLASSES:
        raise DataError(f"{file}, {where}: the class is {number:g}. Use a whole number from 0 to {MAX_CLASSES - 1}.")
    return int(number)


def yolo_box(fields: list[str], file: str, where: str) -> Box:
    first, x, y, width, height = numbers = as_numbers(fields, file, where)
    class_id = yolo_class(first, file, where)
    if min(numbers) < -_SLACK or max(numbers[1:]) > 1 + _SLACK:
        raise DataError(
            f"{file}, {where}: {' '.join(fields[1:])} are not fractions from 0 to 1. "
            "Divide pixels by the frame's width and height."
        )
    left = x - width / 2
    top = y - height / 2
    return Box(left, top, left + width, top + height, class_id, where)


class ShapeReader(ABC):
    """Reads what a task needs of an object beyond its box. One reader sees all of a dataset."""

    def __init__(self, keypoints: Keypoints | None) -> None:
        self.keypoints = keypoints  # from data.yaml, unless the reader finds them in the labels

    def line(self, fields: list[str], file: str, where: str) -> Box:
        """From a line of YOLO text, in fractions of the frame. A task of turned boxes needs none."""
        raise NotImplementedError

    @abstractmethod
    def record(self, box: Box, file: str) -> Shape:
        """From `box.record`, its COCO annotation, or from `box.corners`."""


def coco_list(box: Box, file: str, key: str, wanted: str) -> list[Any]:
    """The list under `key` in the box's COCO annotation. `wanted` says what it should hold."""
    given = box.record[0].get(key)
    if not (isinstance(given, list) and given):
        found = "a run-length mask" if isinstance(given, dict) else "nothing"
        raise DataError(
            f"{file}, {box.where}: `{key}` holds {found}, not a list of {wanted}. Export the labels with those"
        )
    return given
