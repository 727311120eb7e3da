import pickle
import sys
import zipfile

import numpy as np
import pytest
import torch

from rgbt_deploy import ModelFileError, RGBTEngine, export, load_model, save_model
from rgbt_deploy.nn.heads import flatten_levels
from rgbt_deploy.nn.joins import CFT, NiN
from rgbt_deploy.weights.foreign.blocks import stored_form
from rgbt_deploy.weights.foreign.importer import import_checkpoint
from rgbt_deploy.weights.unpickle import Stub, Unsupported, read_archive
from tests.models import FAMILY_CHECKPOINTS, lively_model
from tests.shared import YOLO11_CHECKPOINTS, assert_parity, parity_cases, shared, unpack_checkpoint


def run(model, bgr, ir):
    def planes(frame, channels):
        frame = np.dstack([frame] * channels) if frame.ndim == 2 else frame
        return torch.from_numpy(frame[..., ::-1].transpose(2, 0, 1) / np.float32(255))[None]

    with torch.no_grad():
        return model.eval()(planes(bgr, 3), planes(ir, model.config.ir_channels)).numpy()


@pytest.fixture
def stored(tmp_path):
    """Opens a checkpoint as stubs, for a test to alter: the checkpoint, and its layers by index."""

    def open_checkpoint(name):
        checkpoint = read_archive(unpack_checkpoint(name, tmp_path).read_bytes())
        return checkpoint, list(checkpoint["model"]["model"].children.values())

    return open_checkpoint


@pytest.mark.parametrize("name", YOLO11_CHECKPOINTS)
def test_imported_models_give_the_papers_output(name, tmp_path):
    model = load_model(unpack_checkpoint(name, tmp_path))
    assert model.spec.model == name.replace("single", "rgb").replace("-6ch", "").replace("-interrupted", "")
    for bgr, ir, expected in parity_cases(name):
        assert_parity(run(model, bgr, ir), expected)
    assert "ultralytics" not in sys.modules


def assert_papers_output(found, stored):
    if "output_dense" in stored:  # YOLOv10, in corners
        dense = stored["output_dense"]
        expected = np.hstack([(dense[:, :2] + dense[:, 2:4]) / 2, dense[:, 2:4] - dense[:, :2], dense[:, 4:]])
        assert_parity(found, expected)
    elif "encoder_output" in stored:  # RT-DETR, in rows of fractions that near-ties can swap
        rows = found[0].T / [*stored["ir"].shape[::-1] * 2, 1, 1, 1]
        distances = np.abs(rows[:, None] - stored["output"][0]).max(2)
        assert distances.shape == (300, 300) and max(distances.min(0).max(), distances.min(1).max()) < 1e-4
    else:
        assert_parity(found, stored["output"])


@pytest.mark.parametrize("name", FAMILY_CHECKPOINTS)
def test_every_family_and_join_gives_the_papers_output_in_pytorch_and_onnx_runtime(name, tmp_path):
    model, stored = load_model(unpack_checkpoint(name, tmp_path)), np.load(shared(f"checkpoints/{name}.npz"))
    extra = ["pgi"] if model.config.pgi else [] if model.config.join == "concat" else [model.config.join]
    assert "-".join([model.spec.model, *extra]) == name
    assert (model.spec.postprocess == "top-k") == name.startswith(("yolov10", "rtdetr"))
    assert (model.spec.resize == "stretch") == name.startswith("rtdetr")
    assert_papers_output(run(model, stored["bgr"], stored["ir"]), stored)
    path = export(model, format="onnx", imgsz=stored["ir"].shape, output=tmp_path).files["onnx"]
    with RGBTEngine(path, device="cpu") as engine:
        assert_papers_output(engine.predictions(stored["bgr"], stored["ir"])[None], stored)


@pytest.mark.parametrize(("name", "key"), [("yolov10n-mid", "one2many_logits"), ("yolo11n-mid-pgi", "aux_logits")])
def test_the_branches_that_only_train_give_the_papers_logits(name, key, tmp_path):
    model, stored = load_model(unpack_checkpoint(name, tmp_path)), np.load(shared(f"checkpoints/{name}.npz"))
    model.training = model.head.training = True  # and BatchNorm keeps its statistics
    rgb = torch.from_numpy(stored["bgr"][..., ::-1].transpose(2, 0, 1) / np.float32(255))
    with torch.no_grad():
        _, auxiliary = model(rgb[None], torch.from_numpy(stored["ir"] / np.float32(255))[None, None])
    found = flatten_levels([torch.cat(level, 1) for level in auxiliary])
    np.testing.assert_allclose(found, stored[key], atol=1e-3, rtol=0)


