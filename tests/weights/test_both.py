"""modality="both"."""

import numpy as np
import pytest
import torch

from rgbt_deploy import InputError, RGBTEngine, evaluate, export, load_model, save_model
from rgbt_deploy.weights.both import for_both_sensors
from tests.models import lively_model, narrow_model
from tests.shared import msrs_dataset, msrs_pair, shared


@pytest.mark.parametrize(
    ("network", "sensor"), [("yolo11n", "rgb"), ("yolo11n", "ir"), ("yolov10n", "rgb"), ("ppyoloe-s", "rgb")]
)
@torch.no_grad()
def test_each_stream_gives_what_the_source_does_of_its_frame(network, sensor):
    source = narrow_model(network, sensor)
    model = for_both_sensors(source).eval()
    rgb = torch.rand(1, 1, 64, 64).repeat(1, 3, 1, 1)
    ir = torch.rand(1, 1, 64, 64)
    visible, thermal = model(rgb, ir).chunk(2, 2)
    if sensor == "rgb":
        stem = next(layer for layer in source.trunk.modules() if isinstance(layer, torch.nn.Conv2d))
        torch.testing.assert_close(visible, source(rgb), atol=1e-3, rtol=1e-3)
        # The black that pads the thermal frame is white once it is inverted.
        stem.padding = 0
        stem.register_forward_pre_hook(lambda _, x: torch.nn.functional.pad(x[0], [1] * 4, value=1))
        torch.testing.assert_close(thermal, source(1 - ir.repeat(1, 3, 1, 1)), atol=1e-3, rtol=1e-3)
    else:
        torch.testing.assert_close((visible, thermal), (source(ir=rgb[:, :1]), source(ir=ir)), atol=1e-3, rtol=1e-3)
    assert model.spec.postprocess == "nms" and model.spec.missing_sensor


@pytest.mark.parametrize(("name", "fused"), [("rgb-pose", "score-pose"), ("rgb-cls", "late-cls")])
def test_other_tasks_read_both_frames_too(name, fused, tmp_path):
    save_model(lively_model(name), tmp_path / "one.pt")
    rgb, ir = np.random.default_rng(0).integers(0, 255, (2, 64, 64, 3), np.uint8)
    with RGBTEngine(tmp_path / "one.pt", modality="both", imgsz=64) as engine:
        assert engine.spec.model == f"yolo11n-{fused}"
        both = engine.predictions(rgb, ir)
        assert (both != engine.predictions(rgb // 2, ir)).any() and (both != engine.predictions(rgb, ir // 2)).any()


def test_coco_weights_beat_either_sensor_alone(tmp_path):
    data = msrs_dataset(tmp_path)
    scores = {
        modality: evaluate(shared("weights/yolo11n_coco.pt"), data, split="all", modality=modality, imgsz=480)
        for modality in ("rgb", "ir", "both")
    }
    assert scores["both"].ap50 > max(scores["rgb"].ap50, scores["ir"].ap50)


def test_its_export_finds_the_same_objects(tmp_path):
    weights = shared("weights/yolo11n_coco.pt")
    file = export(weights, modality="both", format="onnx", imgsz=(256, 320), output=tmp_path).files["onnx"]
    with RGBTEngine(file) as exported, RGBTEngine(weights, modality="both", imgsz=(256, 320)) as source:
        assert exported.spec.iou == 0.6 and "AGPL" in exported.spec.origin.licence
        found, expected = (engine.infer(*msrs_pair("00111D.jpg")) for engine in (exported, source))
        assert found.labels == expected.labels != []
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.1)


def test_a_fused_model_is_refused(checkpoint):
    with pytest.raises(InputError, match="reads both sensors already"):
        load_model(checkpoint, modality="both")
