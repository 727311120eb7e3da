import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rgbt_deploy import ExportError, InputError, RGBTEngine, evaluate, export
from rgbt_deploy.export import int8
from rgbt_deploy.export.int8 import calibrate
from rgbt_deploy.export.int8.calibrate import _best_limit, _Magnitudes
from rgbt_deploy.frames.probe import probe_pair
from rgbt_deploy.runtime.describe import read_metadata
from tests.datasets import BOX, one_pair
from tests.shared import msrs_dataset, shared


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(int8, "CALIBRATION_PAIRS", 8)
    monkeypatch.setattr(int8, "SENSITIVITY_PAIRS", 1)
    monkeypatch.setattr(calibrate, "_GROUPS", 6)


@pytest.mark.parametrize(("labelled", "fp16"), [(True, False), (False, True)])
def test_the_graph_has_tensorrts_form_and_the_loss_is_measured(labelled, fp16, tmp_path):
    pytest.importorskip("tensorrt_rtx_libs")
    options = {
        "int8": True,
        "fp16": fp16,
        "data": msrs_dataset(tmp_path, labelled=labelled),
        "imgsz": 320,
        "max_ap_loss": 0.2,
    }
    result = export(shared("weights/best.pt"), format="onnx,engine", output=tmp_path, batch=2, **options)
    graph = onnx.load(result.files["onnx"])
    onnx.checker.check_model(graph, full_check=True)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    quantisers = [node for node in graph.graph.node if node.op_type == "QuantizeLinear"]
    assert len(quantisers) > 50 and not any(node.input[0].startswith("head.") for node in quantisers)
    for node in quantisers:
        scale, zero = (constants[name] for name in node.input[1:])
        assert (
            (scale > 0).all()
            and zero.dtype == np.int8
            and not zero.any()
            and scale.ndim == (node.input[0] in constants)
        )
    assert all(node.input[2] in constants for node in graph.graph.node if node.op_type == "Conv"), "biases stay float"
    assert read_metadata(result.files["engine"]).spec.dtype == "float16"
    scales = {node.input[0]: float(constants[node.input[1]]) for node in quantisers if node.input[0] not in constants}
    joins = [node for node in graph.graph.node if node.op_type == "Concat" and node.output[0] in scales]
    shared_inputs = [(scales[name], scales[node.output[0]]) for node in joins for name in node.input if name in scales]
    assert len(shared_inputs) > 8 and all(first == second for first, second in shared_inputs)

    with RGBTEngine(result.files["onnx"], device="cpu") as engine:
        assert (engine.spec.size, engine.spec.batch, engine.spec.precision) == ((256, 320), 2, "int8")
        reported = float(re.search(r"pairs: ([\d.]+)", result.notes[0])[1])
        if labelled:
            assert reported == pytest.approx(evaluate(engine, options["data"], split="all").ap, abs=1e-3)
        else:
            assert "against the float model" in result.notes[0] and reported > 0.8


def test_past_the_limit_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_STEPS", (0.5,))
    monkeypatch.setattr(int8, "clip_limits", lambda model, layers, frames: {layer.input: 0.1 for layer in layers})
    with pytest.raises(ExportError, match=r"loses more than 0.01 AP on 9 labelled pairs.*--max-ap-loss"):
        export(
            shared("weights/best.pt"), int8=True, data=msrs_dataset(tmp_path), imgsz=256, output=tmp_path / "out" / "m"
        )
    assert not (tmp_path / "out").exists()


def test_data_in_which_the_model_finds_nothing_is_refused(tmp_path):
    data = one_pair(tmp_path, {"labels/1.txt": BOX})
    with pytest.raises(ExportError, match="finds next to nothing"):
        export(shared("weights/best.pt"), int8=True, data=data, imgsz=64, output=tmp_path / "m")


def test_the_check_refuses_boxes_that_are_far_off(trained_int8):
    reference = read_metadata(trained_int8).reference
    with RGBTEngine(trained_int8, device="cpu") as engine:
        predictions = engine._outputs(probe_pair(engine.spec, reference.seed))[0]
    assert reference.mismatch(predictions, "int8") is None
    predictions[0] += 0.1 * predictions[2:4].max(0)
    assert "boxes" in reference.mismatch(predictions, "int8")


def test_it_needs_data_and_a_float32_source(small_onnx, tmp_path):
    with pytest.raises(InputError, match="--data"):
        export(small_onnx, int8=True, format="onnx", output=tmp_path)
    with pytest.raises(InputError, match="is float16"):
        export(small_onnx, int8=True, format="onnx", data=msrs_dataset(tmp_path, labelled=False), output=tmp_path)


def test_one_outlier_is_clipped_but_a_real_tail_is_kept():
    values = np.abs(np.random.default_rng(0).normal(size=200_000))
    assert _best_limit([_Magnitudes(values, np.array([6.0, 30.0]), share=0.001)]) < 8
    assert _best_limit([_Magnitudes(values, np.full(2000, 30.0), share=1)]) == 30


@pytest.mark.slow
def test_the_trained_model_loses_at_most_a_hundredth_with_half_its_work_in_int8(tmp_path, monkeypatch):
    monkeypatch.undo()
    data = shared("data/msrs/data.yaml")
    with RGBTEngine(export(shared("weights/best.pt"), int8=True, data=data, output=tmp_path).files["onnx"]) as engine:
        assert engine.spec.int8 >= 0.5 and evaluate(engine, data).ap >= 0.481 - 0.01
