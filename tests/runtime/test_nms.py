import numpy as np
import pytest

from rgbt_deploy.runtime.nms import suppress
from rgbt_deploy.tasks.selection import Selection
from tests.scenes import iou_matrix, random_predictions


def textbook(predictions, selection):
    """One box at a time, in float64."""
    rows = [
        (x - w / 2, y - h / 2, x + w / 2, y + h / 2, score, class_id)
        for x, y, w, h, *scores in predictions.T.astype(float)
        for class_id, score in enumerate(scores)
        if score > selection.conf and (selection.multi_label or class_id == np.argmax(scores))
        if selection.classes is None or class_id in selection.classes
    ]
    kept = np.empty((0, 6))
    for row in np.array(sorted(rows, key=lambda row: -row[4])).reshape(-1, 6):
        rivals = kept if selection.agnostic else kept[kept[:, 5] == row[5]]
        if not (iou_matrix(rivals, row[None]) > selection.iou).any():
            kept = np.vstack([kept, row])
    return kept[: selection.max_det]


@pytest.mark.parametrize("seed", range(30))
def test_it_equals_the_textbook_algorithm_ties_included(seed):
    random = np.random.default_rng(seed)
    predictions = random_predictions(random, random.integers(1, 700), 3, levels=[None, 8][seed % 2])
    classes = [None, (0, 2)][seed % 5 == 0]
    selection = Selection(
        random.uniform(0, 0.9), random.uniform(0, 0.9), random.integers(1, 400), classes, seed % 3 == 0, seed % 4 == 0
    )
    np.testing.assert_allclose(suppress(predictions, selection), textbook(predictions, selection), atol=1e-4)


def test_one_object_is_two_classes_unless_nms_is_agnostic():
    predictions = np.array([[50, 50, 20, 20, 0.9, 0], [51, 50, 20, 20, 0, 0.8]], np.float32).T
    assert [len(suppress(predictions, Selection(agnostic=flag))) for flag in (False, True)] == [2, 1]
