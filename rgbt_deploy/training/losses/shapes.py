"""What the losses share that teach more of an object than its box."""

from typing import Any

import torch
from torch import Tensor

from rgbt_deploy.nn.heads import Detect, Logits
from rgbt_deploy.tasks.rows import LABEL_COLUMNS
from rgbt_deploy.training.losses.detect import DetectLoss


class ShapeLoss:
    """The detection loss, and more terms that are means over the anchors that it assigned to an object."""

    shape_names: tuple[str, ...]

    def __init__(self, head: Detect) -> None:
        self.detection = DetectLoss(head)
        self.names = (*self.detection.names, *self.shape_names)

    def start_fresh(self) -> None:
        self.detection.start_fresh()

    def __call__(self, outputs: tuple[Logits, Any], targets: Tensor) -> Tensor:
        terms, slot, quality = self.detection.assigned(outputs[0], targets[..., :LABEL_COLUMNS])
        positive = (quality > 0).float()
        return torch.cat([terms, self.sums(outputs[1], targets, slot, positive) / positive.sum().clamp(min=1)])

    def sums(self, outputs: Any, targets: Tensor, slot: Tensor, positive: Tensor) -> Tensor:
        raise NotImplementedError
