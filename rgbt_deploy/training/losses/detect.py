"""The losses of the anchor-free heads, and the assignment of anchors to objects."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rgbt_deploy.nn.heads import BINS, Detect, Logits, anchor_grid, flatten_levels
from rgbt_deploy.tasks.rows import BOX, LABEL_CLASS, LABEL_COLUMNS, LABEL_IGNORED

SLOTS_AT_ONCE = 64  # that a loss works on, so that its memory does not grow with the most crowded picture
_EPS = 1e-7

# From the anchors' boxes and centres, some targets and a reach: which anchors lie in each target, and their overlaps.
Fit = Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor]]


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """CIoU (arXiv 1911.08287) of boxes whose first axis is x1, y1, x2, y2."""
    size_a = a[2:] - a[:2]
    size_b = b[2:] - b[:2]
    inner = torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])
    outer = size_a + size_b - inner
    shared = inner[0].clamp(min=0) * inner[1].clamp(min=0)
    iou = shared / (size_a[0] * size_a[1] + size_b[0] * size_b[1] - shared + _EPS)
    apart = (a[:2] + a[2:]) / 2 - (b[:2] + b[2:]) / 2
    distance = (apart[0].square() + apart[1].square()) / (outer[0].square() + outer[1].square() + _EPS)
    angle_a, angle_b = (torch.atan2(size[0], size[1] + _EPS) for size in (size_a, size_b))
    aspect = (angle_a - angle_b).square() * (4 / math.pi**2)
    return iou - distance - aspect * (aspect / (aspect - iou + (1 + _EPS))).detach()


def within_upright(centres: Tensor, targets: Tensor, reach: float) -> Tensor:
    """Which anchors lie in each target's upright box, (B, slots, anchors). An object's is widened to `reach`."""
    truth = targets[..., BOX].permute(2, 0, 1)[..., None]
    half = (truth[2:] - truth[:2]) / 2
    offset = (centres[:, None, None] - (truth[:2] + half)).abs()
    inside = offset < torch.where(targets[..., LABEL_IGNORED, None] > 0, half, half.clamp(min=reach))
    return inside[0] & inside[1]


def _upright_fit(boxes: Tensor, centres: Tensor, targets: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    truth = targets[..., BOX].permute(2, 0, 1)[..., None]
    return within_upright(centres, targets, reach), complete_iou(truth, boxes[:, :, None])


def _candidates(scores: Tensor, targets: Tensor, inside: Tensor, overlap: Tensor, top: int) -> tuple[Tensor, ...]:
    """Each target's best anchors, with their metric and overlap, as (B, slots, top); and the anchors in a region."""
    regions = targets[..., LABEL_IGNORED, None] > 0
    overlap = overlap.clamp(min=0) * (inside & ~regions)
    classes = targets[..., LABEL_CLASS, None].long().clamp(min=0)
    metric = scores.gather(1, classes.expand(-1, -1, scores.shape[2])).sqrt() * overlap.square().pow(3)
    best, anchors = metric.topk(min(top, metric.shape[2]), 2)
    return anchors, best, overlap.gather(2, anchors) * best.sign(), (inside & regions).any(1, keepdim=True)


@torch.no_grad()
def assign(
    scores: Tensor,
    boxes: Tensor,
    centres: Tensor,
    targets: Tensor,
    reach: float,
    top: int = 10,
    fit: Fit = _upright_fit,
) -> tuple[Tensor, Tensor, Tensor]:
    """Task-aligned assignment (arXiv 2108.07755). Each anchor's target slot, target score, and whether it counts.

    `scores` is (B, classes, anchors), `boxes` (4, B, anchors) and `centres` (2, anchors), in pixels. An object takes
    candidates up to `reach` from its centre even outside its box, or one that falls between anchors would get none.
    """
    parts = [
        _candidates(scores, part, *fit(boxes, centres, part, reach), top) for part in targets.split(SLOTS_AT_ONCE, 1)
    ]
    anchors, metric, overlap, in_regions = (torch.cat(each, 1) for each in zip(*parts))
    places = anchors.flatten(1)
    per_anchor = torch.zeros_like(scores[:, 0])

    def of_candidates(values: Tensor) -> Tensor:
        return values.gather(1, places).view_as(anchors)

    # An anchor that several objects want goes to the one that it overlaps most, and of those to the first.
    claim = per_anchor.scatter_reduce(1, places, overlap.flatten(1), "amax")
    slots = targets.shape[1]
    own_slot = torch.arange(slots, device=targets.device)[:, None]
    offers = torch.where((overlap > 0) & (overlap == of_candidates(claim)), own_slot, slots)
    slot = torch.full_like(claim, slots, dtype=torch.long).scatter_reduce(1, places, offers.flatten(1), "amin")
    won = of_candidates(slot) == own_slot

    metric = metric * won
    quality = metric / metric.amax(2, keepdim=True).clamp(min=1e-30) * (overlap * won).amax(2, keepdim=True)
    counts = (claim > 0) | ~in_regions.any(1)
    return slot % slots, per_anchor.scatter_reduce(1, places, quality.flatten(1), "amax"), counts


