import itertools
from dataclasses import replace

import numpy as np
import pytest

from rgbt_deploy import RGBTEngine, Rig, detect, open_source, source_for
from rgbt_deploy.frames.images import write_image
from tests.cameras import Camera
from tests.rigs import drawn_pair


@pytest.fixture
def engine(onnx_file):
    with RGBTEngine(onnx_file, device="cpu") as engine:
        yield engine


def test_boxes_stay_in_visible_pixels_while_the_visible_camera_is_down(engine):
    engine.spec = replace(engine.spec, missing_sensor=True)
    rgb = Camera(size=(288, 384))
    with source_for(engine, rgb, Camera(colour=False), tolerance=2) as source:
        results = detect(engine, source, conf=0.01)
        next(result for result in results if result.states == {"rgb": "ok", "ir": "ok"})
        rgb.mode = "unplugged"
        result = next(result for result in results if result.states["rgb"] == "reconnecting")
    alone = engine.infer(None, result.pair.ir, conf=0.01)
    assert len(alone)
    np.testing.assert_allclose(result.found.boxes, alone.boxes * 3, rtol=1e-5)
    np.testing.assert_array_equal(result.found.ir_boxes, alone.boxes)
    assert result.picture().shape == (288, 768, 3)
    assert result.to_dict()["states"] == {"rgb": "reconnecting", "ir": "ok"}
    assert result.to_dict()["time"] == pytest.approx(result.time)


def test_a_sensor_that_the_model_does_not_read_is_called_unused(engine, caplog):
    engine.spec = replace(engine.spec, inputs=engine.spec.inputs[:1])
    with open_source(Camera(), Camera(colour=False), tolerance=2) as source:
        states = [result.states for result in itertools.islice(detect(engine, source), 3)]
    assert states == [{"rgb": "ok", "ir": "unused"}] * 3
    assert caplog.text.count(".onnx has no ir input") == 1


def test_a_model_that_needs_both_sensors_waits_for_them(engine, caplog):
    engine.spec = replace(engine.spec, missing_sensor=False)
    ir = Camera(colour=False)

    def plug_in_again(record):
        if "reconnecting" in record.getMessage():
            ir.mode = "ok"
        return True

    caplog.handler.addFilter(plug_in_again)
    try:
        with source_for(engine, Camera(), ir, tolerance=2) as source:
            for result in detect(engine, source):
                assert result.pair.ir is not None
                if result.index == 0:
                    ir.mode = "unplugged"
                if ir.opened > 1:
                    break
    finally:
        caplog.handler.removeFilter(plug_in_again)
    assert ir.opened > 1


def test_cameras_are_asked_for_the_rigs_sizes(engine):
    engine.spec = replace(engine.spec, rig=Rig(np.eye(3), (1080, 1920), (512, 640)))
    with source_for(engine, Camera(), Camera(), ir_size=(514, 640)) as source:
        assert (source.options.rgb_size, source.options.ir_size) == ((1080, 1920), (514, 640))


def test_an_engines_channel_order_does_not_change_what_a_source_shows_it(engine, onnx_file, tmp_path):
    paths = tmp_path / "a.png", tmp_path / "b.png"
    for path, frame in zip(paths, drawn_pair(0, (96, 128))):
        write_image(path, frame)
    with RGBTEngine(onnx_file, device="cpu", channel_order="rgb") as other:
        (result,) = detect(other, open_source(*paths))
    assert len(result.found)
    assert result.found.to_list() == engine.infer(*paths).to_list()
    assert next(engine.stream(open_source(*paths))).to_list() == result.found.to_list()
