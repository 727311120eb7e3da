import cv2
import numpy as np
import pytest
import torch

from rgbt_deploy import InputError
from rgbt_deploy.prediction.features import FeatureMaps
from tests.commands import run_command
from tests.models import narrow_model
from tests.scenes import frames


@pytest.fixture
def inputs():
    random = np.random.default_rng(0)
    return {"rgb": random.random((1, 3, 64, 96), np.float32), "ir": random.random((1, 1, 64, 96), np.float32)}


@pytest.mark.parametrize(
    ("fusion", "titles"),
    [
        *((fusion, ["visible P4", "thermal P4", "fused P4"]) for fusion in ("mid", "late", "score", "share", "mcf")),
        ("mid-p3", ["visible P3", "thermal P3", "fused P4"]),
        ("early", ["fused P4"]),
        ("ir", ["thermal P4"]),
    ],
)
def test_each_map_shows_its_own_sensor_at_its_own_stride(fusion, titles, inputs):
    model = narrow_model("yolov8n", fusion)
    viewer, inputs = FeatureMaps(model, "P4"), {name: inputs[name] for name in model.config.inputs}
    maps, other = viewer.maps(inputs), viewer.maps({**inputs, "ir": 1 - inputs["ir"]})
    assert list(maps) == titles
    for title, found in maps.items():
        assert found.shape == ((8, 12) if title.endswith("P3") else (4, 6))
        sees_thermal = not title.startswith("visible") or fusion == "mcf"  # its second branch reads both
        assert np.allclose(found, other[title], atol=1e-6) != sees_thermal


def test_a_map_is_the_mean_magnitude_of_its_stream(inputs):
    model = narrow_model("yolov8n", "mid")
    with torch.no_grad():
        expected = model.ir(torch.from_numpy(inputs["ir"]))[2][0].abs().mean(0)
    np.testing.assert_allclose(FeatureMaps(model, "p5").maps(inputs)["thermal P5"], expected, atol=1e-4)


def test_a_stage_that_the_model_lacks_is_named():
    with pytest.raises(InputError, match=r"features is 'p3'.*yolov3-tiny-mid.*p4, p5"):
        FeatureMaps(narrow_model("yolov3-tiny", "mid"), "p3")


def test_the_command_draws_three_maps_beside_the_frames(checkpoint, onnx_file, tmp_path, capsys):
    for name, frame in zip(("a.png", "b.png"), frames(96, 128)):
        cv2.imwrite(str(tmp_path / name), frame)
    given = ["--rgb", tmp_path / "a.png", "--ir", tmp_path / "b.png", "--features", "p3", "--device", "cpu"]
    output = ["--output", tmp_path / "out"]
    assert run_command("predict", "--weights", checkpoint, "--imgsz", 128, "--conf", 1, *given, *output) == 0
    tiles = np.hsplit(cv2.imread(str(tmp_path / "out/a_boxes.jpg")).astype(int), 5)
    blurred = [cv2.blur(each.astype(np.float32), (9, 9)) for each in (tiles[0], frames(96, 128)[0])]
    assert np.abs(blurred[0] - blurred[1]).mean() < 3 and all(np.ptp(tile) > 200 for tile in tiles[2:])

    assert run_command("predict", "--weights", onnx_file, *given, *output) == 2 and ".pt" in capsys.readouterr().err
    assert run_command("predict", "--weights", checkpoint, *given) == 2 and "--output" in capsys.readouterr().err
