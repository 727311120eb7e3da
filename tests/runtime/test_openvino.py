"""The OpenVINO backend, against ONNX Runtime."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from rgbt_deploy import BackendError, InputError, ModelFileError, RGBTEngine
from rgbt_deploy.runtime.backends.openvino import import_openvino
from tests.commands import run_command
from tests.released.test_version_1 import unpacked
from tests.scenes import frames
from tests.shared import assert_parity, msrs_pair


@pytest.fixture(autouse=True)
def installed():
    try:
        import_openvino("This test")
    except BackendError as error:
        pytest.skip(str(error))


def opened(path, **options):
    try:
        return RGBTEngine(path, backend="openvino", **options)
    except BackendError as error:
        pytest.skip(str(error))  # a CPU without VNNI


def in_a_new_process(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_float32_is_not_rounded_to_bfloat16(onnx_file):
    with opened(onnx_file) as engine, RGBTEngine(onnx_file, device="cpu") as other:
        assert (engine.backend, engine.device) == ("openvino", "cpu")
        assert_parity(engine.predictions(*frames()), other.predictions(*frames()))


def test_float16_in_a_dynamic_batch_and_a_stream(small_onnx):
    pairs = [frames(seed=seed) for seed in range(5)]
    with opened(small_onnx) as engine, RGBTEngine(small_onnx, device="cpu") as other:
        for found, pair in zip([*engine.infer_batch(*zip(*pairs)), *engine.stream(pairs)], pairs * 2, strict=True):
            np.testing.assert_allclose(found.scores[:5], other.infer(*pair).scores[:5], atol=0.01)


def test_the_trained_model_in_int8_finds_what_onnx_runtime_does(trained_int8):
    pair = msrs_pair("00081D.jpg")
    with opened(trained_int8) as engine, RGBTEngine(trained_int8, device="cpu") as other:
        found, expected = engine.predictions(*pair), other.predictions(*pair)
    sure = expected[4:].max(0) > 0.5
    assert sure.sum() > 10 and np.abs(found - expected)[:4, sure].mean() < 1


@pytest.mark.skipif("x86" not in os.uname().machine, reason="limits an x86 CPU's instructions")
def test_int8_is_refused_where_its_sums_would_overflow(tmp_path):
    path = str(unpacked("int8.onnx", tmp_path))
    code = f"from rgbt_deploy import *; RGBTEngine({path!r}, backend='openvino', check=False)"
    assert "lacks the VNNI instructions" in in_a_new_process(code, ONEDNN_MAX_CPU_ISA="AVX2").stderr


def test_its_telemetry_package_is_never_imported(onnx_file, tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("print('imported'); raise ImportError")  # in place of the real one
    assert "imported" in in_a_new_process("import openvino", PYTHONPATH=str(tmp_path)).stdout
    code = f"from rgbt_deploy import *; print(RGBTEngine({str(onnx_file)!r}, backend='openvino').backend)"
    assert in_a_new_process(code, PYTHONPATH=str(tmp_path)).stdout == "openvino\n"


def test_a_wrong_choice_or_a_damaged_file_is_named(onnx_file, checkpoint, tmp_path):
    with pytest.raises(InputError, match=r"'vino'.*onnxruntime or openvino"):
        RGBTEngine(onnx_file, backend="vino")
    with pytest.raises(InputError, match=r"lively\.pt runs on pytorch"):
        RGBTEngine(checkpoint, backend="openvino")
    with pytest.raises(InputError, match="runs on the CPU"):
        RGBTEngine(onnx_file, backend="openvino", device="cuda")
    (cut := tmp_path / "cut.onnx").write_bytes(onnx_file.read_bytes()[:-1000])
    with pytest.raises(ModelFileError, match="not a whole ONNX model"):
        RGBTEngine(cut, backend="openvino")


def test_a_benchmark_compares_it_with_another_kind_of_file(onnx_file, checkpoint, tmp_path):
    options = "--backend", "openvino", "--runs", 1, "--fps", 0, "--imgsz", 96, 128, "--json", tmp_path / "b.json"
    assert run_command("bench", "--weights", onnx_file, checkpoint, *options) == 0
    assert [each["backend"] for each in json.loads((tmp_path / "b.json").read_text())["results"]] == [
        "openvino",
        "pytorch",
    ]
