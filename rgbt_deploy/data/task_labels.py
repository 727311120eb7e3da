"""What tasks other than detection read from labels: polygons, keypoints, and the class of a whole pair."""

import re
from typing import Any

import numpy as np

from rgbt_deploy.data.config import Config
from rgbt_deploy.data.labels import MAX_BOXES, Box, Labels, as_numbers, yolo_box, yolo_class
from rgbt_deploy.data.naming import Naming
from rgbt_deploy.data.samples import ANY_CLASS, Shape
from rgbt_deploy.data.splits import split_named
from rgbt_deploy.data.text import read_lines
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.spec.model import Keypoints
from rgbt_deploy.spec.sizes import Size

_FAR = 1e6  # pixels: outside any frame, yet safe to square in float32
_SIDES = {"left": "right", "right": "left"}


def _outline(parts: list[list[float]]) -> Shape:
    numbered = [np.insert(np.reshape(part, (-1, 2)), 2, number, 1) for number, part in enumerate(parts)]
    return Shape(np.concatenate(numbered).clip(-_FAR, _FAR).astype(np.float32))


def _mirror(names: Any, count: int) -> tuple[int, ...] | None:
    """From names like left_eye and right_eye."""
    names = [str(name).lower() for name in names] if isinstance(names, list) else []
    swapped = [re.sub("left|right", lambda side: _SIDES[side[0]], name) for name in names]
    known = swapped != names and set(swapped) == set(names) and len(set(names)) == len(names) == count
    return tuple(map(names.index, swapped)) if known else None


class TaskReader:
    """Gives each object its Shape. `keypoints` is the data.yaml's, or else that of the first COCO object."""

    def __init__(self, task: str, config: Config, naming: Naming) -> None:
        self.task, self._config, self._naming = task, config, naming
        self.keypoints = config.keypoints if task == "pose" else None

    def whole_pair(self, rgb: str, size: Size) -> Labels:
        """The class is the nearest folder that is not named for a sensor or for the split."""
        folders = rgb.removeprefix(f"{self._config.root.as_posix()}/").split("/")[:-1]
        names = [name for name in folders if self._config.words.without(name).lower() not in ("", "images")]
        if split := next(filter(split_named, names), None):
            names.remove(split)
        if not names:
            raise DataError(f"{rgb} is in no class's folder. To classify, lay pairs out like train/visible/fire/1.jpg")
        return Labels(rgb, [Box(0, 0, size[1], size[0], names[-1], "its folder")], size=size)

    def read(self, source: str | Labels) -> Labels:
        if isinstance(source, Labels):
            boxes = [box._replace(shape=self._coco(box, source.file)) for box in source.boxes]
            return source._replace(boxes=boxes)
        if source[-4:].lower() == ".xml":
            raise DataError(f"{source} holds only boxes. To {self.task}, pass YOLO text or COCO JSON with --labels")
        if bool(self._config.keypoints) != (self.task == "pose"):
            wanted = "Add it, like `kpt_shape: [17, 3]`" if self.task == "pose" else "Use a dataset of polygons"
            raise DataError(f"{self._config.file}: YOLO text holds keypoints only if there is a kpt_shape. {wanted}")
        parse = self._pose_line if self.task == "pose" else self._polygon_line
        lines = read_lines(source)[: MAX_BOXES + 1]
        return Labels(source, [parse(line.split(), source, f"line {number}") for number, line in lines], relative=True)

    @staticmethod
    def _polygon_line(fields: list[str], file: str, where: str) -> Box:
        if len(fields) < 7 or len(fields) % 2 == 0:
            raise DataError(
                f"{file}, {where}: expected a class and three or more corners, separated by spaces, but found "
                f"{len(fields)} values. For segmentation write `class x1 y1 x2 y2 x3 y3 ...`"
            )
        first, *corners = as_numbers(fields, file, where)
        shape = _outline([corners])
        low, high = shape.points[:, :2].min(0), shape.points[:, :2].max(0)
        if low.min() < -0.1 or high.max() > 1.1:
            raise DataError(
                f"{file}, {where}: the corners run from {low.min():g} to {high.max():g}, not from 0 to 1. "
                "Divide pixels by the frame's width and height"
            )
        (x1, y1), (x2, y2) = low.tolist(), high.tolist()
        return Box(x1, y1, x2, y2, yolo_class(first, file, where), where, shape=shape)

    def _pose_line(self, fields: list[str], file: str, where: str) -> Box:
        assert self.keypoints
        count, values = self.keypoints.count, self.keypoints.values
        if len(fields) != 5 + count * values:
            raise DataError(
                f"{file}, {where}: expected {5 + count * values} values separated by spaces, but found {len(fields)}. "
                f"Write `class x y width height` and {count} keypoints of {values} values, or correct kpt_shape"
            )
        given = np.reshape(as_numbers(fields[5:], file, where), (count, values))
        labelled = given[:, 2] > 0 if values == 3 else (given.max(1) > 0) & (given.min(1) >= 0)
        if np.abs(given[labelled] - 0.5).max(initial=0) > 1.5:
            raise DataError(
                f"{file}, {where}: a keypoint has the value {np.abs(given[labelled]).max():g}. Write x and y as "
                "fractions of the frame, and visibility as 0, 1 or 2"
            )
        points = np.column_stack([given[:, :2] * labelled[:, None], labelled]).astype(np.float32)
        return yolo_box(fields[:5], file, where)._replace(shape=Shape(points))

    def _coco(self, box: Box, file: str) -> Shape | None:
        item, category = box.record
        place, key = f"{file}, {box.where}", "keypoints" if self.task == "pose" else "segmentation"
        given = item.get(key)
        if box.ignored or self._naming.class_id(box, file) in (None, ANY_CLASS):
            return None
        if not (isinstance(given, list) and given):
            found = "a run-length mask" if isinstance(given, dict) else "nothing"
            wanted = "x, y and visibility values" if self.task == "pose" else "polygons"
            raise DataError(f"{place}: `{key}` holds {found}, not a list of {wanted}. Export the labels with those")
        if self.task == "segment":
            parts = [as_numbers(part, file, box.where) for part in given]
            if any(len(part) % 2 for part in parts) or max(map(len, parts)) < 6:
                raise DataError(f"{place}: a polygon is not three or more pairs of x and y. Correct or remove it")
            return _outline([part for part in parts if len(part) >= 6])
        try:
            count = len(given) // 3
            self.keypoints = self.keypoints or Keypoints(count, 3, _mirror(category.get("keypoints"), count))
        except InputError as error:
            raise DataError(f"{place}: {error}") from error
        if len(given) != 3 * self.keypoints.count:
            raise DataError(
                f"{place}: keypoints has {len(given)} values, where the dataset has {self.keypoints.count} x 3. "
                "Give every object the same keypoints"
            )
        points = np.reshape(as_numbers(given, file, box.where), (-1, 3)).clip(-_FAR, _FAR).astype(np.float32)
        points[:, 2] = points[:, 2] > 0
        area, room = as_numbers([item.get("area") or 0], file, box.where)[0], (box.x2 - box.x1) * (box.y2 - box.y1)
        return Shape(points, area / room) if area > 0 and room > 0 else Shape(points)
