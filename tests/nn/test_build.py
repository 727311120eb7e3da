import csv

import pytest
import torch

from rgbt_deploy import InputError, build_model
from rgbt_deploy.nn.build import folded
from rgbt_deploy.nn.fusion import FUSIONS
from tests.models import lively_model
from tests.shared import shared


def test_parameter_counts_equal_the_papers(monkeypatch):
    monkeypatch.setattr(torch.nn.Conv2d, "reset_parameters", lambda self: None)  # most of the time to build
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda self, x: x.new_zeros(1, self.out_channels, 1, 1))
    with shared("facts/model_sizes.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["family"] == "yolo11"]
    assert len(rows) == 80
    for row in rows:
        fusion = {"single": "rgb", "mcf_rgb_main": "mcf"}.get(row["fusion"], row["fusion"].replace("_", "-"))
        main = "rgb" if row["fusion"] == "mcf_rgb_main" else "ir"
        model = build_model(f"yolo11{row['scale']}-{fusion}", 3, int(row["ir_channels"]) or 1, main=main)
        assert sum(p.numel() for p in model.parameters()) == int(row["parameters"]), row


@pytest.mark.parametrize("ir_channels", [1, 3])
@pytest.mark.parametrize("fusion", FUSIONS)
def test_each_input_that_a_model_has_moves_its_output(fusion, ir_channels):
    model = lively_model(fusion, ir_channels)
    inputs = {"rgb": torch.rand(2, 3, 64, 96), "ir": torch.rand(2, ir_channels, 64, 96)}
    with torch.no_grad():
        output = model(**inputs)
        assert output.shape == (2, 7, 252 if fusion == "score" else 126)
        for name, frames in inputs.items():
            moved = model(**{**inputs, name: torch.cat([frames[:1], 1 - frames[1:]])})
            assert torch.allclose(moved[0], output[0], atol=1e-3), "pairs in a batch must not mix"
            assert torch.allclose(moved[1], output[1], atol=1e-3) != (name in model.config.inputs)
        torch.testing.assert_close(folded(model)(**inputs), output, atol=0.01, rtol=1e-3)


@pytest.mark.parametrize("main", ["rgb", "ir"])
def test_fresh_mcf_ignores_its_second_sensor(main):
    model = lively_model("mcf", main=main)
    for name, parameter in build_model("yolo11n-mcf", 3, main=main).named_parameters():
        if ".zero." in name:
            model.get_parameter(name).data.copy_(parameter)
    inputs = {"rgb": torch.rand(1, 3, 64, 64), "ir": torch.rand(1, 1, 64, 64)}
    other = "ir" if main == "rgb" else "rgb"
    assert torch.equal(model(**inputs), model(**{**inputs, other: 1 - inputs[other]}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "yolo11q-mid"}, "no model named 'yolo11q-mid'.*yolo11n"),
        ({"name": "yolo11n"}, "Fusions: rgb, ir"),
        ({"name": "yolo11n-mid", "ir_channels": 2}, "ir_channels is 2"),
        ({"name": "yolo11n-mid", "num_classes": 0}, "num_classes is 0"),
        ({"name": "yolo11n-mid", "num_classes": 2, "class_names": ["a"]}, "class_names has 1"),
        ({"name": "yolo11n-mcf", "main": "thermal"}, "main is 'thermal'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        build_model(**arguments)
