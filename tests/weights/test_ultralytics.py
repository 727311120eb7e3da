"""Checkpoints of Ultralytics 8.x, however it saved them, against that code's own outputs."""

import lzma
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from rgbt_deploy import ModelFileError, RGBTEngine, export, load_model, save_model
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.nn.build import folded
from rgbt_deploy.weights.foreign.importer import import_checkpoint
from rgbt_deploy.weights.transfer import transfer
from rgbt_deploy.weights.unpickle import read_archive, stub_class
from tests.native import built, run_network
from tests.shared import assert_parity, shared, unpack_checkpoint

MODELS = {
    "yolo26n": "yolo26n-rgb",
    "sppf": "yolov8n-rgb",
    "dill": "yolov8n-rgb",
    "yolov8n-seg": "yolov8n-rgb-seg",
    "yolo11n-cls": "yolo11n-rgb-cls",
    "yolo11n-obb": "yolo11n-rgb-obb",
    "yolo11n-mid-obb": "yolo11n-mid-obb",
    "yolov8n-p2": "yolov8n-rgb",
    "yolo11n-mid-add": "yolo11n-mid",
    "yolo11n-mid-nin": "yolo11n-mid",
    "yolo11n-mid-cft": "yolo11n-mid",
}


def unpacked(name, folder):
    path = folder / f"{name}.pt"
    path.write_bytes(lzma.decompress(shared(f"cases/checkpoints/{name}.pt.xz").read_bytes()))
    return path


def case(name, model):
    """The network's inputs, and its outputs in Ultralytics."""
    if name in ("sppf", "dill"):
        picture = torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64).numpy()
        return {"rgb": picture}, [np.load(shared(f"cases/checkpoints/{name}.npy"))]
    stored = np.load(shared(f"cases/checkpoints/{name}.npz"))
    frames = {"rgb": stored["bgr"][..., ::-1].transpose(2, 0, 1), "ir": stored["ir"][None]}
    inputs = {sensor: frames[sensor][None] / np.float32(255) for sensor in model.config.inputs}
    return inputs, [stored[key] for key in ("output", "proto") if key in stored]


def run(model, inputs):
    with torch.no_grad():
        outputs = model.eval()(**{name: torch.from_numpy(planes) for name, planes in inputs.items()})
    return [output.numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def assert_outputs(found, expected, classes):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 if ours.ndim == 2 else 0.01, rtol=0)
    if found[0].ndim == 3:
        assert_parity(found[0][:, : 4 + classes], expected[0][:, : 4 + classes])


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_matches_in_pytorch_and_onnx_runtime(name, tmp_path):
    import onnxruntime

    model = load_model(unpacked(name, tmp_path))
    inputs, expected = case(name, model)
    classes = len(model.spec.class_names)
    assert model.spec.model == MODELS[name]
    assert_outputs(run(model, inputs), expected, classes)
    source = prepare_source(model, [], imgsz=inputs["rgb"].shape[2:])
    assert_outputs(onnxruntime.InferenceSession(source.graph.SerializeToString()).run(None, inputs), expected, classes)


SLOW = ("yolov8n-p2", "sppf", "dill", "yolo11n-mid-obb", "yolo11n-mid-add", "yolo11n-mid-nin")


