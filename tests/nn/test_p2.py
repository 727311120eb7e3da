"""A level at stride 4."""

from dataclasses import replace

import pytest
import torch

from rgbt_deploy import InputError, build_model, load_model, save_model
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.weights.transfer import transfer

FRAMES = torch.rand(1, 3, 64, 96), torch.rand(1, 1, 64, 96)
ANCHORS = 16 * 24 + 8 * 12 + 4 * 6 + 2 * 3


@pytest.mark.parametrize("name", [*(f"yolo11n-{fusion}" for fusion in FUSIONS), "yolo12n-mid", "yolo26n-mid-p3-obb"])
def test_every_mode_has_the_level_and_uses_all_its_weights(name):
    model = build_model(name, 2, p2=True).eval()
    predictions = model(*FRAMES)
    assert predictions.shape[2] == ANCHORS * (2 if name.endswith("score") else 1)
    predictions.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


@pytest.mark.parametrize("fusions", [("rgb", "mid-p3"), ("rgb", "score"), ("mid", "mid"), ("score", "score")])
def test_three_level_weights_keep_their_levels(fusions, tmp_path):
    source = build_model(f"yolov8n-{fusions[0]}", 2)
    model, report = transfer(source, replace(source.config, fusion=fusions[1], p2=True), source.spec.class_names)
    for ours, theirs in ((-1, -1), (1, 0)):
        assert torch.equal(model.head.box[ours][1].conv.weight, source.head.box[theirs][1].conv.weight)
    assert "head.box.0.2" in report.left and any(".finer.p2." in name for name in report.left)
    assert not any("bottom_up" in name or "stages" in name for name in report.left)
    save_model(model, tmp_path / "p2.pt")
    assert load_model(tmp_path / "p2.pt").eval()(*FRAMES).isfinite().all()


@pytest.mark.parametrize("name", ["yolov5n-mid", "yolo11n-mid-seg", "yolo11n-mid-cls"])
def test_a_network_that_cannot_have_it_says_so(name):
    with pytest.raises(InputError, match="p2"):
        build_model(name, 2, p2=True)
