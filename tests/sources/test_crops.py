"""Both views in one picture or video, and a rig at another resolution."""

import json

import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError, RGBTEngine, Rig, open_source
from rgbt_deploy.frames.images import write_image
from tests.cameras import write_video
from tests.commands import run_command
from tests.rigs import drawn_pair


def test_one_picture_gives_what_its_two_halves_do(tmp_path, onnx_file):
    rgb, ir = drawn_pair(0, (192, 256))
    write_image(tmp_path / "both.png", np.hstack([np.dstack([ir] * 3), rgb]))
    crops = "--rgb-crop", 256, 0, 256, 192, "--ir-crop", 0, 0, 256, 192
    with RGBTEngine(onnx_file, device="cpu") as engine:
        expected = engine.infer(rgb, ir).to_list(ir=True)
    for names in (["--rgb"], ["--ir"], ["--rgb", "--ir"]):
        sources = [part for name in names for part in (name, tmp_path / "both.png")]
        options = "--weights", onnx_file, "--device", "cpu", "--json", tmp_path / "found.json"
        assert run_command("predict", *options, *sources, *crops, "--output", tmp_path / "out") == 0
        assert json.loads((tmp_path / "found.json").read_text())["detections"] == expected != []


def test_one_video_is_decoded_once_for_both_views(tmp_path):
    write_video(tmp_path / "both.avi", 30, 5)
    with open_source(tmp_path / "both.avi", rgb_crop=(0, 0, 16, 12), ir_crop=(16, 4, 8, 6)) as source:
        pairs = list(source)
    assert [(pair.rgb.shape, pair.ir.shape, pair.skew) for pair in pairs] == [((12, 16, 3), (6, 8, 3), 0)] * 5
    assert all(pair.rgb.base is pair.ir.base and pair.states == {"rgb": "ok", "ir": "ok"} for pair in pairs)


@pytest.mark.parametrize(
    ("crops", "message"),
    [
        ({"rgb_crop": (0, 0, 5000, 10)}, "reaches x 5000"),
        ({"rgb_crop": (0, 0, 10)}, "Pass x, y, width and height"),
        ({"ir_crop": (0, 0, 10, 10)}, "no ir source"),
    ],
)
def test_a_crop_that_cannot_be_is_refused(tmp_path, crops, message):
    write_video(tmp_path / "both.avi", 30, 2)
    with pytest.raises(InputError, match=message):
        next(open_source(tmp_path / "both.avi", **crops))


def test_a_rig_serves_the_same_views_at_another_resolution(onnx_file):
    rgb, ir = drawn_pair(0, (192, 256))
    ir = cv2.resize(ir, (128, 96), interpolation=cv2.INTER_AREA)
    rig = Rig([[1.5, 0.05, 20], [-0.05, 1.5, 30], [0, 0, 1]], (192, 256), (96, 128))
    large = [frame.repeat(2, 0).repeat(2, 1) for frame in (rgb, ir)]
    with RGBTEngine(onnx_file, device="cpu", rig=rig) as engine:
        small_placement = engine.infer(rgb, ir).placement
        large_placement = engine.infer(*large).placement
        with pytest.raises(InputError, match="another shape"):
            engine.infer(rgb, ir[:, :96])
    box = np.array([[60, 50, 120, 130]], np.float32)
    expected = small_placement.convert(box, "rgb", "ir") * 2
    np.testing.assert_allclose(large_placement.convert(box * 2, "rgb", "ir"), expected, atol=0.01)
