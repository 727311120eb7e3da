"""Every family, join and PGI the whole way: transfer, train, validate, export and infer."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from rgbt_deploy import BackendError, InputError, RGBTEngine, evaluate, export, load_model, save_model, train
from rgbt_deploy.data.synthetic import CLASS_NAMES, make_scene
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.joins import JOINS
from rgbt_deploy.training.losses import loss_for
from rgbt_deploy.weights.transfer import transfer
from tests.models import NETWORKS, narrow_model

CASES = [
    *((network, {"model": "mid-p3"}) for network in NETWORKS[1:]),
    *(("yolov4-tiny", {"model": "mid", "join": join}) for join in JOINS if join != "concat"),
    ("yolo11n", {"model": "mid-p3", "pgi": True}),
]
every_case = pytest.mark.parametrize(("network", "options"), CASES, ids=[f"{n}-{[*o.values()][-1]}" for n, o in CASES])


def has_tensorrt():
    try:
        return bool(builder_for("engine"))
    except BackendError:
        return False


@every_case
def test_every_family_trains_exports_and_infers(quick, tmp_path, network, options):
    save_model(narrow_model(network, "rgb"), start := tmp_path / "start.pt")  # thin, and so is what it starts
    run = train(**options, **quick, weights=start, weight_decay=0, output=tmp_path / "run")
    model, row = load_model(run.best), run.history[-1]
    assert all(0 < row[name] < math.inf for name in loss_for(model.head).names)
    assert (model.config.join, model.config.pgi) == (options.get("join", "concat"), options.get("pgi", False))
    before = load_model(start).get_submodule("trunk.stages.1").parameters()
    after = model.get_submodule("trunk.stages.1" if "join" not in options else "rgb.stages.1").parameters()
    assert not torch.equal([*before][-1], [*after][-1])

    files = export(run.best, format="onnx,engine" if has_tensorrt() else "onnx").files
    frames = make_scene(0, (48, 64))[:2]
    with RGBTEngine(files["onnx"], device="cpu") as exported, RGBTEngine(run.best, device="cpu") as eager:
        found, expected = (engine.infer(*frames, conf=0, iou=1, max_det=1000) for engine in (exported, eager))
        assert exported.spec.size == (64, 64) and evaluate(exported, quick["data"]).ap >= 0
    assert len(found) == len(expected) > 0
    np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(expected.boxes, 0), atol=0.05)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)
    assert found.placement.inner.height == (64 if "rtdetr" in network else 48), "RT-DETR's frames are stretched"


@pytest.mark.parametrize(("network", "join"), [("rtdetr-r50", "tfb"), ("yolov3-tiny", "ctf"), ("yolov3-tiny", "cft")])
def test_transformers_export_in_float16_and_keep_a_batchs_pairs_apart(network, join, tmp_path):
    options = {"format": "onnx", "fp16": True, "dynamic": True, "imgsz": (128, 160), "output": tmp_path}
    rgbs, irs = zip(*(make_scene(seed, (128, 160))[:2] for seed in range(2)))
    with RGBTEngine(export(narrow_model(network, "mid", join=join), **options).files["onnx"], device="cpu") as engine:
        for together, *pair in zip(engine.infer_batch(rgbs, irs, conf=0, max_det=20), rgbs, irs):
            np.testing.assert_allclose(together.scores, engine.infer(*pair, conf=0, max_det=20).scores, rtol=1e-3)


@pytest.mark.parametrize("network", ["yolov10n", "rtdetr-r50"])
def test_mcf_trains_through_a_frozen_head_with_its_own_loss(quick, tmp_path, network):
    source = narrow_model(network, "ir")
    source.spec = replace(source.spec, class_names=CLASS_NAMES)
    save_model(source, start := tmp_path / "start.pt")
    model = load_model(train("mcf", **quick, weights=start, output=tmp_path / "run").last)
    torch.testing.assert_close(model.head.state_dict(), source.head.state_dict(), atol=0, rtol=0)
    assert model.get_parameter("aux.joins.0.zero.weight").any()


@pytest.mark.parametrize("network", NETWORKS[1:])
@torch.no_grad()
def test_every_family_starts_a_fused_model_as_its_source(network):
    source, grey = narrow_model(network, "rgb"), torch.nn.functional.interpolate(torch.rand(1, 1, 16, 24), (64, 96))
    expected = source(grey.repeat(1, 3, 1, 1))[0, [0, 1, 2, 3, 6, 4]]
    for fusion in ("share", "mcf"):
        config = ModelConfig(source.config.family, source.config.scale, fusion, 2)
        found = transfer(source, config, ("car", "person"))[0].eval()(grey.repeat(1, 3, 1, 1), grey)[0]
        if "rtdetr" not in network:  # whose choice of tokens depends on the classes
            torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
        else:
            nearest = torch.cdist(found[:4].T, expected[:4].T).argmin(1)
            torch.testing.assert_close(found, expected[:, nearest], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("network", "options"), [("yolov10n", {}), ("yolo11n", {"pgi": True}), ("rtdetr-r50", {})])
def test_every_weight_of_the_heads_with_their_own_loss_gets_a_gradient(network, options):
    model = narrow_model(network, **options).train()
    targets = torch.tensor([[[4.0, 4, 60, 60, 0, 0], [8, 8, 24, 30, 2, 0]]] * 2)
    loss_for(model.head)(model(torch.rand(2, 3, 64, 64), torch.rand(2, 1, 64, 64)), targets).sum().backward()
    assert not [name for name, each in model.named_parameters() if each.requires_grad and each.grad is None]


def test_yolov10s_main_head_learns_one_anchor_per_object_and_leaves_the_neck_alone():
    model = narrow_model("yolov10n", "rgb").train()
    for branch in model.head.box:
        branch[2].bias.data = -0.5 * torch.arange(16.0).repeat(4)  # boxes near the object's size
    main, auxiliary = model(torch.rand(2, 3, 64, 64))
    loss = loss_for(model.head)((main, auxiliary), torch.tensor([[[12.0, 12, 52, 52, 1, 0]]] * 2)).sum()

    def taught(logits):
        gradients = torch.autograd.grad(loss, [boxes for boxes, _ in logits], retain_graph=True)
        return sum(int(each.any(1).sum()) for each in gradients)

    assert (taught(main), taught(auxiliary)) == (2, 20)
    stem = model.get_parameter("trunk.stages.0.0.conv.weight")
    assert torch.autograd.grad(main[0][0].sum(), stem, allow_unused=True) == (None,)


def test_a_run_with_dropout_and_hints_repeats_exactly(quick, tmp_path):
    save_model(narrow_model("rtdetr-r50", "mid", join="ctf"), start := tmp_path / "start.pt")
    first, second = (load_model(train(**quick, weights=start, output=tmp_path / name).last) for name in "ab")
    assert first.config.join == "ctf"
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"join": "sum"}, "join is 'sum'"), ({"join": "add"}, "only mid fusion"), ({"model": "late", "pgi": True}, "PGI")],
)
def test_a_join_or_pgi_that_does_not_suit_is_named(quick, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(**quick, **options, output=tmp_path)
