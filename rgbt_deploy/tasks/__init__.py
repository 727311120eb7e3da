"""What a model can be for. A task is one file here, its head in nn/tasks/ and its loss in training/losses/."""

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks.base import Task
from rgbt_deploy.tasks.classify import ClassifyTask
from rgbt_deploy.tasks.detect import DetectTask
from rgbt_deploy.tasks.oriented import OrientedTask
from rgbt_deploy.tasks.pose import PoseTask
from rgbt_deploy.tasks.segment import SegmentTask

TASKS: dict[str, Task] = {
    task.name: task for task in (DetectTask(), SegmentTask(), PoseTask(), OrientedTask(), ClassifyTask())
}


def task_named(name: str) -> Task:
    if not (isinstance(name, str) and name in TASKS):
        raise InputError(f"task is {name!r}. Choose from: {', '.join(TASKS)}.")
    return TASKS[name]


def task_of(spec: ModelSpec) -> Task:
    """Raises InputError unless the spec's outputs are those of its task."""
    task = task_named(spec.task)
    classes = len(spec.class_names)
    if bool(spec.keypoints) != task.has_keypoints or spec.outputs != task.outputs(classes, spec.keypoints):
        raise InputError(f"A model with {classes} classes cannot have the outputs {spec.outputs}.")
    return task


def output_shapes(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """Of an export, without the batch axis."""
    return task_named(spec.task).output_shapes(spec)


def split_task(name: str) -> tuple[str, Task]:
    """A model's name without the task's suffix, and the task: "yolo11n-mid" and pose for "yolo11n-mid-pose"."""
    name = str(name)
    fitting = [task for task in TASKS.values() if name.lower().endswith(task.suffix)]
    task = max(fitting, key=lambda task: len(task.suffix))
    return name[: len(name) - len(task.suffix)], task
