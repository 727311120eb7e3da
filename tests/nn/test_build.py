import csv

import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d

from rgbt_deploy import InputError, build_model
from rgbt_deploy.nn.blocks import RepConv
from rgbt_deploy.nn.build import folded
from rgbt_deploy.nn.families import FAMILIES
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.joins import _averaging
from tests.models import NETWORKS, lively_model, narrow_model
from tests.shared import shared


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.fixture
def hollow(monkeypatch):
    """Convolutions that neither fill their weights nor compute, which is most of the time to build."""

    def forward(self, x):
        sides = ((side + 2 * self.padding[0] - self.kernel_size[0]) // self.stride[0] + 1 for side in x.shape[2:])
        return x.new_zeros(len(x), self.out_channels, *sides)

    monkeypatch.setattr(torch.nn.Conv2d, "reset_parameters", lambda self: None)
    monkeypatch.setattr(torch.nn.Conv2d, "forward", forward)


@pytest.mark.parametrize("family", FAMILIES)
def test_parameter_counts_equal_the_papers(family, hollow):
    with shared("facts/model_sizes.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert {row["family"] for row in rows} == set(FAMILIES) - {"yolo26"}  # which is newer than the paper
    for row in (row for row in rows if row["family"] == family):
        fusion = {"single": "rgb", "mcf_rgb_main": "mcf"}.get(row["fusion"], row["fusion"].replace("_", "-"))
        main = "rgb" if row["fusion"] == "mcf_rgb_main" else "ir"
        model = build_model(f"{family}{row['scale']}-{fusion}", 3, int(row["ir_channels"]) or 1, main=main)
        found = size(model)
        if family == "ppyoloe":  # three units that never run: two 3x3 kernels, one 1x1, and three BatchNorms each
            found += 3 * (19 * 192 * 192 + 6 * 192)
        if (family, fusion) == ("yolov7", "mid"):  # the paper's is miswired: its head and last RepConv read other maps
            found += size(Detect(512, 256, 512, classes=3, strides=[32, 8, 16], separable=False)) - size(model.head)
            found += size(RepConv(1024, 1024)) - size(RepConv(512, 1024))
        assert found == int(row["parameters"]), row


@pytest.mark.parametrize(
    ("fusion", "options", "stored", "never_run"),
    [
        ("mid", {"join": "add"}, 3_541_273, 0),
        ("mid", {"join": "nin"}, 3_737_881, 0),
        ("mid", {"join": "ctf"}, 5_081_625, 0),
        ("mid", {"join": "tfb"}, 7_066_429, sum(8 * c * c + 11 * c for c in (128, 128, 256))),  # an MLP, three norms
        ("mid", {"join": "cft"}, 13_098_265, 0),
        ("mid", {"pgi": True}, 5_365_794, 16),  # a second copy of the bins' numbers
        ("mid-p3", {"pgi": True}, 4_128_418, 16),
    ],
)
def test_joins_and_pgi_have_the_papers_sizes(fusion, options, stored, never_run, hollow):
    assert size(build_model(f"yolo11n-{fusion}", 3, **options)) == stored - never_run


@pytest.mark.parametrize(
    ("network", "options", "plain"), [("yolo11n", {"pgi": True}, "yolo11n"), ("yolov10n", {}, None)]
)
def test_branches_that_only_train_are_dropped_for_inference(network, options, plain):
    model = folded(build_model(f"{network}-mid-p3", 3, **options))
    assert not [name for name in model.state_dict() if "aux" in name or "pgi" in name]
    assert not plain or size(model) == size(folded(build_model(f"{plain}-mid-p3", 3)))


@pytest.mark.parametrize("network", NETWORKS[1:])
@torch.no_grad()
def test_every_family_runs_and_folds_in_every_fusion_mode(network):
    inputs = {"rgb": torch.rand(2, 3, 64, 96), "ir": torch.rand(2, 1, 64, 96)}
    for fusion in FUSIONS:
        model = narrow_model(network, fusion)
        output = model(**inputs)
        anchors = sum(64 * 96 // stride**2 for stride in model.head.strides)
        assert output.shape == (2, 7, anchors) and not torch.allclose(output[0], output[1], atol=1e-3), fusion
        alone = folded(model)(**{name: frames[1:] for name, frames in inputs.items()})
        # Sorted, since RT-DETR's columns swap on near-ties.
        torch.testing.assert_close(alone[0].sort().values, output[1].sort().values, atol=0.01, rtol=1e-3)


def test_cfts_pooling_is_adaptive_averaging():
    x = torch.rand(1, 2, 5, 20)
    torch.testing.assert_close(_averaging(x, 2, 8) @ x @ _averaging(x, 3, 8).T, adaptive_avg_pool2d(x, 8))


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
        ({"name": "yolo11n-mid", "join": "sum"}, "join is 'sum'.*concat, add"),
        ({"name": "yolo11n-late", "join": "add"}, "only mid fusion"),
        ({"name": "yolo11n-early", "pgi": True}, "PGI is for mid and mid-p3"),
        ({"name": "yolov10n-mid", "pgi": True}, "PGI needs the plain head"),
        ({"name": "yolov3-tiny-mid", "pgi": True}, "PGI needs the plain head"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        build_model(**arguments)


@pytest.mark.parametrize(("scale", "millions"), [("n", 2.4), ("s", 9.5), ("m", 20.4), ("l", 24.8), ("x", 55.7)])
def test_yolo26_has_its_published_size_as_deployed(scale, millions, hollow):
    assert round(size(folded(build_model(f"yolo26{scale}-rgb", 80))) / 1e6, 1) == millions
