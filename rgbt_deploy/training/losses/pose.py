"""The loss for pose."""

import torch
from torch import Tensor
from torch.nn import functional

from rgbt_deploy.nn.tasks.pose import Pose
from rgbt_deploy.tasks.pose import sigmas
from rgbt_deploy.tasks.rows import LABEL_COLUMNS
from rgbt_deploy.training.losses.shapes import ShapeLoss


class PoseLoss(ShapeLoss):
    """12 x (1 - keypoint similarity, relative to the box's area) + BCE of whether each keypoint is labelled."""

    shape_names = ("keypoint", "visibility")

    def __init__(self, head: Pose) -> None:
        super().__init__(head)
        self.head = head
        self._spread = next(head.parameters()).new_tensor(8 * sigmas(self.head.keypoints) ** 2)[:, None]

    def sums(self, outputs: list[Tensor], targets: Tensor, slot: Tensor, positive: Tensor) -> Tensor:
        places, visibility = self.head.points(outputs)
        chosen = targets.transpose(1, 2).gather(2, slot[:, None].expand(-1, targets.shape[2], -1))
        truth = chosen[:, LABEL_COLUMNS:].unflatten(1, (-1, 3))
        area = ((chosen[:, 2] - chosen[:, 0]) * (chosen[:, 3] - chosen[:, 1])).clamp(min=1e-3)
        errors = (places - truth[:, :, :2]).square().sum(2) / (self._spread * area[:, None])
        labelled = truth[:, :, 2]
        location = ((1 - torch.exp(-errors)) * labelled).sum(1) / labelled.sum(1).clamp(min=1)
        wanted = labelled[:, :, None].expand_as(visibility)  # empty, if keypoints have no visibility
        bce = functional.binary_cross_entropy_with_logits(visibility, wanted, reduction="none")
        return torch.stack([12 * (location * positive).sum(), (bce.sum(2).mean(1) * positive).sum()])