class DetectLoss:
    """7.5 x (1 - CIoU) + 0.5 x BCE + 1.5 x a loss on the distances of a box's sides.

    That is the distribution focal loss (arXiv 2006.04388), or for a direct head L1 in fractions of the picture.
    """

    def __init__(self, head: Detect, top: int = 10) -> None:
        self.head = head
        self.top = top
        self.names: tuple[str, ...] = ("box", "class", "l1" if head.direct else "dfl")

    @torch.no_grad()
    def start_fresh(self) -> None:
        # With flat bins every box starts 15 cells wide, overlaps no small object, and gets no target score.
        for branch in (*self.head.box, *getattr(self.head, "aux_box", ())):
            bias = branch.get_submodule("2").get_parameter("bias")
            if self.head.direct:
                bias.fill_(2)
            else:
                bias.copy_(self.head.bins.repeat(4) * -0.4)

    def __call__(self, outputs: Logits, targets: Tensor) -> Tensor:
        return self.assigned(outputs, targets)[0]

    def _decoded(self, outputs: Logits) -> tuple[Tensor, ...]:
        """Class logits, boxes in cells, what `_side_loss` takes, and the anchors' cells and strides."""
        box_maps, class_maps = zip(*outputs)
        cells, strides = anchor_grid(box_maps, self.head.strides)
        guessed = distances = flatten_levels(box_maps)
        if not self.head.direct:
            guessed = guessed.unflatten(1, (4, BINS)).log_softmax(2)
            distances = (guessed.exp() * self.head.bins[:, None]).sum(2)
        sides = distances.transpose(0, 1)
        cells = cells[:, None]
        return flatten_levels(class_maps), torch.cat([cells - sides[:2], cells + sides[2:]]), guessed, cells, strides

    def _side_loss(self, guessed: Tensor, distances: Tensor, strides: Tensor, finest: Tensor) -> Tensor:
        """For each anchor. `distances` are the true ones, (B, 4, anchors) in cells, and `finest` is the first map."""
        if self.head.direct:
            height, width = (side * self.head.strides[0] for side in finest.shape[2:])
            errors = (guessed - distances).abs() * strides
            return (errors[:, 0::2].mean(1) / width + errors[:, 1::2].mean(1) / height) / 2
        distances = distances.clamp(0, BINS - 1.01)[:, :, None]
        below, above = guessed.gather(2, torch.cat([distances, distances + 1], 2).long()).split(1, 2)
        return -torch.lerp(below, above, distances.frac()).mean((1, 2))

    def _terms(
        self, logits: Tensor, classes: Tensor, overlaps: Tensor, sides: Tensor, quality: Tensor, counts: Tensor
    ) -> Tensor:
        """From what each anchor predicts and was assigned."""
        wanted = torch.zeros_like(logits).scatter_(1, classes[:, None].long().clamp(min=0), quality[:, None])
        bce = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(1)
        terms = 7.5 * (1 - overlaps) * quality, 0.5 * bce * counts, 1.5 * sides * quality
        return torch.stack([term.sum() for term in terms]) / quality.sum().clamp(min=1)

    def assigned(
        self, outputs: Logits, targets: Tensor, chooser: Logits | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The terms, and each anchor's target slot and target score. `chooser` is assigned from, if not `outputs`."""
        logits, boxes, guessed, cells, strides = self._decoded(outputs)
        choosing_logits, choosing_boxes, *_ = self._decoded(chooser) if chooser else (logits, boxes)
        reach = min(self.head.strides) / 2
        slot, quality, counts = assign(
            choosing_logits.detach().sigmoid(),
            choosing_boxes * strides,
            cells[:, 0] * strides,
            targets,
            reach,
            self.top,
        )

        chosen = targets.gather(1, slot[..., None].expand(-1, -1, LABEL_COLUMNS)).permute(2, 0, 1)
        truth = chosen[BOX] / strides
        distances = torch.cat([cells - truth[:2], truth[2:] - cells]).transpose(0, 1)
        sides = self._side_loss(guessed, distances, strides, outputs[0][0])

        terms = self._terms(logits, chosen[LABEL_CLASS], complete_iou(boxes, truth), sides, quality, counts)
        return terms, slot, quality


class OneToOneLoss(DetectLoss):
    """YOLOv10: one anchor per object in the main branches, and ten in the auxiliary ones."""

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        return DetectLoss(self.head, top=1)(outputs[0], targets) + super().__call__(outputs[1], targets)


class PGILoss(DetectLoss):
    """Adds a quarter of the auxiliary head's loss, on 13 anchors per object that the main head chooses."""

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        auxiliary = DetectLoss(self.head, top=13).assigned(outputs[1], targets, chooser=outputs[0])[0]
        return super().__call__(outputs[0], targets) + 0.25 * auxiliary
