"""Reading a pair's labels as a task needs them: boxes, boxes with shapes, or one class for the pair."""

from rgbt_deploy.data.config import Config
from rgbt_deploy.data.formats import OF_ONE_FRAME
from rgbt_deploy.data.formats.base import MAX_BOXES, Labels
from rgbt_deploy.data.naming import Naming
from rgbt_deploy.data.splits import split_named
from rgbt_deploy.data.text import read_lines
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.names import suffix
from rgbt_deploy.spec.model import Keypoints
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.base import Task
from rgbt_deploy.tasks.labels import Box, ShapeReader
from rgbt_deploy.tasks.rows import ANY_CLASS


class TaskReader:
    def __init__(self, task: Task, config: Config, naming: Naming) -> None:
        self._task = task
        self._config = config
        self._naming = naming
        self._shapes: ShapeReader | None = None
        if task.shape_reader:
            self._shapes = task.shape_reader(config.keypoints if task.has_keypoints else None)

    @property
    def keypoints(self) -> Keypoints | None:
        """Those of data.yaml, or else of the labels that have been read."""
        return self._shapes.keypoints if self._shapes else None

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
        """`source` is a file of one frame, or a frame's part of a COCO file."""
        if isinstance(source, str) and (self._shapes is None or self._task.turned):
            source = OF_ONE_FRAME[suffix(source)](source, self._config.keypoints)
        if isinstance(source, Labels):
            if self._shapes is None:
                return source
            return source._replace(boxes=[self._with_shape(box, source.file) for box in source.boxes])
        assert self._shapes
        if suffix(source) == ".xml":
            raise DataError(
                f"{source} holds only boxes. To {self._task.name}, pass YOLO text or COCO JSON with --labels"
            )
        if bool(self._config.keypoints) != self._task.has_keypoints:
            wanted = "Add it, like `kpt_shape: [17, 3]`" if self._task.has_keypoints else "Use a dataset of polygons"
            raise DataError(f"{self._config.file}: YOLO text holds keypoints only if there is a kpt_shape. {wanted}")
        lines = read_lines(source)[: MAX_BOXES + 1]
        boxes = [self._shapes.line(line.split(), source, f"line {number}") for number, line in lines]
        return Labels(source, boxes, relative=True)

    def _with_shape(self, box: Box, file: str) -> Box:
        assert self._shapes
        if not self._task.turned and (box.ignored or self._naming.class_id(box, file) in (None, ANY_CLASS)):
            return box
        return box._replace(shape=self._shapes.record(box, file))
