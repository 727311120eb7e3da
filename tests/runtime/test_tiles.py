"""Tiles, around a stand-in network that boxes each bright blob of its input."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError, RGBTEngine, Rig, evaluate
from rgbt_deploy.data.synthetic import write_scenes
from rgbt_deploy.frames.geometry import place
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.frames.tiles import views_of
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.host import HostPipeline
from rgbt_deploy.runtime.tiles import run_tiled
from rgbt_deploy.tasks import TASKS
from rgbt_deploy.tasks.selection import Selection, checked_selection
from tests.gpu import bare_pipeline, bare_spec
from tests.scenes import frames, smooth

SIZE = 96, 128


def blobs(inputs):
    """A smaller piece scores higher, which is the harder case."""
    predictions = np.zeros((len(inputs["ir"]), 8, 64), np.float32)
    for image, picture in zip(predictions, inputs["ir"][:, 0]):
        for anchor, (x, y, width, height, area) in enumerate(
            cv2.connectedComponentsWithStats(np.uint8(picture > 0.7))[2][1:]
        ):
            image[:5, anchor] = x + width / 2, y + height / 2, width, height, 0.5 + 1 / (2 + area)
    return [predictions]


def tiled(spec, ir):
    pair = make_pair(spec, np.zeros((*ir.shape, 3), np.uint8), ir)
    pipeline = HostPipeline(spec, lambda inputs: [blobs(inputs)[0][:, : spec.outputs[0].channels]])
    return TASKS[spec.task].result(spec, run_tiled(pipeline, spec, pair, Selection()), pair.placement, Selection())


def test_the_windows_cover_any_frame_and_overlap():
    for size in np.random.default_rng(0).integers(10, 900, (50, 2)).tolist():
        whole, *windows = views_of(bare_spec(SIZE), place(SIZE, tuple(size), tuple(size)))
        covered = np.zeros(size, bool) | (not windows)
        for view in windows:
            left, top, width, height = view.window
            assert view.scale == (1, 1) and left + width <= size[1] and top + height <= size[0]
            covered[top + 9 * (top > 0) : top + height, left + 12 * (left > 0) : left + width] = True
        assert covered.all() and whole.window == (0, 0, *size[::-1])


@pytest.mark.parametrize("batch", [1, 4])
def test_an_object_of_any_size_at_any_place_gives_one_box(batch):
    random = np.random.default_rng(batch)
    for _ in range(150):
        ir = np.zeros((300, 400), np.uint8)
        width, height = np.exp(random.uniform(1.6, 4.8) + random.uniform(-0.5, 0.5, 2)).astype(int)
        x, y = random.integers((400 - width, 300 - height))
        ir[y : y + height, x : x + width] = 255
        found = tiled(bare_spec(SIZE, batch=batch), ir)
        np.testing.assert_allclose(found.boxes, [[x, y, x + width, y + height]], atol=4)


def test_turned_boxes_come_back_in_the_frames_pixels():
    ir = np.zeros((300, 400), np.uint8)
    ir[200:208, 310:322] = 255
    spec = replace(bare_spec(SIZE), task="obb", outputs=TASKS["obb"].outputs(3))
    np.testing.assert_allclose(tiled(spec, ir).rotated, [[316, 204, 12, 8, 0]], atol=0.1)


def test_counts_have_one_mapping_for_the_whole_frame():
    counts = np.tile(np.linspace(7000, 9000, 400), (300, 1)).astype(np.uint16)
    (box,) = tiled(bare_spec(SIZE), counts).boxes  # by its own range, each window would have a bright end
    np.testing.assert_allclose(box, [280, 0, 400, 300], atol=4)


def test_a_window_through_a_rig_is_that_part_of_the_whole_warp():
    rig = Rig([[2.1, 0.05, -9], [-0.05, 2.1, 4], [0, 0, 1]], (192, 256), (96, 128))
    rgb, ir = frames(192, 256)[0], smooth(frames(96, 128)[1])
    large = bare_spec((192, 256), rig=rig)
    whole = network_inputs(large, make_pair(large, rgb, ir))
    spec = bare_spec(SIZE, rig=rig)
    pair = make_pair(spec, rgb, ir)
    for view in views_of(spec, pair.placement)[1:]:
        left, top, width, height = view.window
        for name, planes in network_inputs(spec, pair._replace(placement=view)).items():
            np.testing.assert_allclose(planes, whole[name][..., top : top + height, left : left + width], atol=0.01)


@pytest.mark.gpu
def test_on_a_gpu_the_frames_are_uploaded_once_and_the_windows_run_as_a_batch(monkeypatch):
    rig = Rig([[2, 0, 3], [0, 2, 1], [0, 0, 1]], (100, 150), (50, 75))
    spec = bare_spec(rig=rig, batch=5)
    rgb, ir = frames(100, 150)[0], smooth(frames(50, 75)[1])
    pair = make_pair(spec, rgb, ir)
    views = views_of(spec, pair.placement)
    sizes = []
    upload = cu.MemcpyHtoDAsync
    with bare_pipeline(spec) as (pipeline, inputs):
        monkeypatch.setattr(cu, "MemcpyHtoDAsync", lambda *given: (sizes.append(given[2]), upload(*given)))
        assert len(pipeline.run_views(pair, views, Selection())) == len(views) == 5
        for index, view in enumerate(views):
            for name, expected in network_inputs(spec, pair._replace(placement=view)).items():
                assert np.abs(inputs()[name][index] - expected[0]).max() < 1.2 / 255
    assert sizes.count(rgb.nbytes) == sizes.count(ir.nbytes) == 1


def test_each_way_of_calling_gives_the_same(onnx_file):
    pair = frames(200, 260)
    with RGBTEngine(onnx_file, device="cpu") as engine:
        expected = engine.infer(*pair, tile=True).to_list()
        results = [*engine.stream([pair] * 2, tile=True), *engine.infer_batch(*zip(pair), tile=True)]
        assert [found.to_list() for found in results] == [expected] * 3 and expected != engine.infer(*pair).to_list()
        assert engine.infer(*frames(*SIZE), tile=True).to_list() == engine.infer(*frames(*SIZE)).to_list()
        with pytest.raises(InputError, match="Leave out tile"):
            checked_selection(replace(engine.spec, task="segment"), **Selection(tile=True).keywords(), unknown={})


def test_training_takes_windows_at_full_resolution(tmp_path, monkeypatch):
    from rgbt_deploy import train
    from rgbt_deploy.training import frames as training_frames

    shards = []
    load = training_frames.load_shard
    monkeypatch.setattr(
        training_frames, "load_shard", lambda *given: shards.append((given[0], load(*given))) or shards[-1][1]
    )
    data = write_scenes(tmp_path, 2, 1)
    run = train("yolo11n-early", data, epochs=1, imgsz=160, batch=4, tile=True, quiet=True, output=tmp_path / "run")
    samples, shard = shards[0]
    assert shard.size == (160, 160) and [sample.view for sample in samples] == [*range(7)] * 2
    np.testing.assert_array_equal(shard.pixels[1, ..., 2::-1], samples[1].frames()[0][:160, :160])
    assert evaluate(run.last, data, tile=True).ap_by_size
