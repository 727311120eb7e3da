"""The CUDA threshold, sort and NMS against their NumPy twin, bit for bit."""

import numpy as np
import pytest

from rgbt_deploy.frames.pair import make_pair
from rgbt_deploy.runtime.nms import suppress
from rgbt_deploy.tasks.selection import Selection
from tests.gpu import bare_pipeline, bare_spec
from tests.scenes import frames, random_predictions

pytestmark = pytest.mark.gpu


def kept_counts(predictions, selections):
    batch, rows, anchors = predictions.shape
    spec = bare_spec(classes=rows - 4, anchors=anchors, batch=batch)
    pairs = [make_pair(spec, *frames(100 + 70 * index, 211)) for index in range(batch)]
    counts = []
    with bare_pipeline(spec, predictions=predictions) as (pipeline, _):
        for selection in selections:
            for (found, _, _), image, pair in zip(pipeline.run(pairs, selection), predictions, pairs, strict=True):
                expected = suppress(image, selection)
                expected[:, :4] = pair.placement.to_camera(expected[:, :4])
                np.testing.assert_array_equal(found, expected, str(selection))
                counts.append(len(found))
    return counts


@pytest.mark.parametrize("anchors", [1, 63, 64, 65, 700])
@pytest.mark.parametrize("levels", [None, 4])
def test_random_scenes_and_options(anchors, levels):
    random = np.random.default_rng(anchors)
    predictions = np.stack([random_predictions(random, anchors, 40, levels=levels) for _ in range(2)])
    selections = [
        Selection(),
        Selection(conf=1.0),
        Selection(conf=0.98, iou=0.0),
        Selection(iou=0.3, agnostic=True),
        Selection(iou=1.0, max_det=7),
        Selection(classes=(0, 1, 33)),
        Selection(classes=()),
        Selection(conf=0.9, iou=0.2, multi_label=True),
    ]
    assert any(kept_counts(predictions, selections))


@pytest.mark.parametrize(("anchors", "levels"), [(4096, None), (4097, 3), (12_000, 1000)])
def test_crowds_take_several_rounds_and_stop_at_the_candidate_limit(anchors, levels):
    predictions = random_predictions(np.random.default_rng(0), anchors, 3, largest=90, levels=levels)[None]
    selections = [Selection(0.0, 0.1, 1000), Selection(0.001, 0.1, 2000, multi_label=True)]
    assert all(20 < count < 1000 + 1000 * index for index, count in enumerate(kept_counts(predictions, selections)))


def test_nan_and_infinity_are_dropped():
    predictions = random_predictions(np.random.default_rng(0), 200, 3)
    predictions[0, :20], predictions[3, 20:40], predictions[4, 40:60], predictions[4:, 60:80] = (
        np.nan,
        np.inf,
        np.nan,
        np.nan,
    )
    assert all(kept_counts(predictions[None], [Selection(), Selection(multi_label=True)]))


def test_a_line_of_boxes_that_each_suppress_the_next_keeps_every_other():
    """The longest that a decision can depend on the ones before it."""
    steps = np.arange(100, dtype=np.float32)
    predictions = np.stack([5 + 0.8 * steps, 0 * steps + 30, 0 * steps + 4, 0 * steps + 4, 1 - steps / 200])
    assert kept_counts(predictions[None], [Selection(iou=0.5), Selection(iou=0.5, max_det=20)]) == [50, 20]
