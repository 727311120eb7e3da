import itertools

import numpy as np
import pytest
import torch

from rgbt_deploy.nn.query_head import Guess, QueryHead
from rgbt_deploy.training.losses.queries import QueryLoss, make_hints, match, overlaps

UNUSED = [0, 0, 0, 0, 0, 1]


@pytest.fixture
def head():
    torch.manual_seed(0)
    return QueryHead(8, 8, classes=3, strides=[8, 16], width=32, repeats=2)


@pytest.fixture
def maps(head):
    return [torch.randn(2, 8, 8, 8), torch.randn(2, 8, 4, 4)]


def test_overlaps_of_boxes_worked_by_hand():
    a, b = torch.tensor([[1.0, 1, 2, 2], [1, 1, 2, 2]]), torch.tensor([[2.0, 2, 2, 2], [5, 1, 2, 2]])
    np.testing.assert_allclose(torch.stack(overlaps(a, b)), [[1 / 7, 0], [1 / 7 - 2 / 9, -1 / 3]], atol=1e-6)


def test_matching_finds_the_shuffled_objects_and_prefers_the_right_class():
    boxes, classes = torch.rand(1, 4, 4) * 0.5 + 0.1, torch.tensor([[0, 1, 2, 0]])
    logits = torch.full((1, 5, 3), -3.0)
    logits[0, 4, 1] = 3  # the last query repeats the third's box, and knows its class
    pictures, queries, objects = match(Guess(boxes[:, [2, 0, 1, 3, 1]], logits), boxes, classes, [3])
    assert dict(zip(queries.tolist(), objects.tolist())) == {0: 2, 1: 0, 4: 1} and not pictures.any()


def test_hints_are_near_then_far_and_hidden_from_the_real_queries(head, maps):
    boxes, classes = torch.tensor([0.5, 0.5, 0.2, 0.2]).expand(2, 3, 4), torch.ones(2, 3, dtype=torch.long)
    hints = make_hints(head, boxes, classes, groups=30, queries=80)
    edges = torch.cat([hints.boxes[..., :2] - hints.boxes[..., 2:] / 2 - 0.4], -1).abs().view(2, 30, 2, 3, 2)
    assert edges[:, :, 0].max() <= 0.1 + 1e-6 and edges[:, :, 1].median() > 0.1
    assert 0.1 < (hints.classes != 1).float().mean() < 0.25
    for first, second in itertools.product(range(0, 180, 7), repeat=2):
        assert hints.mask[first, second] == (first // 6 == second // 6)
    projected = head(*maps)
    torch.testing.assert_close(head.guesses(projected, hints)[-1].logits[:, 180:], head.guesses(projected)[-1].logits)


def test_ignore_regions_and_empty_pictures(head, maps):
    loss, projected = QueryLoss(head), head(*maps)
    empty, ignored = (loss(projected, torch.tensor([[row]] * 2).float()) for row in (UNUSED, [-1, -1, 99, 99, -1, 1]))
    assert empty[1] > 0 and not empty[[0, 2]].any() and not ignored.any()
    empty.sum().backward()
    assert all(parameter.grad is not None for parameter in head.parameters()), "DDP needs a gradient for each"


def test_the_head_learns_to_give_each_object_once(head, maps):
    targets = torch.tensor(
        [[UNUSED, [8, 8, 30, 24, 2, 0], [36, 30, 56, 60, 0, 0]], [[20, 12, 44, 40, 1, 0], UNUSED, UNUSED]]
    )
    loss, optimizer = QueryLoss(head), torch.optim.AdamW(head.parameters(), 3e-3)
    for step in range(120):
        optimizer.param_groups[0]["lr"] = 4e-3 * (1 - step / 120)
        optimizer.zero_grad()
        loss(head(*maps), targets.float()).sum().backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimizer.step()
    with torch.no_grad():
        predictions = head.eval()(*maps)
    for found, wanted in zip(predictions, targets):
        scores, classes = found[4:].max(0)
        kept = found[:4, scores > 0.5].T
        rows = torch.cat(
            [kept[:, :2] - kept[:, 2:] / 2, kept[:, :2] + kept[:, 2:] / 2, classes[scores > 0.5, None] * 10], 1
        )
        expected = wanted[wanted[:, 5] == 0, :5] * torch.tensor([1, 1, 1, 1, 10])
        np.testing.assert_allclose(sorted(rows.tolist()), sorted(expected.tolist()), atol=3)
