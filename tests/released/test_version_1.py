"""Files that release 0.1.0 wrote must open, and give the results that they gave then. Never write v1/ again.

The weights and frames are generated. results.npz has that release's own outputs, by file name.
"""

import json
import lzma
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rgbt_deploy import RGBTEngine, Rig, ThermalMapping, train
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.splits import with_train_and_val
from rgbt_deploy.data.synthetic import write_scenes
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.training.recipes import read_recipe
from tests.shared import assert_parity

STORED = Path(__file__).with_name("v1")


def unpacked(name, folder):
    path = folder / name
    path.write_bytes(lzma.decompress((STORED / f"{name}.xz").read_bytes()))
    return path


def result(name):
    return np.load(STORED / "results.npz")[name]


def predictions(engine):
    frames = np.load(STORED / "frames.npz")
    return engine.predictions(frames["rgb"], frames["ir"])


def assert_close(found, expected):
    """Wide enough for float16 and INT8, which each machine rounds in its own way."""
    np.testing.assert_allclose(found[:4], expected[:4], atol=0.5)
    np.testing.assert_allclose(found[4:], expected[4:], atol=0.01)


@pytest.fixture
def scenes(tmp_path):
    """The dataset of the stored run and split."""
    return write_scenes(tmp_path / "scenes", 8, 2, (48, 64))


@pytest.mark.parametrize("name", ["checkpoint.pt", "float32.onnx"])
def test_a_float32_model_keeps_its_rig_its_mapping_and_its_results(name, tmp_path):
    with RGBTEngine(unpacked(name, tmp_path), device="cpu") as engine:
        assert engine.class_names == ("person", "bicycle", "car")
        assert engine.spec.rig == Rig.load(STORED / "rig.json")
        assert engine.spec.thermal == ThermalMapping("fixed", 7000, 8020)
        assert_parity(predictions(engine), result(name))


@pytest.mark.parametrize("name", ["float16.onnx", "int8.onnx"])
def test_a_reduced_onnx_file_keeps_its_results(name, tmp_path):
    with RGBTEngine(unpacked(name, tmp_path), device="cpu", rig=STORED / "rig.json") as engine:
        assert_close(predictions(engine), result(name))


@pytest.mark.gpu
def test_a_native_engine_keeps_its_results(emulated):
    with RGBTEngine(STORED / "float16.rgbt") as engine:
        assert_close(predictions(engine), result("float16.onnx"))


def test_a_rig_maps_points_as_it_did():
    points = np.array([[0.0, 0], [30, 20], [59, 39]])
    np.testing.assert_allclose(Rig.load(STORED / "rig.json").map_points(points, "rgb"), result("rig.json"), atol=1e-3)


def test_a_split_names_the_same_pairs(scenes):
    stored = json.loads((STORED / "split.json").read_text())
    dataset = with_train_and_val(open_dataset(scenes), STORED / "split.json")
    for split in ("train", "val"):
        assert [Path(sample.rgb).name for sample in dataset.splits[split]] == [
            Path(each).name for each in stored[split]
        ]


def test_a_recipe_keeps_its_settings():
    recipe = read_recipe(STORED / "settings.yaml")
    expected = {"epochs": 2, "batch": 4, "imgsz": 64, "optimizer": "sgd", "mosaic": 0.85, "amp": True}
    assert {name: recipe[name] for name in expected} == expected


def test_an_interrupted_run_ends_as_the_whole_run_did(scenes, tmp_path):
    (folder := tmp_path / "run").mkdir()
    unpacked("last.pt", folder)
    (folder / "split.json").write_bytes((STORED / "split.json").read_bytes())
    history = train(data=scenes, output=folder, resume=True, device="cpu", quiet=True).history
    losses = [[row[name] for name in ("box", "class", "dfl")] for row in history]
    np.testing.assert_allclose(losses, result("losses"), rtol=0.02)


@pytest.mark.parametrize("name", ["float32.onnx", "int8.onnx"])
def test_an_onnx_file_still_builds_a_native_engine(name, tmp_path):
    from tests.native import assert_matches_onnx_runtime, built

    source = prepare_source(unpacked(name, tmp_path), [])
    spec = replace(source.metadata.spec, rig=None)
    source = source._replace(metadata=replace(source.metadata, spec=spec))
    assert_matches_onnx_runtime(built(source, tmp_path), source)
