"""AP of masks and keypoints against pycocotools, and the accuracy of classes."""

import cv2
import numpy as np
import pytest

from rgbt_deploy.data.samples import Sample
from rgbt_deploy.evaluation.scorer import Scorer
from rgbt_deploy.frames.geometry import place
from rgbt_deploy.frames.shapes import pixel_box, rasterise
from rgbt_deploy.spec.model import Keypoints, ModelSpec, Port
from rgbt_deploy.tasks import TASKS, task_of
from rgbt_deploy.tasks.base import Kept
from rgbt_deploy.tasks.labels import Shape
from rgbt_deploy.tasks.selection import Selection

coco_masks = pytest.importorskip("pycocotools.mask")
SIZE = 192, 256
PLACEMENT = place(SIZE, SIZE, SIZE)


def spec_of(task, classes=2, keypoints=None):
    names = tuple("abcdefg"[:classes])
    return ModelSpec("m", names, (Port("rgb", 3),), TASKS[task].outputs(classes, keypoints), task, keypoints)


def coco_scores(kind, objects, detections, frames):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index, "height": SIZE[0], "width": SIZE[1]} for index in range(frames)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [{"id": number, **item} for number, item in enumerate(objects, 1)],
    }
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(detections), kind)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats[1], scorer.stats[0]


def blob(rng):
    angles = np.linspace(0, 2 * np.pi, 9)[:-1] + rng.uniform(0, 1)
    return (
        rng.uniform(45, (210, 145))
        + rng.uniform(0.6, 1, (8, 1)) * rng.uniform(8, 40) * np.c_[np.cos(angles), np.sin(angles)]
    )


def pasted(parts):
    points = np.concatenate(parts)
    box = np.r_[points.min(0), points.max(0)]
    (left, top, right, bottom), mask = pixel_box(box)[0], np.zeros(SIZE, np.uint8, order="F")
    mask[top:bottom, left:right] = rasterise([[part] for part in parts], box)
    return mask


