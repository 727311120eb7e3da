"""The loss for oriented boxes. A box's first axis is centre x, centre y, width, height and angle."""

import math
from typing import Any

import torch
from torch import Tensor

from rgbt_deploy.nn.tasks.oriented import Oriented, turned_boxes
from rgbt_deploy.tasks.rows import LABEL_CLASS, LABEL_COLUMNS, LABEL_IGNORED
from rgbt_deploy.training.losses.detect import DetectLoss, assign, within_upright

_THINNEST = 0.05  # of a side, so that a spare slot's box has a finite loss


def _spread(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A box as a Gaussian: its variances in x and y, their covariance, and the root of their determinant."""
    along, across = boxes[2:4].abs().clamp(min=_THINNEST).square() / 12
    cos = boxes[4].cos()
    sin = boxes[4].sin()
    xx = along * cos.square() + across * sin.square()
    return xx, along + across - xx, (along - across) * cos * sin, (along * across).sqrt()


def probable_iou(a: Tensor, b: Tensor) -> Tensor:
    """ProbIoU (arXiv 2106.06072), from the Bhattacharyya distance of the boxes' Gaussians."""
    *first, root_a = _spread(a)
    *second, root_b = _spread(b)
    xx, yy, xy = ((one + other) / 2 for one, other in zip(first, second))
    determinant = torch.maximum(xx * yy - xy.square(), root_a * root_b)  # which it is below only by rounding
    x, y = a[:2] - b[:2]
    apart = (yy * x.square() + xx * y.square() - 2 * xy * x * y) / (8 * determinant)
    distance = apart.clamp(min=0) + (determinant / (root_a * root_b)).log() / 2
    return 1 - (1 - torch.exp(-distance) + 1e-7).sqrt()


def _in_own_axes(points: Tensor, boxes: Tensor) -> Tensor:
    x, y = points - boxes[:2]
    cos = boxes[4].cos()
    sin = boxes[4].sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin])


def _turned_fit(boxes: Tensor, centres: Tensor, targets: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    truth = targets[..., LABEL_COLUMNS:].permute(2, 0, 1)[..., None]
    inside = _in_own_axes(centres[:, None, None], truth).abs() < (truth[2:4] / 2).clamp(min=reach)
    regions = targets[..., LABEL_IGNORED, None] > 0
    inside = torch.where(regions, within_upright(centres, targets, reach), inside[0] & inside[1])
    return inside, probable_iou(truth, boxes[:, :, None])


def _nearest_form(truth: Tensor, angles: Tensor) -> Tensor:
    """A quarter turn with the sides swapped gives the same box. This is the form nearest to the predicted angles."""
    quarters = torch.round((angles - truth[4]) / (math.pi / 2))
    sides = torch.where(quarters % 2 == 1, truth[2:4].flip(0), truth[2:4])
    return torch.cat([truth[:2], sides, (truth[4] + quarters * (math.pi / 2))[None]])


class OrientedLoss(DetectLoss):
    """The detection loss with ProbIoU, which cannot see a square's angle. So it adds sin^2 of twice that error."""

    head: Oriented

    def __init__(self, head: Oriented) -> None:
        super().__init__(head)
        self.names = (*self.names, "angle")

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        levels, extras = outputs
        logits, upright, guessed, cells, strides = self._decoded(levels)
        distances = torch.cat([cells - upright[:2], upright[2:] - cells]).transpose(0, 1)
        angles = self.head.angles(extras)
        boxes = torch.cat([turned_boxes(distances, angles, cells[:, 0]) * strides, angles], 1).transpose(0, 1)
        reach = min(self.head.strides) / 2
        centres = cells[:, 0] * strides
        slot, quality, counts = assign(logits.detach().sigmoid(), boxes, centres, targets, reach, self.top, _turned_fit)

        chosen = targets.gather(1, slot[..., None].expand(-1, -1, targets.shape[2])).permute(2, 0, 1)
        truth = _nearest_form(chosen[LABEL_COLUMNS:], boxes[4].detach())
        offsets = _in_own_axes(centres[:, None], truth)
        true_distances = torch.cat([truth[2:4] / 2 + offsets, truth[2:4] / 2 - offsets]) / strides
        sides = self._side_loss(guessed, true_distances.transpose(0, 1), strides, levels[0][0])
        terms = self._terms(logits, chosen[LABEL_CLASS], probable_iou(boxes, truth), sides, quality, counts)

        width, height = truth[2:4].clamp(min=_THINNEST)
        squareness = torch.exp(-(width / height).log().square() / 9)
        angle = (squareness * (2 * (boxes[4] - truth[4])).sin().square() * quality).sum() / quality.sum().clamp(min=1)
        return torch.cat([terms, angle[None]])
