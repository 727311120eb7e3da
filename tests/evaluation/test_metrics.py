import numpy as np
import pytest

from rgbt_deploy.evaluation.metrics import Tally


def random_frames(seed):
    rng, frames = np.random.default_rng(seed), []
    for _ in range(12):
        count = rng.integers(0, 9)
        corners = rng.integers(0, 40, (count, 2))
        truth = np.c_[
            corners, corners + rng.integers(8, 40, (count, 2)), rng.integers(0, 3, count), rng.random(count) < 0.2
        ]
        near = truth[rng.integers(count, size=rng.choice([0, 10, 400]))] if count else truth
        boxes = near[:, :4] + rng.integers(-3, 4, (len(near), 4))  # whole numbers, so that overlaps and scores tie
        classes = np.where(rng.random(len(near)) < 0.1, 3, near[:, 4])
        frames.append((np.c_[boxes, rng.integers(1, 64, len(near)) / 64, classes].astype("f"), truth.astype("f")))
    return frames


def by_pycocotools(frames, areas=(0, 1e10)):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")

    def entry(image, row, class_id):
        box = [row[0], row[1], row[2] - row[0], row[3] - row[1]]
        return {"image_id": image, "category_id": int(class_id), "bbox": box, "area": box[2] * box[3]}

    objects = [
        entry(i, row, row[4]) | {"iscrowd": int(row[5])} for i, (_, t) in enumerate(frames) for row in t.tolist()
    ]
    truth = coco.COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(frames))],
        "categories": [{"id": index} for index in range(4)],
        "annotations": [item | {"id": number} for number, item in enumerate(objects, 1)],
    }
    truth.createIndex()
    found = [entry(i, row, row[5]) | {"score": row[4]} for i, (rows, _) in enumerate(frames) for row in rows.tolist()]
    judge = cocoeval.COCOeval(truth, truth.loadRes(found), "bbox")
    judge.params.areaRng = [list(areas)]
    judge.evaluate()
    judge.accumulate()
    return judge.eval["precision"][:, :, :3, 0, -1]


def scores_of(frames, names="abcd", **options):
    tally = Tally(names, **options)
    for found, truth in frames:
        tally.add(np.array(found, "f").reshape(-1, 6), np.array(truth, "f").reshape(-1, 6))
    return tally.scores()


@pytest.mark.parametrize("seed", range(8))
def test_ap_equals_pycocotools_with_crowds_and_ties(seed):
    frames = random_frames(seed)
    scores, expected = scores_of(frames), by_pycocotools(frames)
    assert (scores.ap50, scores.ap) == pytest.approx((expected[0].mean(), expected.mean()), abs=1e-9)
    np.testing.assert_allclose([found.precision for found in scores.classes.values()], expected[0].T, atol=1e-9)


@pytest.mark.parametrize("areas", [(0, 400), (400, 900), (900, 1e10)])
def test_ap_of_one_size_equals_pycocotools(areas):
    frames = random_frames(1)
    expected = by_pycocotools(frames, areas)
    assert scores_of(frames, areas=areas).ap == pytest.approx(expected[expected >= 0].mean(), abs=1e-9)


def test_miss_rate_and_false_alarms_of_a_worked_example():
    box, elsewhere = [0, 0, 10, 10], [50, 50, 60, 60]
    # 20 frames of one object: 10 are found, then come 4 false alarms (0.2 a frame), then 5 more are found.
    found = [[*box, 0.9, 0]] * 10 + [[*elsewhere, 0.7, 0]] * 4 + [[*box, 0.5, 0]] * 5 + [[]]
    scores = scores_of([(rows, [*box, 0, 0]) for rows in found])
    assert scores.miss_rate == pytest.approx((0.5**6 * 0.25**3) ** (1 / 9))  # 6 of the 9 rates are below 0.2
    step = next(step for step in scores.thresholds if step.conf == 0.6)
    assert (step.recall, step.precision, step.false_alarms) == pytest.approx((0.5, 10 / 14, 0.2))
    assert scores.suggested.conf < 0.5 and scores.suggested.recall == 0.75


def test_detections_in_a_region_for_any_class_count_neither_way():
    truth = [[0, 0, 10, 10, 1, 0], [20, 20, 90, 90, -1, 1]]
    scores = scores_of([([[30, 30, 40, 40, 0.9, 1], [50, 50, 60, 60, 0.9, 1], [0, 0, 10, 10, 0.5, 1]], truth)])
    assert scores.ap == 1 and list(scores.classes) == ["b"]


def test_no_detections_score_zero():
    scores = scores_of([([], [0, 0, 10, 10, 0, 0])])
    assert (scores.ap, scores.miss_rate) == (0, 1)
