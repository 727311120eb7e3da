"""The export check on a head whose columns come in any order."""

import numpy as np
import pytest

from rgbt_deploy.runtime.reference import UNORDERED, Reference


@pytest.fixture
def queries():
    random = np.random.default_rng(0)
    return np.vstack([random.uniform(10, 600, (4, 300)), random.uniform(0.01, 0.9, (3, 300))]).astype(np.float32)


@pytest.fixture(params=[(300, 900), (64, 200)], ids=["whole", "sampled"])
def reference(queries, request):
    return Reference.of(queries, 0, UNORDERED).with_noise(queries).sample(*request.param)


def test_columns_may_swap_and_a_few_may_be_other_tokens(queries, reference):
    found = queries[:, np.random.default_rng(1).permutation(300)]
    found[:4, :3] += 40
    assert reference.mismatch(found, "float32") is None
    assert Reference.of(queries, 0).mismatch(found, "float32"), "but not in a head with fixed anchors"


def test_wrong_boxes_and_scores_are_still_caught(queries, reference):
    moved, wrong_class, exchanged = queries.copy(), queries.copy(), queries.copy()
    moved[0, ::6] += 3
    wrong_class[5] *= 0.9
    exchanged[4:] = np.roll(queries[4:], 1, 1)
    assert "boxes" in reference.mismatch(moved, "float32")
    assert "scores" in reference.mismatch(wrong_class, "float32")
    assert "scores" in reference.mismatch(exchanged, "float32"), "scores belong to their own boxes"
