"""The loss for segmentation."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from rgbt_deploy.nn.heads import flatten_levels
from rgbt_deploy.tasks.rows import BOX, LABEL_COLUMNS
from rgbt_deploy.tasks.segment import MASK_SIDE, MASK_STRIDE
from rgbt_deploy.training.losses.detect import SLOTS_AT_ONCE
from rgbt_deploy.training.losses.shapes import ShapeLoss


class SegmentLoss(ShapeLoss):
    """7.5 x the mean BCE of a mask over its object's box."""

    shape_names = ("mask",)

    def sums(self, outputs: tuple[list[Tensor], Tensor], targets: Tensor, slot: Tensor, positive: Tensor) -> Tensor:
        coefficients = flatten_levels(outputs[0]).transpose(1, 2)
        prototypes = outputs[1].float()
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
        count, slots = targets.shape[:2]
        device = targets.device
        owned = (slot[:, None] == torch.arange(slots, device=device)[:, None]) * positive[:, None]
        used, anchors = owned.topk(min(self.detection.top, owned.shape[2]), 2)
        weights = coefficients.gather(1, anchors.flatten(1)[..., None].expand(-1, -1, coefficients.shape[2]))

        steps = (torch.arange(MASK_SIDE, device=device) + 0.5) / MASK_SIDE
        height, width = prototypes.shape[2:]
        x1, y1, x2, y2 = targets[..., BOX, None, None].unbind(2)
        xs = torch.lerp(x1, x2, steps) / width
        ys = torch.lerp(y1, y2, steps[:, None]) / height
        grid = torch.stack(torch.broadcast_tensors(xs, ys), 4).flatten(2, 3) * (2 / MASK_STRIDE) - 1
        sampled = functional.grid_sample(prototypes, grid, padding_mode="border", align_corners=False)
        logits = weights.view(count, slots, used.shape[2], -1) @ sampled.transpose(1, 2)
        wanted = targets[:, :, None, LABEL_COLUMNS:].expand_as(logits)
        bce = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return 7.5 * (bce.mean(3) * used).sum()[None]
