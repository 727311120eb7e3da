"""Masks, keypoints and classes as the engine gives them, on the CPU and on the GPU pipeline."""

import json
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbt_deploy import BackendError, RGBTEngine, Rig, export
from rgbt_deploy.export import tensorrt as building
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.frames.geometry import place
from rgbt_deploy.runtime.backends import tensorrt as running
from rgbt_deploy.runtime.trt import CLASSIC, TensorRT
from rgbt_deploy.spec.model import ModelSpec, Port
from rgbt_deploy.tasks import TASKS, task_of
from rgbt_deploy.tasks.base import Kept
from rgbt_deploy.tasks.selection import Selection
from tests.commands import run_command
from tests.scenes import assert_same, frames

SPEC = ModelSpec("m", ("a",), (Port("rgb", 3),), TASKS["segment"].outputs(1), task="segment")


def segments(placement, boxes, coefficients, prototypes):
    """`boxes` are on the network's input."""
    rows = np.column_stack([placement.to_camera(np.float32(boxes)), np.ones(len(boxes)), np.zeros(len(boxes))])
    kept = Kept(np.float32(rows), np.float32(coefficients), np.float32(prototypes))
    return task_of(SPEC).result(SPEC, kept, placement, Selection())


@pytest.mark.parametrize("seed", range(8))
def test_masks_are_the_enlarged_logits_inside_their_boxes(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    height, width = rng.integers(20, 300, 2).tolist()
    placement = place((64, 96), (height, width), (height, width))
    boxes = np.sort(rng.uniform(-10, (106, 74), (12, 2, 2)), 1).reshape(-1, 4)
    coefficients, prototypes = rng.normal(size=(12, 32)), rng.normal(size=(32, 16, 24))
    found = segments(placement, boxes, coefficients, prototypes)

    left, top, inner_width, inner_height = placement.inner
    xs, ys = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    grid = np.stack([(left + xs * inner_width / width) / 48 - 1, (top + ys * inner_height / height) / 32 - 1], 2)
    logits = torch.from_numpy(np.tensordot(coefficients, prototypes, 1))[None]
    logits = torch.nn.functional.grid_sample(logits, torch.from_numpy(grid)[None], "bilinear", "border", False)[
        0
    ].numpy()
    x1, y1, x2, y2 = found.boxes.T[:, :, None, None]
    inside = (x1 <= xs) & (xs < x2) & (y1 <= ys) & (ys < y2)
    masks, clear = np.asarray(found.masks), np.abs(logits) > 0.5  # OpenCV 4 rounds a warp's coordinates
    assert masks.shape == found.masks.shape == (12, height, width) and masks.any() and not masks[~inside].any()
    np.testing.assert_array_equal(masks[clear], (inside & (logits > 0))[clear])
    np.testing.assert_array_equal(list(found.masks), masks)


def ring(placement):
    """One object: the pixels from 8 to 24 away from the middle of a 64x96 input."""
    xs, ys = np.meshgrid(np.arange(2, 96, 4), np.arange(2, 64, 4))
    prototypes = np.zeros((32, 16, 24))
    prototypes[0] = 8 - np.abs(np.hypot(xs - 48, ys - 32) - 16)
    return segments(placement, [[20, 4, 76, 60]], np.eye(1, 32), prototypes)


@pytest.mark.parametrize("canvas", ["visible", "thermal"])
@pytest.mark.parametrize("shift", [None, (12, -8)])
def test_masks_polygons_and_drawing_land_on_both_cameras(canvas, shift):
    rig = shift and Rig(((2, 0, 0.5 + shift[0]), (0, 2, 0.5 + shift[1]), (0, 0, 1)), (256, 384), (128, 192))
    found = ring(place((64, 96), (256, 384), (128, 192), rig, canvas))
    middle = np.add((192, 128), shift if shift and canvas == "thermal" else 0)
    views = (
        (False, found.masks, found.polygons, middle, 4),
        (True, found.ir_masks, found.ir_polygons, (middle - (shift or 0)) / 2, 2),
    )
    for ir, masks, polygons, centre, zoom in views:
        xs, ys = np.meshgrid(np.arange(96 * zoom) + 0.5, np.arange(64 * zoom) + 0.5)
        depth = 8 - np.abs(np.hypot(xs - centre[0], ys - centre[1]) / zoom - 16)
        clear = np.abs(depth) > 1.3
        np.testing.assert_array_equal(masks[0][clear], depth[clear] > 0)
        radii = sorted(np.hypot(*(points - centre).T).mean() / zoom for points in polygons[0])
        np.testing.assert_allclose(radii, [8, 24], atol=0.8)
        drawn = found.draw(np.zeros(xs.shape, np.uint8), ir).any(2)
        assert drawn[depth > 1.3].all() and not drawn[int(centre[1]), int(centre[0])]


def test_a_crowd_on_a_4k_frame_takes_little_memory():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, (540, 280), (300, 2))
    arrays = np.hstack([corners, corners + 100]), rng.normal(size=(300, 32)), np.ones((32, 96, 160))
    tracemalloc.start()
    found = segments(place(640, (2160, 3840), None), *arrays)
    assert sum(len(item["polygons"]) for item in found.to_list()) == (arrays[1].sum(1) > 0).sum()
    assert found.masks[7].shape == (2160, 3840)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_keypoints_are_their_anchors_in_the_frames_pixels(task_onnx):
    rgb, ir = frames(96, 192)[0], frames(48, 96)[1]  # halved, under 8 rows of padding
    with RGBTEngine(task_onnx("pose"), device="cpu") as engine:
        found, raw = engine.infer(rgb, ir, conf=0.1), engine.predictions(rgb, ir)
        nothing = engine.infer(rgb, ir, conf=1)
    anchors = [np.flatnonzero(raw[4:7].max(0) == score)[0] for score in found.scores]
    expected = raw[7:, anchors].T.reshape(-1, 17, 3) - (0, 8, 0)
    assert len(found) > 3 and nothing.keypoints.shape == (0, 17, 3)
    np.testing.assert_allclose(found.ir_keypoints, expected, atol=1e-4)
    np.testing.assert_allclose(found.keypoints, expected * (2, 2, 1), atol=1e-4)
    marked = replace(found, _canvas_keypoints=np.tile(np.float32([150, 70, 1]), (len(found), 17, 1)))
    hidden = replace(found, _canvas_keypoints=marked._canvas_keypoints * (1, 1, 0))
    changed = np.argwhere((marked.draw(rgb) != hidden.draw(rgb)).any(2))
    np.testing.assert_allclose(changed.mean(0), (70, 150), atol=1)


