"""The losses of segmentation, pose and classification. As in loss.py, shapes are fixed and nothing waits."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from rgbt_deploy.evaluation.tasks import sigmas
from rgbt_deploy.nn.heads import Logits, flatten_levels
from rgbt_deploy.nn.tasks import Pose
from rgbt_deploy.spec.model import MASK_STRIDE
from rgbt_deploy.training.targets import MASK_SIDE, SLOTS_AT_ONCE

if TYPE_CHECKING:
    from rgbt_deploy.training.loss import DetectLoss


class ShapeLoss:
    """The detection loss, and more terms that are means over the anchors that it assigned to an object."""

    shape_names: tuple[str, ...]

    def __init__(self, detection: "DetectLoss") -> None:
        self.detection, self.names = detection, (*detection.names, *self.shape_names)

    def start_fresh(self) -> None:
        self.detection.start_fresh()

    def __call__(self, outputs: tuple[Logits, Any], targets: Tensor) -> Tensor:
        terms, slot, quality = self.detection.assigned(outputs[0], targets[..., :6])
        positive = (quality > 0).float()
        return torch.cat([terms, self.sums(outputs[1], targets, slot, positive) / positive.sum().clamp(min=1)])

    def sums(self, outputs: Any, targets: Tensor, slot: Tensor, positive: Tensor) -> Tensor:
        raise NotImplementedError


class SegmentLoss(ShapeLoss):
    """7.5 x the mean BCE of a mask over its object's box."""

    shape_names = ("mask",)

    def sums(self, outputs: tuple[list[Tensor], Tensor], targets: Tensor, slot: Tensor, positive: Tensor) -> Tensor:
        coefficients, prototypes = flatten_levels(outputs[0]).transpose(1, 2), outputs[1].float()
        if targets.shape[1] <= SLOTS_AT_ONCE:
            return self._part(coefficients, prototypes, targets, slot, positive)
        sums = []
        for first in range(0, targets.shape[1], SLOTS_AT_ONCE):
            given = coefficients, prototypes, targets[:, first : first + SLOTS_AT_ONCE], slot - first, positive
            sums.append(checkpoint(self._part, *given, use_reentrant=False, preserve_rng_state=False))
        return torch.stack(sums).sum(0)

    def _part(
        self, coefficients: Tensor, prototypes: Tensor, targets: Tensor, slot: Tensor, positive: Tensor
    ) -> Tensor:
        (count, slots), device = targets.shape[:2], targets.device
        owned = (slot[:, None] == torch.arange(slots, device=device)[:, None]) * positive[:, None]
        used, anchors = owned.topk(min(self.detection.top, owned.shape[2]), 2)
        weights = coefficients.gather(1, anchors.flatten(1)[..., None].expand(-1, -1, coefficients.shape[2]))

        steps, (height, width) = (torch.arange(MASK_SIDE, device=device) + 0.5) / MASK_SIDE, prototypes.shape[2:]
        x1, y1, x2, y2 = targets[..., :4, None, None].unbind(2)
        xs, ys = torch.lerp(x1, x2, steps) / width, torch.lerp(y1, y2, steps[:, None]) / height
        grid = torch.stack(torch.broadcast_tensors(xs, ys), 4).flatten(2, 3) * (2 / MASK_STRIDE) - 1
        sampled = functional.grid_sample(prototypes, grid, padding_mode="border", align_corners=False)
        logits = weights.view(count, slots, used.shape[2], -1) @ sampled.transpose(1, 2)
        wanted = targets[:, :, None, 6:].expand_as(logits)
        bce = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return 7.5 * (bce.mean(3) * used).sum()[None]


class PoseLoss(ShapeLoss):
    """12 x (1 - keypoint similarity, relative to the box's area) + BCE of whether each keypoint is labelled."""

    shape_names = ("keypoint", "visibility")

    def __init__(self, detection: "DetectLoss") -> None:
        super().__init__(detection)
        assert isinstance(detection.head, Pose)
        self.head = detection.head
        self._spread = self.head.bins.new_tensor(8 * sigmas(self.head.keypoints) ** 2)[:, None]

    def sums(self, outputs: list[Tensor], targets: Tensor, slot: Tensor, positive: Tensor) -> Tensor:
        places, visibility = self.head.points(outputs)
        chosen = targets.transpose(1, 2).gather(2, slot[:, None].expand(-1, targets.shape[2], -1))
        truth = chosen[:, 6:].unflatten(1, (-1, 3))
        area = ((chosen[:, 2] - chosen[:, 0]) * (chosen[:, 3] - chosen[:, 1])).clamp(min=1e-3)
        errors = (places - truth[:, :, :2]).square().sum(2) / (self._spread * area[:, None])
        labelled = truth[:, :, 2]
        location = ((1 - torch.exp(-errors)) * labelled).sum(1) / labelled.sum(1).clamp(min=1)
        wanted = labelled[:, :, None].expand_as(visibility)  # empty, if keypoints have no visibility
        bce = functional.binary_cross_entropy_with_logits(visibility, wanted, reduction="none")
        return torch.stack([12 * (location * positive).sum(), (bce.sum(2).mean(1) * positive).sum()])


class ClassifyLoss:
    """Cross-entropy against the class of each picture's one target."""

    names: tuple[str, ...] = ("class",)

    def start_fresh(self) -> None:
        pass

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        counted = 1 - targets[:, 0, 5]
        losses = functional.cross_entropy(outputs.float(), targets[:, 0, 4].long().clamp(min=0), reduction="none")
        return (losses * counted).sum()[None] / counted.sum().clamp(min=1)
