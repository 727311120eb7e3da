"""From the label files that fit a pair to one checked array of boxes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rgbt_deploy.data.config import Config
from rgbt_deploy.data.formats.base import MAX_BOXES, Labels
from rgbt_deploy.data.formats.rows import read_rows
from rgbt_deploy.data.headers import SizeReader
from rgbt_deploy.data.matching import LabelIndex, Match
from rgbt_deploy.data.naming import Naming
from rgbt_deploy.data.samples import SAY_WHICH_CAMERA, Sample
from rgbt_deploy.data.task_labels import TaskReader
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.images import read_image
from rgbt_deploy.frames.names import folder_of
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.base import Task
from rgbt_deploy.tasks.labels import Box, Shape
from rgbt_deploy.tasks.rows import ANY_CLASS, LABEL_COLUMNS

REASONABLE_HEIGHT, REASONABLE_MARGIN = 55, 5  # pixels, of KAIST's "reasonable" subset
_DRONE_VEHICLE_SIZE = 712, 840  # a picture of 512x640, in a white border
_DRONE_VEHICLE_BORDER = 100


class Annotator:
    """Reads pair after pair, and keeps count of what it used and what it left out."""

    def __init__(self, config: Config, index: LabelIndex, reasonable: bool, task: Task) -> None:
        self._task = task
        self.naming = Naming(config, index.id_names)
        self.reader = TaskReader(task, config, self.naming)
        self._config = config
        self._index = index
        self._reasonable = reasonable
        self._rgb_sizes = SizeReader("rgb")
        self._ir_sizes = SizeReader("ir")
        self._bordered: dict[str, bool] = {}
        self._owners: dict[int | str, str] = {}
        self.files: set[str] = set()  # the label files that were used
        self.coco_images = Counter[str]()  # that a frame was found for, by file
        self.relative = False  # whether YOLO text was met
        self.empty_boxes = 0
        self.skipped_boxes = 0
        self.boxless_objects = 0

    def _camera(self, labels: Labels, named_for: str | None, sizes: dict[str, Size]) -> str:
        stated = named_for or self._config.labels_on
        fitting = [name for name, size in sizes.items() if labels.size in (None, size) and stated in (None, name)]
        if not fitting:
            raise DataError(
                f"{labels.file} is for a frame of {labels.size} (height, width), but the frame is "
                f"{sizes[stated or 'rgb']}. Use the labels that were made for these frames"
            )
        if len(fitting) > 1 and sizes["rgb"] != sizes["ir"] and labels.boxes and not labels.relative:
            raise DataError(f"{labels.file} is in pixels, and the pair's frames differ in size. {SAY_WHICH_CAMERA}")
        return fitting[0]

    def _rows(self, labels: Labels, size: Size) -> tuple[np.ndarray, tuple[Shape | None, ...]]:
        if len(labels.boxes) > MAX_BOXES:
            raise DataError(f"{labels.file} has more than {MAX_BOXES} boxes for one frame. Cut the frames into tiles")
        if not labels.relative and _looks_relative(labels.boxes):
            raise DataError(
                f"{labels.file}, {labels.boxes[0].where}: the box is in fractions of the frame, but this format takes "
                "pixels. Multiply by the frame's width and height"
            )
        height, width = size
        across, down = (width, height) if labels.relative else (1, 1)
        rows = []
        shapes = []
        for box in labels.boxes:
            x1 = box.x1 * across
            y1 = box.y1 * down
            x2 = box.x2 * across
            y2 = box.y2 * down
            if not (x1 <= x2 and y1 <= y2 and x1 <= width and y1 <= height and x2 >= 0 and y2 >= 0):
                raise DataError(
                    f"{labels.file}, {box.where}: the box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) is inside out, "
                    f"or outside the frame of {height}x{width} (HxW)"
                )
            class_id = self.naming.class_id(box, labels.file)
            ignored = box.ignored or class_id == ANY_CLASS
            if self._reasonable:
                margin = min(x1, y1, width - x2, height - y2)
                ignored = ignored or box.hidden or y2 - y1 < REASONABLE_HEIGHT or margin < REASONABLE_MARGIN
            x1 = max(x1, 0)
            y1 = max(y1, 0)
            x2 = min(x2, width)
            y2 = min(y2, height)
            if x1 == x2 or y1 == y2:
                self.empty_boxes += 1
            elif class_id is None:
                self.skipped_boxes += 1
            else:
                rows.append((x1, y1, x2, y2, class_id, ignored))
                shapes.append(box.shape and box.shape.at(box.shape.points[:, :2] * (across, down)))
        return np.array(rows, np.float32).reshape(-1, LABEL_COLUMNS), tuple(shapes if self._task.shape_reader else ())

    def _of_stated_camera(self, matches: list[Match]) -> list[Match]:
        """Where each camera has its own labels, those of the one that the user named."""
        stated = self._config.labels_on
        if len(matches) < 2 or not stated:
            return matches
        matches = [match for match in matches if match.camera == stated] or matches
        counts = [self._config.words.sensors(match.file).count(stated) for match in matches]
        return [match for match, count in zip(matches, counts) if count == max(counts)]

    def _claim(self, match: Match, rgb: str) -> None:
        in_coco = isinstance(match.source, Labels)
        owner = self._owners.setdefault(id(match.source) if in_coco else match.file, rgb)
        if owner != rgb:
            raise DataError(f"{match.file} fits both {owner} and {rgb}. Give the labels the frames' folders")
        if in_coco:
            self.coco_images[match.file] += 1

    def _labels(self, rgb: str, ir: str, sizes: dict[str, Size]) -> list[tuple[Labels, str]]:
        """What each file in use says of the pair, and on which camera's frame."""
        if not self._task.has_boxes:
            camera = self._config.labels_on or "rgb"
            return [(self.reader.whole_pair(rgb, sizes[camera]), camera)]
        matches = self._index.find(rgb, ir)
        for match in matches:
            self._claim(match, rgb)
        found = []
        for match in self._of_stated_camera(matches):
            labels = self.reader.read(match.source)
            found.append((labels, self._camera(labels, match.camera, sizes)))
        return found

    def _is_draft(self, rgb: str, rows: np.ndarray, size: Size) -> bool:
        """By the boxes and not the bytes, since a tool rewrites every file that it exports."""
        if self._config.model_labels is None:
            return False
        file = self._config.model_labels / f"{Path(rgb).stem}.txt"
        if not file.is_file():
            return False
        self.files.add(file.as_posix())
        return _agree(rows, self._rows(read_rows(file.as_posix(), None), size)[0])

    def _has_white_border(self, frame: str) -> bool:
        """One frame is decoded for each folder."""
        folder = folder_of(frame)
        if folder not in self._bordered:
            picture = read_image(frame)
            picture[_DRONE_VEHICLE_BORDER:-_DRONE_VEHICLE_BORDER, _DRONE_VEHICLE_BORDER:-_DRONE_VEHICLE_BORDER] = 255
            self._bordered[folder] = bool(picture.mean() > 253)
        return self._bordered[folder]

    def sample(self, rgb: str, ir: str) -> tuple[Sample, bool]:
        """The pair with its labels, and whether any file gave some."""
        sizes = {"rgb": self._rgb_sizes.size(rgb), "ir": self._ir_sizes.size(ir)}
        found = self._labels(rgb, ir, sizes)
        first, camera = found[0] if found else (Labels("", []), self._config.labels_on or "rgb")
        rows, shapes = self._rows(first, sizes[camera])
        for other, other_camera in found[1:]:
            if not _agree(rows, self._rows(other, sizes[other_camera])[0]):
                raise DataError(
                    f"{first.file} and {other.file} give different labels for {rgb}. Say which to use with "
                    "--labels (`labels:` in data.yaml), or with --labels-on if there is one set for each camera"
                )
        self.relative |= first.relative
        self.boxless_objects += first.boxless
        self.files.update(labels.file for labels, _ in found)
        draft = bool(found) and self._is_draft(rgb, rows, sizes[camera])
        sample = Sample(rgb, ir, sizes["rgb"], sizes["ir"], rows, camera, shapes, draft=draft)
        if sample.rgb_size == sample.ir_size == _DRONE_VEHICLE_SIZE and self._has_white_border(rgb):
            sample = sample.without_border(_DRONE_VEHICLE_BORDER)
            self.empty_boxes += len(rows) - len(sample.labels)
        return sample, bool(found)

    def classes(self) -> dict[str, int]:
        """The dataset's classes in order, with its own numbers for them."""
        coco = self._index.class_names
        return self.naming.ordered([name for file in sorted(coco) if file in self.files for name in coco[file]])


def _looks_relative(boxes: Sequence[Box]) -> bool:
    """Whether boxes that should be in pixels all lie within the first one."""
    values = [value for box in boxes for value in (box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1)]
    return max(values, default=2) <= 1.01 and any(value % 1 for value in values)


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two files hold the same boxes, within a pixel and in any order."""
    close = (np.abs(first[:, None] - second[None]) <= (1.01, 1.01, 1.01, 1.01, 0, 0)).all(2)
    return len(first) == len(second) and bool(close.any(0).all() and close.any(1).all())
