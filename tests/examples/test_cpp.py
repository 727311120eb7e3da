import os
import subprocess

import numpy as np
import pytest

from rgbt_deploy import RGBTEngine, export
from tests.rigs import drawn_pair
from tests.shared import ROOT


def test_the_cpp_example_builds_and_gives_the_engines_boxes(onnx_file, tmp_path):
    prefix = os.environ.get("ONNXRUNTIME_ROOT")
    if not prefix:
        pytest.skip("point ONNXRUNTIME_ROOT at ONNX Runtime's C++ package")
    build = tmp_path / "build"
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"], check=True)
    subprocess.run(["cmake", "--build", build], check=True)

    rgb, ir = drawn_pair(0, (96, 128))
    rgb.tofile(tmp_path / "rgb")
    ir.tofile(tmp_path / "ir")
    model = export(onnx_file, end_to_end=True, rgb_size=(96, 128), max_det=5, output=tmp_path).files["onnx"]
    ran = subprocess.run([build / "detect", model, tmp_path / "rgb", tmp_path / "ir"], capture_output=True, text=True)
    with RGBTEngine(onnx_file, device="cpu") as engine:
        expected = engine.infer(rgb, ir, max_det=5)
    lines = [line.split() for line in ran.stdout.splitlines()]
    assert [line[0] for line in lines] == expected.labels != [], ran.stderr
    np.testing.assert_allclose(np.array([line[2:] for line in lines], float), expected.boxes, atol=0.1)

    ran = subprocess.run([build / "detect", model, tmp_path / "ir", tmp_path / "ir"], capture_output=True, text=True)
    assert ran.returncode == 1 and "takes frames of 96x128" in ran.stderr
