from dataclasses import replace

import numpy as np
import pytest

from rgbt_deploy import RGBTEngine, Rig
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.evaluation.metrics import Tally
from rgbt_deploy.labelling.classes import class_groups
from rgbt_deploy.labelling.label import draft_labels
from rgbt_deploy.labelling.teacher import Teacher, agreed
from tests.rigs import through_rig
from tests.scenes import iou_matrix
from tests.shared import shared


def rows(*found):
    return np.array(found, np.float32).reshape(-1, 6)


@pytest.fixture(scope="module")
def coco():
    with RGBTEngine(shared("weights/yolo11n_coco.pt"), imgsz=320, device="cpu") as engine:
        yield engine


@pytest.fixture(scope="module")
def night():
    return open_dataset(shared("data/llvip-small/labelled")).splits["train"][::25]


def test_looks_that_agree_outweigh_one_that_is_surer():
    looks = [
        rows([0, 0, 10, 10, 0.6, 0], [50, 50, 60, 60, 0.7, 0]),
        rows([1, 0, 11, 10, 0.6, 0], [0, 0, 10, 10, 0.2, 1]),
        rows(),
        rows([0, 0, 10, 10, 0.3, 0]),
    ]
    expected = rows([0.4, 0, 10.4, 10, 0.45, 0], [50, 50, 60, 60, 0.35, 0], [0, 0, 10, 10, 0.1, 1])
    np.testing.assert_allclose(agreed(looks), expected, atol=1e-5)
    assert agreed([rows(), rows()]).shape == (0, 6)


@pytest.mark.parametrize("seed", range(5))
def test_labels_do_not_repeat_an_object_and_doubtful_ones_are_regions(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 30, (60, 2))
    scores = np.sort(rng.random(60))[::-1]
    guesses = np.column_stack([corners, corners + rng.uniform(10, 20, (60, 2)), scores, np.zeros(60)])
    labels = draft_labels(guesses, conf=0.6, doubt=0.2)
    overlaps = iou_matrix(guesses[:, :4], labels[:, :4])
    assert (overlaps[scores >= 0.2].max(1) > 0.5).all()
    assert np.triu(iou_matrix(labels[:, :4], labels[:, :4]), 1).max() <= 0.5
    own = scores[overlaps.argmax(0)]
    assert own.min() >= 0.2 and np.array_equal(labels[:, 5], own < 0.6)


def test_drafts_fit_real_labels_far_better_than_one_look_at_the_visible_frame(coco, night):
    teacher = Teacher(coco, [[0]])
    drafts, plain = Tally(["person"]), Tally(["person"])
    for sample in night:
        drafts.add(teacher.guess(*sample.frames()), sample.labels)
        found = coco.infer(*sample.frames(), conf=0.01, classes=[0])
        plain.add(np.column_stack([found.boxes, found.scores, found.class_ids]), sample.labels)
    assert drafts.scores().ap50 > 0.8 and drafts.scores().ap > plain.scores().ap + 0.2


@pytest.mark.parametrize("canvas", ["visible", "thermal"])
def test_through_a_rig_boxes_are_in_the_visible_frame(coco, night, canvas, monkeypatch):
    rgb, ir = night[0].frames()
    matrix = np.array([[1.4, 0, -20], [0, 1.4, -10], [0, 0, 1]])
    rig = Rig(matrix.tolist(), rgb.shape[:2], (200, 256))
    monkeypatch.setattr(coco, "spec", replace(coco.spec, rig=rig, canvas=canvas))
    guesses = Teacher(coco, [[0]]).guess(rgb * 0, through_rig(ir, matrix, (200, 256)))
    truth = night[0].labels[:, :4]
    assert np.median(iou_matrix(truth, guesses[guesses[:, 4] > 0.2, :4]).max(1)) > 0.7


@pytest.mark.parametrize(
    ("classes", "earlier", "groups"),
    [
        (["car", 0], [], {"car": [1, 2, 3], "person": [0]}),
        ("car,bus", [], {"car": [1, 3], "bus": [2]}),
        ("car=car", [], {"car": [1]}),
        (["car", "large=bus+truck"], [], {"car": [1], "large": [2, 3]}),
        (None, [], {"person": [0], "car": [1], "bus": [2], "truck": [3]}),
        (None, ["People", "unsure"], {"person": [0]}),
    ],
)
def test_classes_are_chosen_and_joined(classes, earlier, groups):
    assert class_groups(classes, ("person", "car", "bus", "truck"), earlier) == groups


def test_a_joined_class_has_all_its_members_boxes(coco):
    frames = open_dataset(shared("data/msrs")).splits["val"][0].frames()
    apart, joined = (Teacher(coco, groups).guess(*frames) for groups in ([[0], [2]], [[0, 2]]))
    sure = apart[apart[:, 4] > 0.3]
    assert set(sure[:, 5]) == {0, 1} and not joined[:, 5].any()
    assert iou_matrix(sure[:, :4], joined[:, :4]).max(1).min() > 0.9