def stub(kind, module=None, **state):
    """A layer as a checkpoint would hold it. Parts of `module` take the names that its blocks say they have there."""
    layer = type("Stub", (Stub,), {"kind": kind})()
    names, parts = stored_form(type(module)).names, module.named_children() if module else ()
    layer.state = state | {"_modules": {names.get(name, name): stub(type(part).__name__, part) for name, part in parts}}
    layer.state["_parameters"] = dict(module.named_parameters(recurse=False)) if module else {}
    return layer


@pytest.mark.parametrize("join", ["add", "nin", "cft"])
def test_joins_with_no_sample_file_are_found_at_the_papers_indices(stored, join):
    checkpoint, old = stored("yolo11n-mid-tfb")
    taps = [[6, 16], [8, 18], [10, 20]]
    if join == "cft":
        layers = [old[index] for index in (0, 1, *range(2, 7), 11, *range(12, 17))]
        for width, stage in ((128, 7), (128, 9), (256, None)):
            at = len(layers)
            ends = [6, 12] if at == 13 else [at - 3, at - 1]
            layers += [stub("GPT", CFT(width, width, 1), f=ends)]
            layers += [stub("Add2", f=[end, at], index=index) for index, end in enumerate(ends)]
            for index, start in enumerate((stage, stage + 10) if stage else ()):
                old[start].state["f"] = at + 1 + index
                layers += old[start : start + 2]
        taps = [[14, 15], [21, 22], [28, 29]]
        for layer in old[24:]:
            layer.state["f"] = [source + 9 * (source > 0) for source in np.atleast_1d(layer["f"]).tolist()]
    else:
        layers = old[:21]
    for width, sources in zip((128, 128, 256), taps):
        layers.append(stub("NiN", NiN(width, width), f=sources) if join == "nin" else stub("ADD", f=sources, a=0.5))
    layers += old[24:]
    checkpoint["model"]["model"].state["_modules"] = {str(index): layer for index, layer in enumerate(layers)}
    assert (import_checkpoint(checkpoint, "m.pt", None).config.join, len(layers)) == (join, 48 if join == "cft" else 39)


def test_the_papers_miswired_yolov7_mid_is_refused_by_name(stored):
    checkpoint, layers = stored("yolov7-mid-p3")
    layers[-1].state.update(f=[39, 40, 41], stride=torch.tensor([32.0, 8, 16]))
    with pytest.raises(Unsupported, match="yolov7-mid, whose head reads"):
        import_checkpoint(checkpoint, "m.pt", None)


def test_a_bias_before_batchnorm_is_kept(stored):
    checkpoint, layers = stored("yolo11n-mid-p3")
    layers[2]["conv"].state["_parameters"]["bias"] = bias = torch.linspace(-1, 1, 16)
    layers[2]["bn"].state["_buffers"]["running_mean"] = layers[2]["bn.running_mean"].float() + bias
    bgr, ir, expected = parity_cases("yolo11n-mid-p3")[0]
    assert_parity(run(import_checkpoint(checkpoint, "m.pt", None), bgr, ir), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 10**9}, "repeats=1000000000"),
        ({"width": 10**9}, "width=1000000000"),
        ({"kernel": 99}, "kernel=99"),
        ({"width": 8192, "repeats": 64}, "over 600,000,000 parameters"),
    ],
)
def test_layer_options_cannot_ask_for_any_amount_of_memory(checkpoint, tmp_path, options, message):
    saved = torch.load(checkpoint, weights_only=True)
    saved["config"]["layers"] = {"trunk.top_down.p4": options}
    torch.save(saved, tmp_path / "m.pt")
    with pytest.raises(ModelFileError, match=rf"m\.pt.*{message}"):
        load_model(tmp_path / "m.pt")


def test_the_file_describes_itself():
    spec = load_model(shared("weights/best.pt")).spec
    assert (spec.class_names, spec.train_size) == (("person", "bicycle", "car"), 640)
    assert spec.origin.licence.startswith("AGPL-3.0")
    coco = load_model(shared("weights/yolo11n_coco.pt"))
    assert (coco.spec.model, len(coco.spec.class_names)) == ("yolo11n-rgb", 80)


