"""The trained model's machine code on a few real pairs. benchmarks/native_accuracy.py runs all of them."""

import json

import numpy as np
import pytest

from rgbt_deploy import RGBTEngine, export
from rgbt_deploy.export.native.gpus import KNOWN_GPUS
from rgbt_deploy.runtime.cuda.device import describe_gpu
from tests.emulator import driver
from tests.scenes import assert_matched
from tests.shared import msrs_pair, shared

pytestmark = pytest.mark.gpu


@pytest.fixture
def arch(emulator, monkeypatch):
    """This GPU's. The emulated one becomes an Orin."""
    if emulator:
        orin = KNOWN_GPUS[87]
        monkeypatch.setattr(driver, "ATTRIBUTES", driver.ATTRIBUTES.copy())
        driver.pretend_to_be(orin.arch, orin.multiprocessors, orin.shared_memory)
    return f"sm_{describe_gpu().arch}"


def test_float16_gives_the_papers_detections(arch, tmp_path, emulated):
    expected = json.loads(shared("weights/best.val.json").read_text())
    crowded = sorted(expected, key=lambda name: -len(expected[name]))[:2]
    options = {"fp16": True, "imgsz": (480, 640), "arch": arch, "output": tmp_path}
    path = export(shared("weights/best.pt"), format="native", **options).files["native"]
    with RGBTEngine(path, check=False) as engine:  # the export has just checked it
        assert_matched([engine.infer(*msrs_pair(name)) for name in crowded], map(expected.get, crowded), fp16=True)


def test_int8_finds_what_its_onnx_file_does(arch, trained_int8, tmp_path):
    pair, path = (
        msrs_pair("00081D.jpg"),
        export(trained_int8, format="native", arch=arch, output=tmp_path).files["native"],
    )
    with RGBTEngine(path, check=False) as engine, RGBTEngine(trained_int8, device="cpu") as other:
        assert (engine.spec.precision, engine.spec.dtype) == ("int8", "float16")
        found, expected = engine.predictions(*pair), other.predictions(*pair)
    sure = expected[4:].max(0) > 0.5
    assert sure.sum() > 10 and np.abs(found - expected)[:4, sure].mean() < 1
    assert np.abs(found - expected)[4:, sure].mean() < 0.03
