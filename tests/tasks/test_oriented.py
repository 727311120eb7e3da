"""Oriented boxes: their geometry against Shapely's, their labels, their loss, and NMS on the GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rgbt_deploy import build_model
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.frames.pair import make_pair
from rgbt_deploy.frames.turned import box_around, corners_of, from_corners, shared_with_polygons
from rgbt_deploy.runtime.host import HostPipeline
from rgbt_deploy.runtime.nms import survivors
from rgbt_deploy.tasks import TASKS
from rgbt_deploy.tasks.base import Matching
from rgbt_deploy.tasks.selection import Selection
from rgbt_deploy.training.losses import loss_for
from rgbt_deploy.training.losses.oriented import probable_iou
from tests.datasets import one_pair, write
from tests.gpu import bare_pipeline, bare_spec
from tests.scenes import frames, random_predictions

DIAMOND = [[32, 12], [48, 24], [32, 36], [16, 24]]


def random_boxes(random, count):
    return random.uniform([0, 0, 1, 1, -4], [60, 60, 50, 50, 4], (count, 5))


def shapely_areas(first, second):
    shapely = pytest.importorskip("shapely")
    return shapely.area(shapely.intersection(shapely.polygons(first), shapely.polygons(second)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-3), (np.float32, 0.02)])
def test_shared_areas_are_shapelys(dtype, tolerance):
    random = np.random.default_rng(0)
    first, second = random_boxes(random, 3000), random_boxes(random, 3000)
    for boxes in (first, second):  # many of these touch, or share an edge
        boxes[:1000] = np.round(boxes[:1000] / [10, 10, 10, 10, 1]) * [10, 10, 10, 10, np.pi / 2] + [0, 0, 10, 10, 0]
    polygons = corners_of(second)
    polygons[2000:] += random.uniform(-0.2, 0.2, (1000, 4, 2))  # labels need not be rectangles
    expected = shapely_areas(corners_of(first).round(9), polygons.round(9))
    np.testing.assert_allclose(
        shared_with_polygons(first.astype(dtype), polygons.astype(dtype)), expected, atol=tolerance
    )
    np.testing.assert_allclose(shared_with_polygons(first, corners_of(first)), first[:, 2] * first[:, 3], atol=1e-3)
    np.testing.assert_allclose(corners_of(from_corners(corners_of(first))), corners_of(first), atol=1e-9)


def test_nms_is_greedy_by_true_overlap():
    boxes = random_boxes(np.random.default_rng(1), 300).astype(np.float32)
    scores = np.linspace(0.99, 0.3, 300, dtype=np.float32)
    corners = corners_of(boxes.astype(float))
    expected = []
    for index, box in enumerate(boxes):
        shared = shapely_areas(corners[expected], corners[index]) if expected else np.zeros(0)
        if not (shared > 0.4 * (box[2] * box[3] + boxes[expected, 2] * boxes[expected, 3] - shared)).any():
            expected.append(index)
    kept = survivors(np.vstack([boxes[:, :4].T, scores]), Selection(iou=0.4), boxes[:, 4])
    assert kept[:, 6].tolist() == expected and 20 < len(expected) < 200


def oriented_spec(anchors, **fields):
    return replace(bare_spec(anchors=anchors, **fields), task="obb", outputs=TASKS["obb"].outputs(3))


@pytest.mark.gpu
@pytest.mark.parametrize("anchors", [40, 1500])
def test_the_gpu_keeps_what_its_twin_does(anchors):
    random = np.random.default_rng(anchors)
    angles = random.uniform(-1, 2.5, (1, anchors))
    predictions = np.vstack([random_predictions(random, anchors, 3), angles]).astype(np.float32)[None]
    spec = oriented_spec(anchors)
    pair = make_pair(spec, *frames(100, 211))
    with bare_pipeline(spec, predictions=predictions) as (pipeline, _):
        for selection in (Selection(iou=0.2, conf=0.5), Selection(iou=0.5, agnostic=True, max_det=50)):
            (found,) = pipeline.run([pair], selection)
            (expected,) = HostPipeline(spec, lambda _: [predictions]).run([pair], selection)
            np.testing.assert_allclose(found.rows, expected.rows, atol=0.01)
            np.testing.assert_array_equal(found.extras, expected.extras)
            assert len(found.rows) > 5


def test_a_result_is_in_the_frames_pixels_drawn_turned_and_scored_by_polygons(tmp_path):
    spec = oriented_spec(1, size=(96, 128))
    predictions = np.array([64, 48, 80, 20, 0.9, 0, 0, np.pi / 4], np.float32).reshape(1, 8, 1)
    pair = make_pair(spec, *frames(48, 64))
    (kept,) = HostPipeline(spec, lambda _: [predictions]).run([pair], Selection())
    found = TASKS["obb"].result(spec, kept, pair.placement, Selection())
    np.testing.assert_allclose(found.rotated, [[32, 24, 40, 10, np.pi / 4]], atol=1e-4)
    np.testing.assert_allclose(found.boxes, [[*found.corners[0].min(0), *found.corners[0].max(0)]], atol=1e-4)
    assert found.to_list(ir=True)[0].keys() >= {"rotated", "corners", "ir_corners"}
    picture = found.draw(np.zeros((48, 64, 3), np.uint8), labels=False)
    assert picture[tuple(np.rint(found.corners[0, 0, ::-1]).astype(int))].any() and not picture[6, 49].any()

    text = "0 " + " ".join(map(str, (np.array(DIAMOND) / (64, 48)).flat))
    (sample,) = open_dataset(one_pair(tmp_path, {"labels/1.txt": text}), task="obb").samples
    (shared,) = shapely_areas(found.corners, [DIAMOND])
    overlaps = TASKS["obb"].overlaps(spec, Matching(found, kept.rows, sample.labels, sample.shapes))
    np.testing.assert_allclose(overlaps, [[shared / (400 + 384 - shared)]], atol=1e-4)


POLYGON = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(DIAMOND, 1))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels/1.txt", "0 0.5 0.25 0.75 0.5 0.5 0.75 0.25 0.5"),
        ("labelTxt/1.txt", "imagesource:GoogleEarth\r\ngsd:0.1\r\n32 12 48 24 32 36 16 24 small-vehicle 0\r\n"),
        ("labelTxt/1.txt", "32.0 12.0 48.0 24.0 32.0 36.0 16.0 24.0 car"),
        ("Annotations/1.txt", "32 24 0.5 1 1 0 32 48 32 16 12 24 36 24"),
        ("labels/1.xml", f"<annotation><object><name>car</name><polygon>{POLYGON}</polygon></object></annotation>"),
    ],
)
def test_each_format_gives_its_corners_and_a_detector_their_upright_box(tmp_path, name, text):
    (sample,) = open_dataset(one_pair(tmp_path, {name: text}), task="obb").samples
    assert sample.shapes[0].points[:, :2].tolist() == DIAMOND
    assert open_dataset(tmp_path).samples[0].labels.tolist() == sample.labels.tolist() == [[16, 12, 48, 36, 0, 0]]


def test_drone_vehicles_white_border_is_left_out(tmp_path):
    picture = np.pad(np.full((512, 640), 60, np.uint8), 100, constant_values=255)
    corners = "".join(f"<x{n}>{x + 80}</x{n}><y{n}>{y + 100}</y{n}>" for n, (x, y) in enumerate(DIAMOND, 1))
    objects = "".join(f"<object><name>truvk</name><polygon>{each}</polygon></object>" for each in (corners, POLYGON))
    files = {f"val/{folder}/1.jpg": picture for folder in ("valimg", "valimgr")}
    dataset = open_dataset(
        write(tmp_path, files | {"val/vallabelr/1.xml": f"<annotation>{objects}</annotation>"}), task="obb"
    )
    (sample,) = dataset.samples
    assert dataset.class_names == ("truck",) and sample.labels[:, :4].tolist() == [[0, 12, 28, 36]]
    assert (
        sample.shapes[0].points[3, 0] == -4
        and sample.frames()[1].shape == (512, 640)
        and sample.frames()[1].max() < 100
    )


def test_probable_iou_is_from_the_bhattacharyya_distance():
    def gaussian(box):
        turn = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
        return turn @ np.diag(box[2:4] ** 2 / 12) @ turn.T

    for first, second in random_boxes(np.random.default_rng(0), 100).reshape(-1, 2, 5):
        mean = (gaussian(first) + gaussian(second)) / 2
        apart = first[:2] - second[:2]
        spread = np.linalg.det(mean) / np.sqrt(np.linalg.det(gaussian(first)) * np.linalg.det(gaussian(second)))
        distance = apart @ np.linalg.solve(mean, apart) / 8 + np.log(spread) / 2
        found = probable_iou(torch.tensor(first), torch.tensor(second))
        assert found == pytest.approx(1 - np.sqrt(1 - np.exp(-distance)), abs=1e-5)


@pytest.mark.parametrize("name", ["yolo11n-ir-obb", "yolo26n-ir-obb"])
def test_the_loss_leads_free_logits_to_the_turned_box(name):
    torch.manual_seed(0)
    model = build_model(name, 1)
    loss = loss_for(model.head, "obb")
    loss.start_fresh()
    levels, extras = model(None, torch.rand(1, 1, 64, 96))
    levels = [[each.detach().requires_grad_() for each in level] for level in levels]
    extras = [each.detach().requires_grad_() for each in extras]
    corners = corners_of(np.array([[50, 30, 50, 16, -1.0]]))[0]
    targets = torch.tensor([[[*corners.min(0), *corners.max(0), 0, 0, *box_around(corners)], [0] * 5 + [1] + [0] * 5]])
    optimizer = torch.optim.Adam([*(each for level in levels for each in level), *extras], 0.1)
    for _ in range(250):
        optimizer.zero_grad()
        loss((levels, extras), targets.float()).sum().backward()
        optimizer.step()

    for branches, outputs in zip((model.head.box, model.head.cls, model.head.extra), (*zip(*levels), extras)):
        for branch, output in zip(branches, outputs):
            branch.register_forward_hook(lambda *_, output=output: output)
    predictions = model.eval()(None, torch.rand(1, 1, 64, 96))[0].detach().numpy()
    best = predictions[[0, 1, 2, 3, 5], predictions[4].argmax()][None]
    (shared,) = shapely_areas(corners_of(best), corners[None])
    assert shared / (800 + best[0, 2] * best[0, 3] - shared) > 0.85