@pytest.mark.parametrize(
    "name", ["yolo26n", "yolo11n-obb", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_a_checkpoint_matches_in_the_native_engine(name, tmp_path):
    model = load_model(unpacked(name, tmp_path))
    inputs, expected = case(name, model)
    source = prepare_source(model, [], imgsz=inputs["rgb"].shape[2:])
    assert_outputs([run_network(built(source, tmp_path), inputs)], expected, len(model.spec.class_names))


def test_yolo26_after_fuse_has_only_its_head_without_nms(tmp_path):
    checkpoint = read_archive(unpacked("yolo26n", tmp_path).read_bytes())
    checkpoint["model"]["model"]["23"].state["_modules"].update(cv2=None, cv3=None)
    model = import_checkpoint(checkpoint, "m.pt", None)
    save_model(model, tmp_path / "own.pt")
    stored = np.load(shared("cases/checkpoints/yolo26n.npz"))
    with RGBTEngine(tmp_path / "own.pt", device="cpu", imgsz=(96, 128)) as engine:
        found = engine.infer(stored["bgr"], conf=0, max_det=50, multi_label=True)
    expected = stored["output_top_k"][0, :50]
    np.testing.assert_allclose(found.scores, expected[:, 4], atol=1e-4)
    distances = np.abs(found.boxes[:, None] - expected[:, :4].clip(0, [128, 96] * 2)).max(2)  # near-ties may swap
    assert distances.min(1).max() < 0.01


def as_fused(block):
    """What fuse() leaves of two kernels side by side, from the formula of RepVGG."""
    large, small = ("conv1", "conv2") if block.kind == "RepConv" else ("conv", "conv1")
    weight = bias = 0
    side = block[f"{large}.conv.weight"].shape[2]
    for part in (block[large], block[small]):
        gain = part["bn.weight"].float() / (part["bn.running_var"].float() + 1e-3).sqrt()
        margin = (side - part["conv.weight"].shape[2]) // 2
        weight = weight + torch.nn.functional.pad(part["conv.weight"] * gain[:, None, None, None], [margin] * 4)
        bias = bias + part["bn.bias"] - part["bn.running_mean"] * gain
    conv = block[f"{large}.conv"]
    conv.state["_parameters"] = {"weight": weight, "bias": bias}
    block.state["_modules"] = {"conv": conv, "act": block["act"]}


@pytest.mark.parametrize("name", ["yolov9t-mid", "yolov10n-mid"])
def test_kernels_that_fuse_merged_are_read(name, tmp_path):
    path = unpack_checkpoint(name, tmp_path)
    checkpoint = read_archive(path.read_bytes())
    pending, fused = [checkpoint["model"]], 0
    while pending:
        block = pending.pop()
        if block.kind in ("RepConv", "RepVGGDW"):
            as_fused(block)
            fused += 1
        if block.kind == "v10Detect":
            block.state["_modules"].update(cv2=stub_class("ModuleList")(), cv3=stub_class("ModuleList")())
        pending += block.children.values()
    inputs = {"rgb": np.random.default_rng(0).random((1, 3, 64, 64), np.float32), "ir": np.zeros((1, 1, 64, 64), "f4")}
    assert fused
    assert_parity(run(import_checkpoint(checkpoint, "m.pt", None), inputs)[0], run(load_model(path), inputs)[0])


@pytest.mark.parametrize(
    "activation", [torch.nn.ReLU(), torch.nn.LeakyReLU(0.1), torch.nn.Hardswish(), torch.nn.Mish(), torch.nn.ReLU6()]
)
def test_the_files_own_activation_is_used_saved_exported_and_transferred(activation, tmp_path):
    path = unpacked("dill", tmp_path)
    checkpoint = read_archive(path.read_bytes())
    everywhere = checkpoint["model"]["model.0.act"]  # one object, which every Conv shares
    everywhere.kind = type(activation).__name__
    everywhere.state |= {name: value for name, value in vars(activation).items() if name[0] != "_"}
    save_model(import_checkpoint(checkpoint, "m.pt", None), tmp_path / "own.pt")

    expected = load_model(path)
    for module in list(expected.modules()):
        if isinstance(getattr(module, "act", None), torch.nn.SiLU):
            module.act = activation
    model = load_model(tmp_path / "own.pt")
    inputs = case("dill", model)[0]
    np.testing.assert_array_equal(run(model, inputs)[0], run(expected, inputs)[0])
    assert export(model, format="onnx", imgsz=64, output=tmp_path).files  # which is checked against the model
    fused, _ = transfer(model, replace(model.config, fusion="mid"), model.spec.class_names)
    assert {type(part) for part in folded(fused).modules()} & {torch.nn.SiLU, type(activation)} == {type(activation)}


def test_a_classifier_sees_the_middle_of_the_frame_as_its_transforms_say(tmp_path):
    spec = load_model(unpacked("yolo11n-cls", tmp_path)).spec
    picture = Image.open(shared("data/msrs/images/visible/val/00085D.jpg")).convert("RGB")
    expected = np.asarray(picture.resize((298, 224), Image.BILINEAR).crop((37, 0, 261, 224))).transpose(2, 0, 1)
    found = network_inputs(spec, make_pair(spec, picture, None))["rgb"][0] * 255
    assert np.abs(found - expected).mean() < 3


@pytest.mark.parametrize(
    ("name", "message"),
    [("classic-yolov5", "models.yolo.Model from the older yolov5 repository")],
)
def test_what_is_not_read_is_refused_by_its_name(name, message, tmp_path):
    with pytest.raises(ModelFileError, match=f"cannot be imported: .*{message}"):
        load_model(unpacked(name, tmp_path))


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: torch.save({"conv.weight": torch.zeros(3)}, path), "but no network"),
        (lambda path: torch.save({"model": torch.nn.Linear(1, 1)}, path), "Linear, which is no network"),
        (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "before 1.6"),
        (lambda path: path.write_bytes(b'\2\0\0\0\0\0\0\0{"'), "safetensors"),
    ],
)
def test_another_sound_file_is_not_called_damaged(save, message, tmp_path):
    save(tmp_path / "m.pt")
    with pytest.raises(ModelFileError, match=f"cannot be imported: .*{message}"):
        load_model(tmp_path / "m.pt")


def test_names_that_the_network_does_not_need_stay_inert(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w"), {"a": 1}, iter([1]), iter([("key", 2)])

    path = unpacked("sppf", tmp_path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "more.pt", "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("data.pkl"):  # one more item for the dictionary that it ends with
                data = data[:-1] + b"Vmore\n" + pickle.dumps(Payload(), 2)[2:-1] + b"s."
            target.writestr(name, data)
    assert load_model(tmp_path / "more.pt").spec.model == "yolov8n-rgb" and not (tmp_path / "ran").exists()
