import pytest
import torch

from rgbt_deploy import InputError, load_model
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.weights.transfer import transfer
from tests.models import lively_model
from tests.shared import msrs_pair, shared

NAMES = ("car", "People", "lamp")


@pytest.fixture(scope="module")
def coco():
    return load_model(shared("weights/yolo11n_coco.pt"))


@pytest.fixture(scope="module")
def grey():
    from rgbt_deploy.frames.images import read_image

    street = read_image(msrs_pair("00111D.jpg")[0])[::3, ::3][:160, :192]
    return torch.from_numpy(street.mean(2, dtype="f") / 255)[None, None]


@pytest.mark.parametrize(("fusion", "ir_channels"), [*((fusion, 1) for fusion in FUSIONS), ("early", 3), ("mid", 3)])
@torch.no_grad()
def test_every_fusion_mode_starts_as_its_source(coco, grey, fusion, ir_channels):
    model, report = transfer(coco, ModelConfig("yolo11", "n", fusion, 3, ir_channels), NAMES)
    expected = coco(grey.repeat(1, 3, 1, 1))[0, [0, 1, 2, 3, 6, 4]]
    found = model.eval()(grey.repeat(1, 3, 1, 1), grey.repeat(1, ir_channels, 1, 1))[0]
    likely = expected[4:].amax(0) > 0.05
    boxes, scores = (1, 0.15) if fusion == "mid-p3" else (0.01, 1e-4)  # its join adds a nearly linear activation
    assert likely.any()
    for stream in found.split(expected.shape[1], 1):
        torch.testing.assert_close(stream[:4, likely], expected[:4, likely], atol=boxes, rtol=0)
        torch.testing.assert_close(stream[4:6], expected[4:], atol=scores, rtol=0)
    assert found[6].max() < 0.05 and (report.kept_classes, report.new_classes) == (["car", "People"], ["lamp"])
    convolutions = [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Conv2d)]
    assert sorted(report.copied + report.adapted + report.left) == sorted(convolutions)
    assert all(name.endswith(".zero") for name in report.left) and len(report.copied) > 0.8 * len(convolutions)


@pytest.mark.parametrize(("fusion", "ir_channels"), [("early", 3), ("mid-p3", 1)])
@torch.no_grad()
def test_a_fused_model_continues_with_its_classes_in_another_order(fusion, ir_channels):
    source, rgb, ir = lively_model(fusion), torch.rand(1, 3, 64, 64), torch.rand(1, 1, 64, 64)
    model, _ = transfer(source, ModelConfig("yolo11", "n", fusion, 2, ir_channels), ("car", "person"))
    found = model.eval()(rgb, ir.repeat(1, ir_channels, 1, 1))
    torch.testing.assert_close(found, source(rgb, ir)[:, [0, 1, 2, 3, 6, 4]], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("scale", "fusion"), [("s", "mid-p3"), ("n", "late")])
def test_weights_that_do_not_fit_are_refused(checkpoint, scale, fusion):
    with pytest.raises(InputError, match="cannot start"):
        transfer(load_model(checkpoint), ModelConfig("yolo11", scale, fusion, 3), NAMES)
