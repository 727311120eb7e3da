import math

import numpy as np
import pytest
import torch

from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.training.losses.detect import DetectLoss, assign

STRIDES = (8, 16)


def ciou(a, b):
    """Equations 6 to 11 of arXiv 1911.08287."""
    (wa, ha), (wb, hb) = a[2:] - a[:2], b[2:] - b[:2]
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    iou = shared / (wa * ha + wb * hb - shared)
    diagonal = math.dist(np.minimum(a[:2], b[:2]), np.maximum(a[2:], b[2:]))
    v = 4 / math.pi**2 * (math.atan(wa / ha) - math.atan(wb / hb)) ** 2
    return iou - (math.dist(a[:2] + a[2:], b[:2] + b[2:]) / 2 / diagonal) ** 2 - v * v / (1 - iou + v)


def loss_by_loops(outputs, targets):
    anchors = []
    for (box, cls), stride in zip(outputs, STRIDES):
        for y, x in np.ndindex(*box.shape[2:]):
            bins = box[0, :, y, x].double().view(4, 16).softmax(1).numpy()
            centre = np.array([x + 0.5, y + 0.5] * 2) * stride
            found = centre + bins @ np.arange(16) * stride * (-1, -1, 1, 1)
            anchors.append((centre, stride, bins, found, cls[0, :, y, x].double().sigmoid().numpy()))
    claims = {}
    for slot, row in enumerate(targets):
        inside = [
            i
            for i, (centre, *_) in enumerate(anchors)
            if (row[:2] < centre[:2]).all() and (centre[:2] < row[2:4]).all()
        ]
        overlaps = {i: max(ciou(row[:4], anchors[i][3]), 0) for i in inside}
        metrics = {i: anchors[i][4][int(row[4])] ** 0.5 * overlaps[i] ** 6 for i in inside}
        for i in sorted(inside, key=metrics.get)[-10:]:
            claims[i] = max(claims.get(i, ()), (overlaps[i], metrics[i], slot))
    terms, total = np.zeros(3), 0
    for i, (centre, stride, bins, found, scores) in enumerate(anchors):
        wanted = np.zeros_like(scores)
        if i in claims:
            _, metric, slot = claims[i]
            best_overlap, best_metric, _ = np.max([claim for claim in claims.values() if claim[2] == slot], 0)
            wanted[int(targets[slot, 4])] = quality = metric / best_metric * best_overlap
            distances = np.abs(targets[slot, :4] - centre) / stride
            weights = (1 - np.abs(distances[:, None] - np.arange(16))).clip(0)
            terms += quality * np.array([1 - ciou(found, targets[slot, :4]), 0, -(weights * np.log(bins)).sum() / 4])
            total += quality
        terms[1] -= (wanted * np.log(scores) + (1 - wanted) * np.log(1 - scores)).sum()
    return terms * (7.5, 0.5, 1.5) / max(total, 1)


def random_outputs(seed):
    torch.manual_seed(seed)
    slope = torch.arange(16.0).repeat(4)[:, None, None] * -0.5
    return [(torch.randn(1, 64, 64 // s, 80 // s) + slope, torch.randn(1, 3, 64 // s, 80 // s) - 2) for s in STRIDES]


@pytest.fixture
def loss():
    return DetectLoss(Detect(8, 8, classes=3, strides=STRIDES))


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_equals_a_plain_reading_of_the_method(loss, seed):
    targets = np.array([[5, 6, 45, 50, 0, 0], [15, 10, 55, 47, 2, 0], [50, 30, 75, 61, 1, 0]], float)
    padded = torch.tensor([[*targets.tolist(), [0, 0, 0, 0, 0, 1]]])
    outputs = random_outputs(seed)
    np.testing.assert_allclose(loss(outputs, padded), loss_by_loops(outputs, targets), rtol=1e-4)


def test_an_ignore_region_gives_no_gradient(loss):
    outputs = random_outputs(0)
    logits = outputs[0][1].requires_grad_()
    loss(outputs, torch.tensor([[[0.0, 0, 40, 64, -1, 1]]])).sum().backward()
    assert (logits.grad[..., :5] == 0).all() and (logits.grad[..., 5:] > 0).all()


def test_an_object_that_lies_between_anchors_still_gets_one():
    centres = torch.tensor([[4.0, 12], [4, 4]])
    boxes = torch.cat([centres - 4, centres + 4])[:, None]
    _, quality, _ = assign(torch.full((1, 1, 2), 0.1), boxes, centres, torch.tensor([[[4.5, 0, 8, 8, 0, 0]]]), 4)
    assert quality[0, 0] > 0 and quality[0, 1] == 0


def test_crowded_pictures_fit_a_small_card():
    """On tensors with no data: batch 16 at 640x640, with 1,024 slots."""
    from torch.utils._python_dispatch import TorchDispatchMode

    largest = 0

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, arguments=(), keywords=None):
            nonlocal largest
            result = function(*arguments, **keywords or {})
            largest = max(largest, getattr(result, "nbytes", 0))
            return result

    with torch.device("meta"), Watching():
        assign(torch.empty(16, 3, 8400), torch.empty(4, 16, 8400), torch.empty(2, 8400), torch.empty(16, 1024, 6), 4)
    assert 10e6 < largest < 70e6


def test_working_on_a_few_slots_at_a_time_changes_nothing(monkeypatch):
    torch.manual_seed(0)
    centres, corners = torch.rand(2, 500) * 64, torch.rand(2, 40, 2) * 40
    boxes = torch.cat([centres[:, None] - torch.rand(2, 2, 500) * 12, centres[:, None] + torch.rand(2, 2, 500) * 12])
    targets = torch.cat([corners, corners + 20, torch.zeros(2, 40, 1), torch.rand(2, 40, 1) < 0.1], 2)
    given = torch.rand(2, 1, 500), boxes, centres, targets, 4
    whole = assign(*given)
    monkeypatch.setattr("rgbt_deploy.training.losses.detect.SLOTS_AT_ONCE", 7)
    assert whole[1].count_nonzero() > 100 and all(map(torch.equal, whole, assign(*given)))
