import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbt_deploy import DataError, RGBTEngine, Rig, evaluate
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.synthetic import make_scene
from tests.commands import run_command
from tests.datasets import BOX, one_pair, voc, write
from tests.shared import shared


def test_the_papers_checkpoint_scores_what_pycocotools_gave_it(tmp_path, capsys):
    arguments = "--weights", shared("weights/best.pt"), "--data", shared("data/msrs/data.yaml")
    assert run_command("val", *arguments, "--json", tmp_path / "scores.json", "--output", tmp_path) == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["ap50"], scores["ap"]) == pytest.approx((0.712, 0.481), abs=0.003)
    assert scores["classes"]["bicycle"]["objects"] == 21 and "suggested" in capsys.readouterr().out
    assert cv2.imread(str(tmp_path / "pr.png")) is not None


@pytest.mark.parametrize("fault", [{"without": "ir"}, {"without": "rgb"}, {"shift": 10}])
def test_a_lost_or_shifted_sensor_scores_as_files_with_that_fault_do(tmp_path, fault):
    whole = open_dataset(shared("data/msrs"))
    samples, spoilt = whole.splits["val"][-3:], []
    for index, sample in enumerate(samples):
        frames = dict(zip(("rgb", "ir"), sample.frames()))
        if "without" in fault:
            frames[fault["without"]] *= 0
        else:
            frames["ir"] = np.pad(frames["ir"], ((0, 0), (10, 0)), "edge")[:, :-10]
        write(tmp_path, {f"{index}{name}.bmp": frame for name, frame in frames.items()})
        spoilt.append(sample._replace(**{name: str(tmp_path / f"{index}{name}.bmp") for name in frames}))
    clean, faulty = (replace(whole, splits={"val": chosen}) for chosen in (samples, spoilt))
    with RGBTEngine(shared("weights/best.pt")) as engine:
        assert evaluate(engine, clean, **fault).ap == evaluate(engine, faulty).ap < evaluate(engine, clean).ap


def labelled_by(engine, root, rename=str, camera="rgb", shrink=1):
    """A dataset whose labels are the engine's own best detection of each class, so that it must score 1."""
    rgb, ir = make_scene(0, (96, 128))[:2]
    ir = np.ascontiguousarray(ir[::shrink, ::shrink])
    found = engine.infer(rgb, ir, conf=0.001, multi_label=True)
    boxes, size = (found.boxes, rgb.shape) if camera == "rgb" else (found.ir_boxes, ir.shape)
    best = [(rename(name), *boxes[found.labels.index(name)].tolist()) for name in set(found.labels)]
    write(root, {"rgb/val/1.png": rgb, "ir/val/1.png": ir, "labels/1.xml": voc(*best, size=size)})


def test_an_export_is_scored_with_classes_matched_by_name(onnx_file, tmp_path):
    names = {"person": "People", "bicycle": r"$\frac$ [b]", "car": "CAR"}
    with RGBTEngine(onnx_file) as engine:
        labelled_by(engine, tmp_path, names.get)
    with RGBTEngine(onnx_file, channel_order="rgb") as engine:
        scores = evaluate(engine, tmp_path)
    assert scores.ap == pytest.approx(1) and set(scores.classes) == {"People", "CAR"}
    assert names["bicycle"] in scores.notes[-1]


def test_class_names_stay_text_in_plots(tmp_path):
    from rgbt_deploy.evaluation.metrics import Tally
    from rgbt_deploy.evaluation.plots import draw_scores

    tally = Tally([r"$\frac$"])  # Matplotlib raises on this as mathematics
    tally.add(np.empty((0, 6)), np.array([[0, 0, 5, 5, 0, 0]]))
    draw_scores(tmp_path / "pr.png", tally.scores())
    assert cv2.imread(str(tmp_path / "pr.png")) is not None


def test_labels_of_the_thermal_camera_are_warped_through_the_rig(onnx_file, tmp_path):
    rig = Rig([[2.4, 0, -9], [0, 2.4, -7], [0, 0, 1]], (96, 128), (48, 64))
    with RGBTEngine(onnx_file, rig=rig) as engine:
        labelled_by(engine, tmp_path, camera="ir", shrink=2)
    with pytest.raises(DataError, match="which camera its labels"):
        evaluate(onnx_file, tmp_path, rig=rig)
    assert evaluate(onnx_file, tmp_path, rig=rig, labels_on="thermal").ap == pytest.approx(1)


def test_a_dataset_with_none_of_the_models_classes_is_refused(onnx_file, tmp_path, capsys):
    with RGBTEngine(onnx_file) as engine:
        labelled_by(engine, tmp_path, "not a {}".format)
    assert run_command("val", "--weights", onnx_file, "--data", tmp_path) == 2
    assert "are none of those" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["m.onnx", "data/data.yaml", "data/labels/1.txt", "data/ir/1.png"])
def test_results_never_replace_what_was_read(onnx_file, tmp_path, capsys, name):
    one_pair(tmp_path / "data", {"labels/1.txt": BOX, "data.yaml": "names: [person]"})
    (tmp_path / "m.onnx").write_bytes(onnx_file.read_bytes())
    before, arguments = (tmp_path / name).read_bytes(), ("--weights", tmp_path / "m.onnx", "--data", tmp_path / "data")
    assert run_command("val", *arguments, "--json", tmp_path / name) == 2
    assert "is an input" in capsys.readouterr().err and (tmp_path / name).read_bytes() == before
    for _ in range(2):
        assert run_command("val", *arguments, "--json", tmp_path / "data/scores.json") == 0
    capsys.readouterr()
    assert run_command("val", *arguments, "--json", "-") == 0
    assert json.loads(capsys.readouterr().out)["pairs"] == 1
