"""The native engine's machine code for the heads that say more than a box, against ONNX Runtime."""

import numpy as np
import pytest
import torch

from rgbt_deploy import RGBTEngine, export
from rgbt_deploy.nn.build import build
from tests.models import enliven, narrow_config
from tests.scenes import frames

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("network", "task", "options"),
    [
        pytest.param("yolov8n", "obb", {}, marks=pytest.mark.slow),
        ("yolov8n", "pose", {"keypoints": (5, 3)}),
        ("yolov8n", "segment", {}),
    ],
)
def test_outputs_and_results_in_float16_and_a_batch(tmp_path, network, task, options):
    torch.manual_seed(0)
    model = enliven(build(narrow_config(network, "early", 32, task=task, **options), "abc"))
    files = export(model, format="onnx,native", fp16=True, imgsz=(32, 64), batch=2, output=tmp_path).files  # and checks
    pairs = [frames(32, 64, seed) for seed in range(2)]
    with RGBTEngine(files["native"], check=False) as native, RGBTEngine(files["onnx"], device="cpu") as reference:
        found, expected = (engine.infer_batch(*zip(*pairs), conf=0, max_det=3)[1] for engine in (native, reference))
    nearest = np.abs(found.boxes[:1] - expected.boxes).max(1).argmin()
    field = {"obb": "corners", "pose": "keypoints", "segment": "masks"}[task]
    ours, theirs = (np.asarray(getattr(result, field), float) for result in (found, expected))
    assert np.abs(ours[0] - theirs[nearest]).mean() < (0.01 if task == "segment" else 0.1) and ours.any()
