import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

from rgbt_deploy import BackendError, ExportError, InputError, ModelFileError, RGBTEngine, Rig, ThermalMapping, export
from rgbt_deploy.export import graph as graph_module
from rgbt_deploy.export import targets
from rgbt_deploy.export.graph import Builder
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.runtime.cuda.driver import cu
from tests.commands import run_command
from tests.models import small_model
from tests.scenes import assert_matched, frames
from tests.shared import YOLO11_CHECKPOINTS, assert_parity, msrs_pair, parity_cases, shared, unpack_checkpoint


def to_onnx(weights, path, **options):
    return export(weights, format="onnx", output=path, **options).files["onnx"]


def corrupt_a_box_weight(graph, level=0, amount=1.0):
    tensor = next(each for each in graph.graph.initializer if each.name.startswith(f"head.box.{level}.2.weight"))
    weights = numpy_helper.to_array(tensor).copy()
    weights[2, 5] += amount
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))


@pytest.mark.parametrize("name", YOLO11_CHECKPOINTS)
def test_onnx_gives_the_papers_output(name, tmp_path):
    with RGBTEngine(
        to_onnx(unpack_checkpoint(name, tmp_path), tmp_path / "m.onnx", imgsz=(96, 128)), device="cpu"
    ) as engine:
        for bgr, ir, expected in parity_cases(name):
            assert_parity(engine.predictions(bgr, ir), expected[0])


@pytest.mark.parametrize(("suffix", "fp16"), [(".pt", False), (".onnx", False), (".onnx", True)])
def test_the_trained_model_gives_the_papers_detections(suffix, fp16, tmp_path):
    path, expected = shared("weights/best.pt"), json.loads(shared("weights/best.val.json").read_text())
    if suffix == ".onnx":
        path = to_onnx(path, tmp_path / "m.onnx", imgsz=(480, 640), fp16=fp16)
    names = list(expected)[:: 8 if suffix == ".pt" else 1]
    with RGBTEngine(path, device="cpu") as engine:
        assert_matched([engine.infer(*msrs_pair(name)) for name in names], [expected[name] for name in names], fp16)


@pytest.mark.parametrize(("fp16", "float_type"), [(False, "tensor(float)"), (True, "tensor(float16)")])
def test_the_file_is_plain_onnx_that_jetpack_reads(checkpoint, tmp_path, fp16, float_type):
    path = to_onnx(checkpoint, tmp_path / "m.onnx", imgsz=(64, 96), batch=2, fp16=fp16)
    graph = onnx.load(path)
    onnx.checker.check_model(graph, full_check=True)
    assert (graph.ir_version, [(each.domain, each.version) for each in graph.opset_import]) == (8, [("", 17)])
    session = onnxruntime.InferenceSession(path)
    assert [(port.name, port.type, port.shape) for port in (*session.get_inputs(), *session.get_outputs())] == [
        ("rgb", float_type, [2, 3, 64, 96]),
        ("ir", float_type, [2, 1, 64, 96]),
        ("predictions", "tensor(float)", [2, 7, 126]),
    ]
    assert [each.name for each in tmp_path.iterdir()] == ["m.onnx"]
    assert str(checkpoint.parent).encode() not in path.read_bytes()


def test_a_dynamic_batch_takes_any_size(onnx_file, tmp_path):
    path = to_onnx(onnx_file, tmp_path / "m.onnx", dynamic=True)
    with RGBTEngine(onnx_file, device="cpu") as single:
        pairs = [frames(96, 128, seed) for seed in range(3)]
        each = [network_inputs(single.spec, make_pair(single.spec, *pair)) for pair in pairs]
        batch = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        assert_parity(
            onnxruntime.InferenceSession(path).run(None, batch)[0], np.stack([single.predictions(*p) for p in pairs])
        )


