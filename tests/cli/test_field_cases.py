"""Small files in the forms that cameras, datasets and tools write, through the commands."""

import json
import logging

import numpy as np
import pytest

from rgbt_deploy import open_source
from rgbt_deploy.data.dataset import FOR_VALIDATION, open_dataset
from tests.commands import run_command
from tests.shared import shared


@pytest.fixture
def run(tmp_path, monkeypatch, onnx_file):
    def in_case(case, command, *arguments):
        monkeypatch.chdir(shared(f"cases/{case}"))
        weights = shared("weights/best.pt") if command == "val" else onnx_file
        result = tmp_path / "result.json"
        more = ["--imgsz", 64] if command == "val" else []
        assert run_command(command, "--weights", weights, "--device", "cpu", "--json", result, *more, *arguments) == 0
        text = result.read_text()
        return json.loads(text) if command == "val" else [json.loads(line) for line in text.splitlines()]

    return in_case


@pytest.mark.parametrize(
    ("case", "arguments", "pairs", "objects"),
    [
        ("kaist-benchmark-json", "--data . --labels KAIST_annotation.json", 1, 1),
        ("val-needs-train-labels", "--data . --split val --labels annotations/val.json", 1, 1),
        ("dronevehicle", "--data . --labels-on thermal", 1, 1),
        ("dronevehicle", "--data stated.yaml", 1, 1),
        ("dronevehicle", "--data stated-labels.yaml", 1, 1),
        ("flir-adas-v2", "--data . --labels-on thermal", 2, 2),
        ("yolo-polygon-rows", "--data data.yaml", 1, 1),
        ("roboflow-export", "--data data.yaml", 1, 1),
        ("gbk-labels", "--data declared --split all", 1, 1),
    ],
)
def test_validation(run, case, arguments, pairs, objects):
    scores = run(case, "val", *arguments.split())
    assert scores["pairs"] == pairs
    assert sum(found["objects"] for found in scores["classes"].values()) == objects


def test_what_the_labels_hold():
    (kaist,) = open_dataset(shared("cases/kaist-benchmark-json")).samples
    assert kaist.labels.tolist() == [[16, 12, 32, 36, 0, 0], [40, 12, 48, 28, 0, 1]]
    assert open_dataset(shared("cases/kaist-benchmark-json")).class_names == ("person",)
    polygons = open_dataset(shared("cases/yolo-polygon-rows"))
    assert polygons.samples[0].labels.tolist() == [[16, 12, 32, 36, 0, 0]]
    roboflow = open_dataset(shared("cases/roboflow-export"))
    assert {split: len(pairs) for split, pairs in roboflow.splits.items()} == {"train": 1, "val": 1}

    drones = open_dataset(shared("cases/dronevehicle"), labels_on="thermal", use=FOR_VALIDATION)
    (pair,) = drones.samples
    assert pair.rgb.endswith("valimg/00001.jpg") and pair.ir.endswith("valimgr/00001.jpg")
    assert drones.class_names == ("car", "freight car", "truck")
    assert pair.labels[:, :4].tolist() == [[16, 12, 32, 36]] * 4
    assert any("1 objects are only a point" in note for note in drones.notes)

    adas = open_dataset(shared("cases/flir-adas-v2"), labels_on="thermal")
    assert [(pair.rgb[-11:-4], pair.ir[-11:-4], pair.camera) for pair in adas.samples] == [
        ("pqr0stu", "xyz0abc", "ir"),
        ("pqr1stu", "xyz1abc", "ir"),
    ]


@pytest.mark.parametrize(("rgb", "ir"), [("m3t", "m3t"), ("h20t", "h20t"), ("sorted/visible", "sorted/thermal")])
def test_dji_names(run, rgb, ir):
    results = run("dji-names", "predict", "--rgb", rgb, "--ir", ir)
    lens = "W" if rgb == "h20t" else "V"
    assert [(result["rgb"][-10:], result["ir"][-10:]) for result in results] == [
        (f"{number}_{lens}.JPG", f"{number}_T.JPG") for number in ("0001", "0002")
    ]


@pytest.mark.parametrize(
    ("case", "rgb", "ir", "warning"),
    [
        ("float-tiff", "visible/a.png", "thermal/a.tif", None),
        ("rainbow-palette", "visible.png", "thermal.png", "false colour"),
        ("multipage-tiff", "visible.png", "thermal.tif", "has 5 pages"),
    ],
)
def test_thermal_files(run, caplog, case, rgb, ir, warning):
    assert len(run(case, "predict", "--rgb", rgb, "--ir", ir)) == 1
    warnings = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert len(warnings) == bool(warning) and all(warning in text for text in warnings)


def test_raw_h264_is_paired_at_its_own_rate():
    case = shared("cases/raw-h264-drift")
    with open_source(case / "visible.h264", case / "thermal.mp4", rgb_rate=30) as source:
        differences = [pair.rgb.mean() - pair.ir.mean() for pair in source]
    assert len(differences) == 60 and np.abs(differences).max() < 2.5
