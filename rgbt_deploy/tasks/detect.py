"""Detection: a box, a class and a score for each object."""

from rgbt_deploy.tasks.base import Task


class DetectTask(Task):
    name = "detect"
    suffix = ""
    allows_int8 = True
