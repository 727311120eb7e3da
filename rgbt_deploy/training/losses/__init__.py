"""The losses. Their shapes depend only on their inputs' shapes, and they never wait for the device."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, Protocol

from torch import Tensor, nn

from rgbt_deploy.nn.families.yolov10 import OneToOne
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.pgi import PGIDetect
from rgbt_deploy.nn.query_head import QueryHead
from rgbt_deploy.tasks import task_named
from rgbt_deploy.training.losses.detect import DetectLoss, OneToOneLoss, PGILoss
from rgbt_deploy.training.losses.queries import QueryLoss


class Loss(Protocol):
    """One may also have `capturable = False`, if it does wait, and `pace`, a factor for the default learning rate."""

    names: tuple[str, ...]

    def start_fresh(self) -> None:
        """Set the biases of a head that starts from random weights."""

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        """The weighted terms. `targets` is (B, slots, columns): see tasks/rows.py. A spare slot is an empty region."""


_BY_HEAD: dict[type[nn.Module], Callable[[Any], Loss]] = {
    Detect: DetectLoss,
    OneToOne: OneToOneLoss,
    PGIDetect: PGILoss,
    QueryHead: QueryLoss,
}


def loss_for(head: nn.Module, task: str = "detect") -> Loss:
    """The task's own loss, or else the one for that kind of head."""
    if own := task_named(task).loss:
        return resolve_name(own)(head)
    return _BY_HEAD[type(head)](head)
