"""Building, importing, transferring and exporting the models of the other tasks."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from rgbt_deploy import BackendError, InputError, ModelFileError, RGBTEngine, build_model, export, load_model
from rgbt_deploy.errors import UnsupportedOperator
from rgbt_deploy.export.native.lower import lower
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.runtime.onnx_model import read_onnx
from rgbt_deploy.runtime.trt import plan_metadata
from rgbt_deploy.weights.transfer import transfer
from tests.models import lively_model
from tests.shared import parity_cases, shared, unpack_checkpoint

SUFFIXES = ["seg", "pose", "cls"]


@pytest.mark.parametrize("backend", ["pytorch", "onnxruntime"])
@pytest.mark.parametrize(("suffix", "parameters"), [("seg", 4_048_249), ("pose", 4_079_908)])
def test_the_papers_checkpoints_give_its_outputs(suffix, parameters, backend, tmp_path):
    name = f"yolo11n-mid-{suffix}"
    path, ((bgr, ir, expected),) = unpack_checkpoint(name, tmp_path), parity_cases(name)
    if backend == "onnxruntime":
        path = export(path, format="onnx", imgsz=(96, 128)).files["onnx"]
    else:
        assert sum(tensor.numel() for tensor in load_model(path).parameters()) == parameters
    with RGBTEngine(path, device="cpu", imgsz=(96, 128)) as engine:
        outputs = engine.outputs(bgr, ir)
    limits = [0.01] * 4 + [1e-4] * 3 + ([1e-3] * 32 if suffix == "seg" else [0.01, 0.01, 1e-4] * 17)
    assert engine.spec.model == name
    assert (np.abs(outputs["predictions"] - expected[0]).max(1) <= limits).all()
    if suffix == "seg":
        np.testing.assert_allclose(
            outputs["prototypes"], np.load(shared(f"checkpoints/{name}.npz"))["proto"][0], atol=1e-3
        )


@pytest.mark.parametrize(
    ("name", "options", "shapes"),
    [
        ("yolo11n-score-seg", {}, [(2, 38, 84), (2, 32, 8, 16)]),
        ("yolo11n-ir-pose", {"keypoints": (4, 2)}, [(2, 14, 42)]),
        ("YOLO11n-mid-to-late-CLS", {}, [(2, 2)]),
        ("yolo11n-mcf-cls", {}, [(2, 2)]),
    ],
)
def test_any_fusion_mode_takes_a_task(name, options, shapes):
    model = build_model(name, 2, **options).eval()
    outputs = model(torch.rand(2, 3, 32, 64), torch.rand(2, 1, 32, 64))
    assert [output.shape for output in (outputs if len(shapes) > 1 else [outputs])] == shapes
    assert (model.spec.model, [port.channels for port in model.spec.outputs]) == (name.lower(), [s[1] for s in shapes])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("yolov10n-mid-seg", {}, "needs the plain head"),
        ("yolo11n-mid-seg", {"pgi": True}, "without PGI"),
        ("yolo11n-mid-cls", {"join": "nin"}, "coarsest level"),
        ("yolo11n-score-cls", {}, "late fusion"),
        ("yolo11n-mid", {"keypoints": (5, 3)}, "-pose model only"),
        ("yolo11n-mid-pose", {"keypoints": 5}, r"like \(17, 3\)"),
        ("yolo11n-mid-pose", {"keypoints": (10**6, 3)}, "1 to 256 keypoints"),
        ("yolo11n-mid-depth", {}, "-seg, -pose, -obb or -cls"),
    ],
)
def test_what_cannot_be_built_says_why(name, options, message):
    with pytest.raises(InputError, match=message):
        build_model(name, **options)


def test_a_detector_starts_another_task_and_still_detects():
    source, grey = lively_model("rgb"), torch.rand(1, 1, 32, 64)
    names, frames = source.spec.class_names, (grey.expand(-1, 3, -1, -1), grey)
    model, report = transfer(source, ModelConfig("yolo11", "n", "early", 3, task="pose", keypoints=(5, 3)), names)
    torch.testing.assert_close(model.eval()(*frames)[:, :7], source(frames[0]), atol=1e-3, rtol=0)
    assert report.left and all(name.startswith("head.extra") for name in report.left)
    _, report = transfer(source, ModelConfig("yolo11", "n", "mid", 3, task="classify"), names)
    assert report.left == ["head.conv.conv", "head.linear"]


@pytest.mark.parametrize(
    ("suffix", "layer", "channel", "group"),
    [
        ("seg", "head.extra.1.2", 5, "mask coefficients"),
        ("seg", "head.proto.cv3.conv", 5, "prototypes"),
        ("pose", "head.extra.0.2", 3, "keypoints"),
        ("pose", "head.extra.0.2", 5, "visibilities"),
        ("cls", "head.linear", 1, "scores"),
    ],
)
def test_the_check_notices_one_wrong_channel(suffix, layer, channel, group, task_onnx, tmp_path):
    graph = onnx.load(task_onnx(suffix))
    tensor = next(tensor for tensor in graph.graph.initializer if tensor.name == f"{layer}.bias")
    bias = numpy_helper.to_array(tensor).copy()
    bias[channel] += 0.2
    tensor.CopyFrom(numpy_helper.from_array(bias, tensor.name))
    onnx.save(graph, tmp_path / "wrong.onnx")
    with pytest.raises(ModelFileError, match=f"{group} are off"):
        RGBTEngine(tmp_path / "wrong.onnx", device="cpu")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_float16_keeps_float32_outputs_and_builds_a_plan_that_can_check_them(suffix, task_onnx, tmp_path, emulator):
    halved = export(task_onnx(suffix), format="onnx", fp16=True, output=tmp_path).files["onnx"]
    graph, metadata = read_onnx(halved)
    assert {port.type.tensor_type.elem_type for port in graph.graph.output} == {onnx.TensorProto.FLOAT}
    if suffix == "cls":
        with pytest.raises(UnsupportedOperator, match="--format engine,onnx"):
            lower(graph.graph, metadata)
    if emulator:
        pytest.skip("the emulated driver cannot load a real plan")
    try:
        builder_for("engine")
    except BackendError as error:
        pytest.skip(str(error))
    plan = export(halved, format="engine").files["engine"]
    stored = plan_metadata(plan.read_bytes(), plan)
    assert stored.spec == metadata.spec and all(len(part) >= 32 for part in stored.reference.extras.values())
    with RGBTEngine(halved, device="cpu") as engine:
        assert engine.mismatch(stored.reference) is None


def test_int8_is_refused_before_any_work(task_onnx, tmp_path):
    with pytest.raises(InputError, match="--int8 is for detection"):
        export(task_onnx("seg"), int8=True, data=tmp_path, output=tmp_path)