@pytest.mark.parametrize(
    ("fp16", "level", "amount"), [(False, 0, 0.01), (False, 2, 0.1), (True, 0, 1.0), (True, 2, 1.0)]
)
def test_one_corrupt_box_weight_fails_the_export_and_leaves_earlier_files(fp16, level, amount, tmp_path, monkeypatch):
    describe = graph_module._store_metadata
    monkeypatch.setattr(
        graph_module,
        "_store_metadata",
        lambda *given: (corrupt_a_box_weight(given[0], level, amount), describe(*given)),
    )
    (earlier := tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(ExportError, match=r"m\.onnx was not written.* boxes are off"):
        to_onnx(shared("weights/best.pt"), earlier, imgsz=(480, 640), fp16=fp16)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_a_file_is_checked_again_as_it_loads(onnx_file, tmp_path):
    corrupt_a_box_weight(graph := onnx.load(onnx_file))
    onnx.save(graph, tmp_path / "m.onnx")
    with pytest.raises(ModelFileError, match="does not compute what its source did"):
        RGBTEngine(tmp_path / "m.onnx")
    RGBTEngine(tmp_path / "m.onnx", check=False).close()


def test_a_model_that_amplifies_rounding_still_exports_in_float16(tmp_path):
    assert to_onnx(unpack_checkpoint("yolo11n-mid", tmp_path), tmp_path / "m.onnx", fp16=True, imgsz=320).exists()


def test_a_model_that_overflows_float16_is_refused(tmp_path):
    model = small_model()
    with torch.no_grad():
        model.rgb.bn.bias.fill_(6e4), model.p3.conv.weight.abs_()
    with pytest.raises(ExportError, match="float16"):
        to_onnx(model, tmp_path / "m.onnx", fp16=True, imgsz=64)


@pytest.mark.parametrize(
    ("frame_size", "imgsz", "size"),
    [
        (None, None, (160, 160)),
        ((512, 640), None, (128, 160)),
        ((1080, 1920), 320, (192, 320)),
        ((512, 640), [64, 32], (64, 32)),
    ],
)
def test_the_default_size_follows_the_training_frames(frame_size, imgsz, size, tmp_path):
    model = small_model()
    model.spec = replace(model.spec, train_size=160, frame_size=frame_size)
    result = export(model, format="onnx", output=tmp_path, imgsz=imgsz)
    assert RGBTEngine(result.files["onnx"]).spec.size == size
    assert any("--imgsz" in note for note in result.notes) == (frame_size is None)


def test_rig_and_thermal_mapping_travel_with_the_file(tmp_path):
    rig, thermal = Rig(np.diag([2, 2, 1]), (90, 160), (40, 50)), ThermalMapping("fixed", 7000, 8000, invert=True)
    spec = RGBTEngine(to_onnx(small_model(), tmp_path / "m.onnx", rig=rig, thermal=thermal, imgsz=160)).spec
    assert (spec.rig, spec.thermal, spec.size) == (rig, thermal, (96, 160))


def test_the_command_says_what_it_wrote_and_left_out(checkpoint, tmp_path, capsys, no_gpu):
    weights = shutil.copy(checkpoint, tmp_path / "best.v2.pt")
    assert run_command("export", "--weights", weights, "--fp16", "--imgsz", 64, 96) == 0
    printed = capsys.readouterr().out
    assert "Left out best.v2.engine" in printed and "--arch sm_87" in printed
    assert len(RGBTEngine(tmp_path / "best.v2.onnx").infer(*frames())) > 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"format": "onnx,trt"}, InputError, "no format 'trt'"),
        ({"format": "onnx", "imgsz": (480, 650)}, InputError, "650.*multiples of 32"),
        ({"format": "onnx", "imgsz": 100_000}, InputError, "up to 4096"),
        ({"format": "onnx", "imgsz": "large"}, InputError, "imgsz is 'large'"),
        ({"format": "onnx", "batch": 0}, InputError, "batch is 0"),
        ({"format": "onnx", "output": "m.engine"}, InputError, "Make them agree"),
        ({"format": "onnx", "arch": "sm_87"}, InputError, "--arch is for the native format"),
    ],
)
def test_bad_options_are_named(checkpoint, options, error, message):
    with pytest.raises(error, match=message):
        export(checkpoint, **options)


def test_an_onnx_source_is_never_overwritten(onnx_file, no_gpu):
    with pytest.raises(InputError, match="overwrite its source"):
        export(onnx_file, format="onnx", fp16=True)
    with pytest.raises(BackendError, match="can build no engine"):
        export(onnx_file)


def test_a_board_exports_and_runs_without_torch(onnx_file, tmp_path):
    script = f"""
import sys
sys.modules["torch"] = None
from rgbt_deploy import RGBTEngine, export
from rgbt_deploy.frames.probe import probe_frames
path = export({str(onnx_file)!r}, format="onnx", fp16=True, output={str(tmp_path)!r}).files["onnx"]
assert len(RGBTEngine(path).infer(*probe_frames((96, 128)))) > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_replacing_an_export_of_other_settings_is_said(onnx_file, tmp_path):
    options = {"format": "onnx", "output": tmp_path / "m.onnx"}
    assert not export(onnx_file, rig="same-view", **options).notes
    assert not export(onnx_file, rig="same-view", **options).notes
    (note,) = export(onnx_file, fp16=True, **options).notes
    assert note.endswith("m.onnx, an export with other settings: precision (it was float32), rig.")


def test_a_fault_in_a_format_that_nobody_asked_for_costs_no_other_file(onnx_file, tmp_path, monkeypatch):
    def failing(_source, _notes):
        raise RuntimeError("the compiler crashed")

    usual = targets.builder_for
    monkeypatch.setattr(targets, "builder_for", lambda name, *_: usual(name) if name == "onnx" else Builder(failing))
    result = export(onnx_file, output=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["lively.onnx"]
    assert "Left out lively.rgbt: the compiler crashed" in result.notes
    with pytest.raises(RuntimeError):
        export(onnx_file, format="onnx,native", output=tmp_path)


def test_with_no_driver_a_gpu_build_of_onnx_runtime_uses_the_cpu(onnx_file, monkeypatch, no_gpu):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    assert RGBTEngine(onnx_file).device == "cpu"


def test_a_function_that_the_driver_lacks_names_the_bindings_to_install():
    def missing(*_):
        raise RuntimeError('Function "cuEventElapsedTime_v2" not found')

    driver = type(cu)()
    driver.api = SimpleNamespace(cuEventElapsedTime=missing)
    with pytest.raises(BackendError, match="cuda-bindings<13"):
        driver.EventElapsedTime(0, 0)
