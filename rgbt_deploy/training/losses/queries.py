"""RT-DETR's loss (arXiv 2304.08069): each object is matched to one query, and noisy copies of it are to be restored.

The matching runs on the host, so a step waits for the device and cannot be a CUDA graph.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rgbt_deploy.machine import require
from rgbt_deploy.nn.query_head import Guess, Hints, QueryHead
from rgbt_deploy.tasks.rows import BOX, LABEL_CLASS, LABEL_IGNORED

HINTED_OBJECTS = 100  # in a picture, counting each group's copies
_WRONG_CLASSES = 0.25
_EPS = 1e-7

Match = tuple[Tensor, Tensor, Tensor]  # the picture, query and object of each pair


def _corners(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def _centred(corners: Tensor) -> Tensor:
    return torch.cat([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1)


def overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU (arXiv 1902.09630) of boxes whose last axis is centre and size."""
    first = _corners(a)
    second = _corners(b)
    inner = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = inner.clamp(min=0).prod(-1)
    hull = (a[..., 2:] + b[..., 2:] - inner).prod(-1) + _EPS
    union = a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared + _EPS
    return shared / union, shared / union - (hull - union) / hull


@torch.no_grad()
def match(guess: Guess, boxes: Tensor, classes: Tensor, counts: list[int]) -> Match:
    """The cheapest one-to-one pairing of queries with each picture's first `counts` objects."""
    solve = require("scipy.optimize", "Training RT-DETR", "train").linear_sum_assignment
    logits = guess.logits.gather(2, classes[:, None].expand(-1, guess.logits.shape[1], -1))
    score = logits.sigmoid()
    ours = guess.boxes[:, :, None]
    theirs = boxes[:, None]
    focal = 0.25 * (1 - score) ** 2 * functional.softplus(-logits) - 0.75 * score**2 * functional.softplus(logits)
    costs = 2 * focal + 5 * (ours - theirs).abs().sum(3) + 2 * (1 - overlaps(ours, theirs)[1])
    pairs = [
        (picture, *pair)
        for picture, (cost, count) in enumerate(zip(costs.nan_to_num(0, 0, 0).cpu().numpy(), counts))
        for pair in zip(*solve(cost[:, :count]))
    ]
    pictures, queries, objects = torch.tensor(pairs, dtype=torch.long, device=boxes.device).reshape(-1, 3).T
    return pictures, queries, objects


def make_hints(head: QueryHead, boxes: Tensor, classes: Tensor, groups: int, queries: int) -> Hints:
    """Each group has a near copy of every object, to be restored, and then a far one, to be rejected."""
    objects = boxes.shape[1]
    classes = classes.repeat(1, 2 * groups)
    boxes = boxes.repeat(1, 2 * groups, 1)
    redrawn = torch.rand(classes.shape, device=boxes.device) < _WRONG_CLASSES
    place = torch.arange(classes.shape[1] + queries, device=boxes.device)
    far = (place[:-queries, None] // objects) % 2
    moves = (torch.rand_like(boxes) + far) * (torch.randint_like(boxes, 2) * 2 - 1) * boxes[..., 2:].repeat(1, 1, 2) / 2
    group = (place // (2 * objects)).clamp(max=groups)  # the real queries are the last
    return Hints(
        torch.where(redrawn, torch.randint_like(classes, head.classes), classes),
        _centred((_corners(boxes) + moves).clamp(0, 1)).clamp(min=0),
        (group[:, None] == group) | (group == groups),
    )


def _terms(guess: Guess, boxes: Tensor, classes: Tensor, pairs: Match, counted: Tensor) -> Tensor:
    """2 x (1 - GIoU), varifocal BCE (arXiv 2008.13367) and 5 x L1. Unmatched queries add only where `counted`."""
    pictures, queries, objects = pairs
    ours = guess.boxes[pictures, queries]
    theirs = boxes[pictures, objects]
    iou, generalised = overlaps(ours, theirs)
    wanted = torch.zeros_like(guess.logits)
    weights = 0.75 * guess.logits.detach().sigmoid() ** 2 * counted[..., None]
    at = pictures, queries, classes[pictures, objects]
    wanted[at] = weights[at] = iou.detach()
    bce = functional.binary_cross_entropy_with_logits(guess.logits, wanted, weights, reduction="sum")
    return torch.stack([2 * (1 - generalised).sum(), bce, 5 * (ours - theirs).abs().sum()])


class QueryLoss:
    names: tuple[str, ...] = ("giou", "class", "l1")
    capturable = False
    pace = 0.1  # transformers diverge at the rates that suit the convolutional heads

    def __init__(self, head: QueryHead) -> None:
        self.head = head

    def start_fresh(self) -> None:
        """The head is built with the starting values that it needs."""

    def __call__(self, outputs: list[Tensor], targets: Tensor) -> Tensor:
        maps = [x.float() for x in outputs]  # float32: sampling places need more than bfloat16's 8 bits
        corners = targets[..., BOX] / self.head.extent(maps).repeat(2)
        regions = targets[..., LABEL_IGNORED] > 0
        counts = (~regions).sum(1).tolist()
        objects = max(*counts, 1)
        total = max(sum(counts), 1)
        first = regions.byte().argsort(dim=1, stable=True)[:, :objects]  # objects before regions and unused slots
        present = ~regions.gather(1, first)
        boxes = _centred(corners.gather(1, first[..., None].expand(-1, -1, 4))) * present[..., None]
        classes = targets[..., LABEL_CLASS].long().gather(1, first) * present

        groups = max(HINTED_OBJECTS // objects, 1)
        queries = min(self.head.num_queries, sum(x.shape[2] * x.shape[3] for x in maps))
        guesses = self.head.guesses(maps, make_hints(self.head, boxes, classes, groups, queries))
        pictures, group, chosen = present[:, None].expand(-1, groups, -1).nonzero().T
        restored = (pictures, 2 * objects * group + chosen, chosen)
        real_hints = present.repeat(1, 2 * groups)

        terms = []
        for guess in guesses:
            real = Guess(*(x[:, -queries:] for x in guess))
            centres = real.boxes[:, :, None, :2]
            inside = ((centres > corners[:, None, :, :2]) & (centres < corners[:, None, :, 2:])).all(3)
            counted = ~(inside & regions[:, None]).any(2)
            terms.append(_terms(real, boxes, classes, match(real, boxes, classes, counts), counted))
            if guess is not guesses[0]:
                hinted = Guess(*(x[:, :-queries] for x in guess))
                terms.append(_terms(hinted, boxes, classes, restored, real_hints) / groups)
        return torch.stack(terms).sum(0) / total
