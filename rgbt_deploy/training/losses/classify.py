"""The loss for classification."""

from torch import Tensor
from torch.nn import functional

from rgbt_deploy.nn.tasks.classify import Classify
from rgbt_deploy.tasks.rows import LABEL_CLASS, LABEL_IGNORED


class ClassifyLoss:
    """Cross-entropy against the class of each picture's one target."""

    names: tuple[str, ...] = ("class",)

    def __init__(self, head: Classify) -> None:
        self.head = head

    def start_fresh(self) -> None:
        """The head is built with the starting values that it needs."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        counted = 1 - targets[:, 0, LABEL_IGNORED]
        losses = functional.cross_entropy(
            outputs.float(), targets[:, 0, LABEL_CLASS].long().clamp(min=0), reduction="none"
        )
        return (losses * counted).sum()[None] / counted.sum().clamp(min=1)