def test_a_classification_ranks_the_classes_that_the_options_leave(task_onnx):
    with RGBTEngine(task_onnx("cls"), device="cpu") as engine:
        chances, found = engine.predictions(*frames()), engine.infer(*frames(), conf=0)
        order = np.argsort(-chances).tolist()
        assert chances.sum() == pytest.approx(1) and found.class_ids.tolist() == order
        assert engine.infer(*frames(), conf=0, max_det=1, classes=order[1:]).class_ids.tolist() == order[1:2]
        unsure = engine.infer(*frames(), conf=1)
    assert (len(unsure), unsure.label) == (0, engine.class_names[order[0]])
    np.testing.assert_array_equal(unsure.probabilities, chances)


@pytest.mark.parametrize(("suffix", "key"), [("seg", "polygons"), ("pose", "keypoints"), ("cls", "box")])
def test_the_command_writes_json_and_a_picture(suffix, key, task_onnx, tmp_path):
    rgb, ir = frames(128, 192)[0], frames()[1]
    for name, frame in (("a.png", rgb), ("b.png", ir)):
        cv2.imwrite(str(tmp_path / name), frame)
    files = "--rgb", tmp_path / "a.png", "--ir", tmp_path / "b.png", "--output", tmp_path / "out"
    assert run_command("predict", "--weights", task_onnx(suffix), *files, "--json", tmp_path / "r.json") == 0
    first = next(item for item in json.loads((tmp_path / "r.json").read_text())["detections"] if item[key])
    visible, thermal = (
        np.array(first[name][0])[..., :2] if suffix != "cls" else first[name] for name in (key, f"ir_{key}")
    )
    np.testing.assert_allclose(visible, np.multiply(thermal, 2), atol=0.2)
    assert cv2.imread(str(tmp_path / "out/a_boxes.jpg")).shape == (128, 384, 3)


@pytest.mark.gpu
@pytest.mark.parametrize(("suffix", "field"), [("seg", "masks"), ("pose", "keypoints"), ("cls", "probabilities")])
def test_the_gpu_pipeline_gives_the_cpus_results(suffix, field, task_onnx, emulator, monkeypatch, tmp_path):
    if emulator:
        from tests.emulator.tensorrt import VERSIONS, fake_tensorrt

        trt = TensorRT(CLASSIC, fake_tensorrt(VERSIONS[-1], emulator))
        for module in (building, running):
            monkeypatch.setattr(module, "find_tensorrt", lambda flavour=None: trt)
    try:
        if reason := builder_for("engine").cannot_run:
            pytest.skip(reason)
    except BackendError as error:
        pytest.skip(str(error))
    path, pairs = task_onnx(suffix), [frames(seed=seed) for seed in range(3)]
    with RGBTEngine(export(path, format="engine", output=tmp_path).files["engine"]) as gpu:
        results = [*gpu.infer_batch(*zip(*pairs), max_det=5), *gpu.stream(pairs, max_det=5)]
        assert len(gpu.infer(*pairs[0], conf=1)) == 0
    with RGBTEngine(path, device="cpu") as cpu:
        for found, pair in zip(results, pairs * 2, strict=True):
            expected = cpu.infer(*pair, max_det=5)
            wrong = np.abs(np.asarray(getattr(found, field), float) - np.asarray(getattr(expected, field)))
            if emulator:  # whose stand-in computes as the CPU does
                assert_same(found, expected)
                assert wrong.max() < 1e-4
            assert np.mean(wrong > 0.01) < 0.001
