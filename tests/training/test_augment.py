from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rgbt_deploy import Rig, ThermalMapping
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.synthetic import make_scene
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.spec.model import ModelSpec, Port
from rgbt_deploy.training.augment import plan_batch
from rgbt_deploy.training.feed import DeviceFeed
from rgbt_deploy.training.frames import Frames, Shard, load_shard
from rgbt_deploy.training.render import render_host
from rgbt_deploy.training.settings import Settings
from tests.datasets import BOX, write

SPEC = ModelSpec("m", ("a",), (Port("rgb", 3), Port("ir", 1)), (Port("predictions", 5),), train_size=128)
GEOMETRY = Settings(hue=0, saturation=0, brightness=0, stretch=0, drop_sensor=0, shift=0)
NOTHING = replace(GEOMETRY, scale=0, translate=0, flip=0)


def white_boxes():
    pixels, boxes = np.zeros((3, 96, 128, 4), np.uint8), [(20, 30, 50, 70), (70, 20, 110, 50), (40, 40, 70, 80)]
    for frame, (x1, y1, x2, y2) in zip(pixels, boxes):
        frame[y1:y2, x1:x2] = 255
    labels = [np.array([[*box, 0, 0]], "f") for box in boxes]
    return Shard(pixels, np.tile([0, 8, 128, 88], (3, 1)), labels, np.tile([0.0, 255], (3, 1)))


def batch(chosen, shard, seed=0, mosaic=False, count=2, spec=SPEC):
    plan = plan_batch(np.random.default_rng(seed), chosen, spec, shard, np.arange(count) % len(shard.labels), mosaic)
    return plan, render_host(shard.pixels, plan, spec.inputs)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1 << 30), st.booleans())
def test_boxes_follow_their_pixels_in_both_frames(seed, mosaic):
    plan, inputs = batch(replace(GEOMETRY, flip_vertical=0.5), white_boxes(), seed, mosaic)
    assert torch.equal(inputs["rgb"][:, :1], inputs["ir"])
    for picture, targets in zip(inputs["ir"][:, 0].numpy(), plan.targets):
        near = np.zeros(picture.shape, bool)
        for x1, y1, x2, y2 in np.rint(targets[:, :4]).astype(int).tolist():
            near[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
            assert (picture[y1 + 1 : max(y2 - 1, 0), x1 + 1 : max(x2 - 1, 0)] > 0.9).all()
        assert (picture[~near] < 0.51).all()


@pytest.mark.parametrize("ports", [SPEC.inputs, (Port("rgb", 3), Port("ir", 3)), (Port("ir", 1),)])
@pytest.mark.parametrize("room", [0, 1 << 30])
def test_the_gpu_path_draws_what_the_cpu_path_does(scenes, ports, room):
    spec = replace(SPEC, inputs=ports)
    shard = load_shard(open_dataset(scenes).splits["train"], spec, (128, 128))
    feed = DeviceFeed(ports, torch.device("cpu"), graph=False)
    feed._room = room  # with none, the frames stay on the host
    for seed in range(2):
        plan = plan_batch(
            np.random.default_rng(seed), Settings(rotate=10, shift=1), spec, shard, np.arange(8), bool(seed), 40
        )
        feed.load(shard, plan)
        inputs, targets = feed.render()
        assert np.array_equal(targets, plan.targets)
        for name, expected in render_host(shard.pixels, plan, ports).items():
            error = (inputs[name] - expected).abs() * 255
            assert error.mean() < 0.5 and error.max() < 8  # OpenCV before 5 rounds positions to 1/32 of a pixel


def test_black_hot_inverts_only_the_thermal_frame():
    shard = white_boxes()
    plain, inverted = (batch(replace(NOTHING, black_hot=share), shard, count=1)[1] for share in (0, 1))
    assert torch.equal(inverted["rgb"][0], plain["rgb"][0])
    torch.testing.assert_close(inverted["ir"][0, :, 8:88], 1 - plain["ir"][0, :, 8:88])


def test_by_default_sensors_are_dropped_in_every_batch_and_some_pairs_are_shifted():
    shard, shifts = white_boxes(), []
    for seed in range(8):
        plan, inputs = batch(Settings(), shard, seed, count=16)
        lost = {name: x.amax((1, 2, 3)) <= 114.5 / 255 for name, x in inputs.items()}
        assert (lost["rgb"].sum(), lost["ir"].sum(), (lost["rgb"] & lost["ir"]).sum()) == (2, 2, 0)
        shifts += np.abs(plan.views[:, 0] - plan.views[:, 1]).max((1, 2)).tolist()
    assert 5 < np.count_nonzero(shifts) < 30 and max(shifts) <= 0.016 * 128


RIG = Rig([[6.5, 0.2, 20], [-0.2, 6.5, 10], [0, 0, 1]], (384, 512), (48, 64))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rig": RIG, "canvas": "overlap"},
        {"rig": RIG, "canvas": "thermal"},
        {"thermal": ThermalMapping("fixed", 7000, 8000, invert=True)},
    ],
)
def test_training_prepares_frames_as_inference_does(tmp_path, options):
    rgb, counts = make_scene(0, (384, 512)).rgb, make_scene(0, (48, 64)).ir.astype(np.uint16) * 4 + 7004
    write(tmp_path, {"rgb/1.png": rgb, "ir/1.tiff": counts, "labels/1.txt": BOX})
    spec = replace(SPEC, size=(128, 128), **options)
    shard = load_shard(open_dataset(tmp_path, labels_on="thermal").samples, spec, spec.size)
    plan, inputs = batch(NOTHING, shard, count=1, spec=spec)
    for name, expected in network_inputs(spec, make_pair(spec, rgb, counts)).items():
        np.testing.assert_allclose(inputs[name], expected, atol=1e-6)
    assert len(inputs["ir"].unique()) > 50  # not the few levels of the counts' top byte
    if spec.canvas != "overlap":
        np.testing.assert_allclose(plan.targets[0, 0, :4], [48, 40, 80, 88], atol=1e-3)

    _, inputs = batch(replace(NOTHING, drop_sensor=1), shard, spec=spec)
    spec = replace(spec, missing_sensor=True)
    for index, (name, frames) in enumerate({"rgb": (None, counts), "ir": (rgb, None)}.items()):
        np.testing.assert_allclose(
            inputs[name][index], network_inputs(spec, make_pair(spec, *frames))[name][0], atol=1e-6
        )


def test_labels_move_from_the_thermal_camera_to_the_visible_canvas(tmp_path):
    write(tmp_path, {"rgb/1.png": np.zeros((96, 128), np.uint8), "ir/1.png": None, "labels/1.txt": BOX})
    spec = replace(SPEC, rig=Rig([[1, 0, 30], [0, 1, 20], [0, 0, 1]], (96, 128), (48, 64)))
    shard = load_shard(open_dataset(tmp_path, labels_on="thermal").samples, spec, (96, 128))
    assert shard.labels[0][0, :4].tolist() == [54, 32, 70, 56]


def test_a_dataset_past_the_cache_limit_streams_the_same_frames(scenes):
    samples, order, pair = open_dataset(scenes).splits["train"], np.array([5, 2, 7, 0, 1, 3, 6, 4]), 96 * 128 * 4
    cached, streamed = (Frames(samples, SPEC, (96, 128), 2, room * pair) for room in (8, 7))
    assert cached.whole and not streamed.whole
    for (whole, chosen), (shard, places) in zip(cached.batches(order), streamed.batches(order), strict=True):
        assert np.array_equal(whole.pixels[chosen], shard.pixels[places]) and 3 * shard.pixels.nbytes <= 7 * pair