def test_a_three_channel_model_can_be_read_as_thermal(tmp_path):
    model = load_model(unpack_checkpoint("yolo11n-single", tmp_path), modality="ir")
    bgr, _, expected = parity_cases("yolo11n-single")[0]
    assert model.config.inputs == {"ir": 3}
    assert_parity(run(model, np.zeros_like(bgr), bgr), expected)


def test_mcf_with_visible_as_main(stored):
    checkpoint, layers = stored("yolo11n-mcf-6ch")
    layers[1].state.update(c_start=0, c_end=3)
    layers[7].state.update(c_start=3, c_end=6)
    model = import_checkpoint(checkpoint, "m.pt", None)
    bgr, ir, expected = parity_cases("yolo11n-mcf-6ch")[1]
    assert model.config.main == "rgb"
    assert_parity(run(model, ir, bgr), expected)


def test_layers_that_depart_from_the_family_survive_our_own_format(stored, tmp_path):
    checkpoint, layers = stored("yolo11n-late")
    layers[27].state["_modules"]["m"] = layers[8]["m"]  # a deep unit in the neck, as in the paper's tables
    model = import_checkpoint(checkpoint, "m.pt", None)
    assert model.config.layers["rgb.top_down.p4"] == {"deep": True}
    save_model(model, tmp_path / "own.pt")
    bgr, ir, _ = parity_cases("yolo11n-late")[0]
    assert np.array_equal(run(load_model(tmp_path / "own.pt"), bgr, ir), run(model, bgr, ir))


def test_a_checkpoint_saved_with_batchnorm_folded(stored):
    checkpoint, layers = stored("yolo11n-mid-p3")
    conv, norm = layers[2]["conv"], layers[2].state["_modules"].pop("bn")
    gain = norm["weight"].float() / (norm["running_var"].float() + 1e-3).sqrt()
    conv.state["_parameters"].update(
        weight=conv["weight"] * gain[:, None, None, None], bias=norm["bias"] - norm["running_mean"] * gain
    )
    bgr, ir, expected = parity_cases("yolo11n-mid-p3")[0]
    assert_parity(run(import_checkpoint(checkpoint, "m.pt", None), bgr, ir), expected)


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda checkpoint, layers: layers[12].state.update(f=[-1, 5]), "not wired like"),
        (lambda checkpoint, layers: layers[3]["conv"].state.update(stride=(1, 1)), r"stride \(1, 1\)"),
        (lambda checkpoint, layers: setattr(layers[0]["act"], "kind", "Softsign"), "act is a Softsign"),
        (lambda checkpoint, layers: layers[1].state["_modules"].update(more=layers[0]), "extra tensors more.conv"),
        (lambda checkpoint, layers: setattr(layers[2], "kind", "Mystery"), "layer 2 is a Mystery"),
        (lambda checkpoint, layers: checkpoint["train_args"].update(use_simotm="SimOTMBBS"), "use_simotm='SimOTMBBS'"),
    ],
)
def test_what_we_would_compute_differently_is_refused_by_name(stored, alter, message):
    checkpoint, layers = stored("yolo11n-single")
    alter(checkpoint, layers)
    with pytest.raises(Unsupported, match=message):
        import_checkpoint(checkpoint, "m.pt", None)


def test_a_pickle_that_names_other_code_is_refused_and_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with zipfile.ZipFile(tmp_path / "bad.pt", "w") as archive:
        archive.writestr("bad/data.pkl", pickle.dumps({"model": Payload()}))
    with pytest.raises(ModelFileError, match=r"bad\.pt .* holds the Python object _?io\.open"):
        load_model(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


def test_our_checkpoint_round_trips_and_loads_weights_only(tmp_path):
    model = lively_model("mcf", main="rgb")
    save_model(model, tmp_path / "m.pt")
    again = load_model(tmp_path / "m.pt")
    assert (again.spec, again.config) == (model.spec, model.config)
    assert all(torch.equal(value, again.state_dict()[key]) for key, value in model.state_dict().items())
    checkpoint = torch.load(tmp_path / "m.pt", weights_only=True)
    torch.save({**checkpoint, "version": 99}, tmp_path / "newer.pt")
    with pytest.raises(ModelFileError, match=r"version 99.*upgrade"):
        load_model(tmp_path / "newer.pt")


def test_diverged_weights_are_refused(tmp_path):
    model = lively_model("rgb")
    model.head.box[0][2].weight.data[0] = float("nan")
    save_model(model, tmp_path / "m.pt")
    with pytest.raises(ModelFileError, match=r"NaN.*head\.box\.0\.2\.weight"):
        load_model(tmp_path / "m.pt")