@pytest.mark.parametrize("seed", range(10))
def test_polygons_cover_the_pixels_that_cocos_do(seed):
    rng = np.random.default_rng(seed)
    parts = [blob(rng) for _ in range(1 + seed % 2)]
    expected = coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects([p.ravel().tolist() for p in parts], *SIZE)))
    assert (pasted(parts) != expected).sum() <= 0.04 * expected.sum()
    assert pasted(parts).mean() == pytest.approx(expected.mean(), rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_mask_ap_is_cocos(seed):
    rng, spec, frames = np.random.default_rng(seed), spec_of("segment"), 8
    scorer, objects, from_polygons, detections = Scorer(spec, spec.class_names), [], [], []
    for frame in range(frames):
        blobs, labels, prototypes = [blob(rng) for _ in range(5)], [], np.zeros((32, 48, 64), np.float32)
        for index, points in enumerate(blobs):
            box, crowd, mask = np.r_[points.min(0), points.max(0)].round(), index == 4, pasted([points])
            prototypes[index] = cv2.resize(mask - np.float32(0.5), (64, 48), interpolation=cv2.INTER_AREA)
            if crowd:
                mask[int(box[1]) : int(box[3]), int(box[0]) : int(box[2])] = 1
            labels.append([*box, index % 2, crowd])
            item = {"image_id": frame, "category_id": index % 2, "iscrowd": int(crowd), "area": 100}
            objects.append(item | {"segmentation": coco_masks.encode(mask)})
            from_polygons.append(objects[-1] if crowd else item | {"segmentation": [points.ravel().tolist()]})
        prototypes[5:] = rng.normal(size=(27, 48, 64))
        chosen, labels = rng.integers(5, size=12), np.float32(labels)
        boxes = (labels[chosen, :4] + rng.uniform(-3, 3, (12, 4))).clip(0)
        rows = np.float32(np.c_[boxes, -np.sort(-rng.random(12)), (chosen + (rng.random(12) < 0.2)) % 2])
        weights = np.float32(np.eye(32)[chosen] + rng.normal(size=(12, 32)) * rng.uniform(0, 0.15, (12, 1)))
        found = task_of(spec).result(spec, Kept(rows, weights, prototypes), PLACEMENT, Selection())
        shapes = tuple(Shape(np.float32(np.c_[points, np.zeros(8)])) for points in blobs)
        scorer.add(found, Sample("", "", SIZE, SIZE, labels, "rgb", shapes), PLACEMENT)
        for mask, score, class_id in zip(found.masks, found.scores, found.class_ids):
            encoded = coco_masks.encode(np.asfortranarray(mask))
            detections.append({"image_id": frame, "category_id": class_id, "score": score, "segmentation": encoded})
    scores = scorer.scores()
    assert 0.1 < scores.ap < scores.ap50 < 0.95
    for truth, limit in ((objects, 1e-9), (from_polygons, 0.02)):  # the same pixels; then each tool's own
        expected = coco_scores("segm", truth, [dict(item) for item in detections], frames)
        assert (scores.ap50, scores.ap) == pytest.approx(expected, abs=limit)


@pytest.mark.parametrize("seed", range(3))
def test_keypoint_ap_is_cocos(seed):
    rng, spec, frames = np.random.default_rng(seed), spec_of("pose", keypoints=Keypoints()), 8
    scorer, objects, detections = Scorer(spec, spec.class_names), [], []
    for frame in range(frames):
        starts, sides, shares = rng.uniform(0, 120, (5, 2)), rng.uniform(20, 60, (5, 2)), rng.uniform(0.3, 0.7, 5)
        labels = np.float32(np.c_[starts, starts + sides, np.arange(5) % 2, np.arange(5) == 4])
        labelled = (rng.random((5, 17, 1)) < 0.7) & (np.arange(5) < 4)[:, None, None]
        points = np.float32(np.concatenate([starts[:, None] + sides[:, None] * rng.random((5, 17, 2)), labelled], 2))
        for label, side, share, own in zip(labels, sides, shares, points):
            item = {
                "image_id": frame,
                "category_id": int(label[4]),
                "iscrowd": int(label[5]),
                "area": side.prod() * share,
            }
            objects.append(
                item | {"bbox": [*label[:2], *side], "keypoints": own.ravel(), "num_keypoints": own[:, 2].sum()}
            )
        chosen = rng.integers(5, size=45)  # more than COCO counts
        guesses = np.float32(points[chosen] + rng.normal(size=(45, 17, 3)) * rng.uniform(0.5, 8, (45, 1, 1)))
        rows = np.float32(np.c_[labels[chosen, :4], -np.sort(-rng.random(45)), chosen % 2])
        found = task_of(spec).result(spec, Kept(rows, guesses.reshape(45, -1), np.empty(0)), PLACEMENT, Selection())
        scorer.add(found, Sample("", "", SIZE, SIZE, labels, "rgb", tuple(map(Shape, points, shares))), PLACEMENT)
        for row, guess in zip(rows, guesses):
            detections.append(
                {"image_id": frame, "category_id": int(row[5]), "score": row[4], "keypoints": guess.ravel().tolist()}
            )
    scores = scorer.scores()
    assert 0.05 < scores.ap < scores.ap50 < 0.95
    assert (scores.ap50, scores.ap) == pytest.approx(coco_scores("keypoints", objects, detections, frames), abs=1e-9)


def test_accuracy_counts_ranks_under_the_datasets_class_order():
    spec = spec_of("classify", 7)
    scorer, chances = Scorer(spec, "gfedcba", [6, 5, 4, 3, 2, 1, 0]), np.float32([7, 6, 5, 4, 3, 2, 1]) / 28
    for class_id in (6, 6, 2, 1):  # the model's first, first, fifth and sixth choices
        found = task_of(spec).result(spec, Kept(None, None, chances), PLACEMENT, Selection(conf=0))
        scorer.add(found, Sample("", "", SIZE, SIZE, np.float32([[0, 0, 256, 192, class_id, 0]])), PLACEMENT)
    assert scorer.scores().more == {"top1": 0.5, "top5": 0.75}
