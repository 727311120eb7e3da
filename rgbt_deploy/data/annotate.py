"""From the label files that fit a pair to one checked array of boxes."""

from collections.abc import Sequence

import numpy as np

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.data.config import Config
from rgbt_deploy.data.headers import frame_size
from rgbt_deploy.data.labels import MAX_BOXES, Box, Labels, read_labels
from rgbt_deploy.data.matching import LabelIndex, Source
from rgbt_deploy.data.samples import ANY_CLASS, SAY_WHICH_CAMERA, Sample, Shape
from rgbt_deploy.data.task_labels import TaskReader
from rgbt_deploy.data.text import read_lines
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.geometry import Size
from rgbt_deploy.spec import MAX_CLASSES

REASONABLE_HEIGHT, REASONABLE_MARGIN = 55, 5  # pixels, of KAIST's "reasonable" subset


class Annotator:
    """Reads pair after pair. Without `names` in the config, `class_names` grows as classes are met."""

    def __init__(self, config: Config, index: LabelIndex, reasonable: bool, task: str = "detect") -> None:
        self.reader = TaskReader(task, config)
        self._config, self._index, self._reasonable = config, index, reasonable
        self._id_names = config.names or [line for file in index.id_names[:1] for _, line in read_lines(file)]
        self.class_names = list(config.names or ())
        self._ids: dict[str | int | None, int | None] = {None: ANY_CLASS}
        for name in (*config.ignore, *config.skip):
            self._ids[name] = ANY_CLASS if name in config.ignore else None
        self._owners: dict[int | str, str] = {}
        self.files: set[str] = set()  # the COCO files that were used
        self.relative = False  # whether YOLO text was met
        self.empty_boxes = 0

    def _class_id(self, box: Box, file: str) -> int | None:
        name = box.name
        if isinstance(name, int) and self._id_names and name >= len(self._id_names):
            raise DataError(f"{file}, {box.where}: the class is {name}, but there are {len(self._id_names)} names")
        name = self._id_names[name] if isinstance(name, int) and self._id_names else str(name)
        if name in self._ids:
            return self._ids[name]
        if not self._config.names:
            if len(self.class_names) == MAX_CLASSES:
                raise DataError(f"{file}, {box.where}: {name!r} is one class more than the limit of {MAX_CLASSES}")
            self.class_names.append(name)
            self._ids[name] = len(self.class_names) - 1
            return self._ids[name]
        if (found := match_classes([name], self.class_names)[0]) is None:
            raise DataError(
                f"{file}, {box.where}: the class {name!r} is not in the names of {self._config.file}. Add it to "
                "`names`, to `ignore` (counted neither way) or to `skip` (background)"
            )
        return found

    def _camera(self, labels: Labels, sizes: dict[str, Size]) -> str:
        stated = self._config.labels_on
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
        height, width = size
        across, down = (width, height) if labels.relative else (1, 1)
        rows, shapes = [], []
        for box in labels.boxes:
            x1, y1, x2, y2 = box.x1 * across, box.y1 * down, box.x2 * across, box.y2 * down
            if not (x1 <= x2 and y1 <= y2 and x1 <= width and y1 <= height and x2 >= 0 and y2 >= 0):
                raise DataError(
                    f"{labels.file}, {box.where}: the box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) is inside out, "
                    f"or outside the frame of {height}x{width} (HxW)"
                )
            if box.name not in self._ids:
                self._ids[box.name] = self._class_id(box, labels.file)
            class_id = self._ids[box.name]
            ignored = box.ignored or class_id == ANY_CLASS
            if self._reasonable:
                margin = min(x1, y1, width - x2, height - y2)
                ignored = ignored or box.hidden or y2 - y1 < REASONABLE_HEIGHT or margin < REASONABLE_MARGIN
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            if x1 == x2 or y1 == y2:
                self.empty_boxes += 1
            elif class_id is not None:
                rows.append((x1, y1, x2, y2, class_id, ignored))
                shapes.append(box.shape and box.shape.at(box.shape.points[:, :2] * (across, down)))
        return np.array(rows, np.float32).reshape(-1, 6), tuple(shapes if self.reader.task != "detect" else ())

    def _read(self, source: Source) -> Labels:
        if self.reader.task in ("segment", "pose"):
            return self.reader.read(source)
        return read_labels(source) if isinstance(source, str) else source

    def _of_stated_camera(self, found: list[Labels]) -> list[Labels]:
        """Where each camera has its own labels, those of the one that the user named."""
        if len(found) < 2 or not self._config.labels_on:
            return found
        counts = [self._config.words.sensors(labels.file).count(self._config.labels_on) for labels in found]
        return [labels for labels, count in zip(found, counts) if count == max(counts)]

    def sample(self, rgb: str, ir: str) -> tuple[Sample, bool]:
        """The pair with its labels, and whether any file gave some."""
        sizes, sources = {"rgb": frame_size(rgb), "ir": frame_size(ir)}, self._index.find(rgb)
        found = []
        if self.reader.task == "classify":
            found, sources = [self.reader.whole_pair(rgb, sizes[self._config.labels_on or "rgb"])], []
        for source in sources:
            found.append(labels := self._read(source))
            if (owner := self._owners.setdefault(source if isinstance(source, str) else id(source), rgb)) != rgb:
                raise DataError(f"{labels.file} fits both {owner} and {rgb}. Give the labels the frames' folders")
        labelled, found = bool(found), self._of_stated_camera(found) or [Labels("", [])]
        camera = self._camera(found[0], sizes)
        rows, shapes = self._rows(found[0], sizes[camera])
        for other in found[1:]:
            if not _agree(rows, self._rows(other, sizes[self._camera(other, sizes)])[0]):
                raise DataError(
                    f"{found[0].file} and {other.file} give different labels for {rgb}. Say which to use with "
                    "--labels (`labels:` in data.yaml), or with --labels-on if there is one set for each camera"
                )
        self.relative |= found[0].relative
        if found[0].file in self._index.class_names:
            self.files.add(found[0].file)
        return Sample(rgb, ir, sizes["rgb"], sizes["ir"], rows, camera, shapes), labelled

    def ordered_names(self) -> list[str]:
        """In the order that the dataset gives, else by id or alphabetically, whichever file was read first."""
        met = self.class_names
        given: Sequence[str] = self._config.names or (self._id_names if self.relative else [])
        if self.relative and not given and all(map(str.isdecimal, met)):
            given = list(map(str, range(max(map(int, met), default=0) + 1)))
        listed = [name for file in sorted(self.files) if not given for name in self._index.class_names[file]]
        names = dict.fromkeys([*given, *listed, *sorted(met)])
        return [name for name in names if name not in self._config.ignore + self._config.skip]


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two files hold the same boxes, within a pixel and in any order."""
    close = (np.abs(first[:, None] - second[None]) <= (1.01, 1.01, 1.01, 1.01, 0, 0)).all(2)
    return len(first) == len(second) and bool(close.any(0).all() and close.any(1).all())
