"""Real plans, built by whichever TensorRT is installed. TensorRT-RTX builds without a GPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rgbt_deploy import BackendError, ExportError, ModelFileError, RGBTEngine, export
from rgbt_deploy.export.native.gpus import KNOWN_GPUS
from rgbt_deploy.export.onnx_file import _as_float16
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.export.tensorrt import accumulation_noise, build_plan
from rgbt_deploy.frames.pair import network_inputs
from rgbt_deploy.frames.probe import probe_pair
from rgbt_deploy.nn.build import folded
from rgbt_deploy.runtime.backends.pytorch import host_network
from rgbt_deploy.runtime.onnx_model import read_onnx
from rgbt_deploy.runtime.trt import find_tensorrt, plan_metadata, plan_name
from rgbt_deploy.tasks import TASKS
from tests.models import lively_model


@pytest.fixture(scope="module")
def trt():
    try:
        builder_for("engine")
    except BackendError as error:
        pytest.skip(str(error))
    return find_tensorrt()


@pytest.mark.parametrize("options", [{}, {"fp16": True}, {"fp16": True, "dynamic": True, "batch": 4}])
def test_a_plan_builds_and_describes_itself(trt, onnx_file, tmp_path, options):
    path = export(onnx_file, format="engine", output=tmp_path, **options).files["engine"]
    plan = path.read_bytes()
    assert plan[1:4] == b"trt", "nothing may precede the plan"
    metadata = plan_metadata(plan, path)
    assert metadata.spec.class_names == ("person", "bicycle", "car")
    assert (metadata.spec.batch, metadata.built["version"]) == (options.get("batch", 1), trt.version)
    assert len(metadata.reference.boxes) >= 64


def test_a_plan_from_another_version_names_both_and_the_command(trt, small_onnx, tmp_path, monkeypatch):
    path = export(small_onnx, format="engine", output=tmp_path).files["engine"]
    built = trt.version
    monkeypatch.setattr(trt, "version", "12.0.0")
    with pytest.raises(
        ModelFileError, match=rf"built by \S+ {built}, but this machine has \S+ 12.0.0.*small.onnx --format engine"
    ):
        RGBTEngine(path)


def test_the_name_carries_many_classes_and_a_sample_that_still_catches_errors(onnx_file):
    _, metadata = read_onnx(onnx_file)
    random = np.random.default_rng(0)

    def with_classes(count):
        names = tuple("".join(random.choice(list("etaoinshrdlu"), 8)) for _ in range(count))
        return replace(metadata, spec=replace(metadata.spec, class_names=names, outputs=TASKS["detect"].outputs(count)))

    stored = plan_metadata(b"plan" + plan_name(many := with_classes(300)).encode() + b"\0more", "m.engine")
    assert stored.spec == many.spec
    with RGBTEngine(onnx_file, device="cpu") as engine:
        assert engine.mismatch(stored.reference) is None
        assert "boxes" in engine.mismatch(replace(stored.reference, boxes=stored.reference.boxes + 2))
    with pytest.raises(ExportError, match="2000 classes do not fit"):
        plan_name(with_classes(2000))


def test_turing_gets_a_plan_of_its_own(trt, small_onnx):
    source = prepare_source(small_onnx, [])
    plan = build_plan(trt, KNOWN_GPUS[75], None, source, [])
    assert plan_metadata(plan, "m.engine").built["arch"] == 75


def summing_in_float16(model):
    """Each convolution rounds its sums after every 16 products, as a tensor core does if it accumulates in float16."""
    import torch

    def forward(conv, x):
        shape = torch.nn.Conv2d.forward(conv, x).shape
        pixels = torch.nn.functional.unfold(x, conv.kernel_size, 1, conv.padding, conv.stride)[0]
        weights, sums = conv.weight.flatten(1), torch.zeros(shape[1], pixels.shape[1])
        for start in range(0, len(pixels), 16):
            sums = torch.addmm(sums, weights[:, start : start + 16], pixels[start : start + 16]).half().float()
        return (sums + (0 if conv.bias is None else conv.bias[:, None])).view(shape)

    model = _as_float16(model)
    for conv in model.modules():
        if isinstance(conv, torch.nn.Conv2d) and conv.groups == 1:
            conv.forward = partial(forward, conv)
    return model


def test_a_wide_model_may_sum_in_float16_but_not_have_a_wrong_layer():
    model = folded(lively_model(network="yolov3"))
    graph, metadata = prepare_source(model, [], fp16=True, imgsz=(96, 128))
    spec = metadata.spec.with_dtype("float32")
    inputs, reference = network_inputs(spec, probe_pair(spec, 0)), metadata.reference

    def output():
        return host_network(summing_in_float16(model), "cpu")(inputs)[0][0]

    rounded, widened = output(), reference.widened(accumulation_noise(graph.graph))
    assert reference.mismatch(rounded, "float16") and not widened.mismatch(rounded, "float16")
    middle = [weight for weight in model.parameters() if weight.ndim == 4][60]
    middle.data[::8] *= 0.5
    assert widened.mismatch(output(), "float16")
