"""`label`, from sources to a dataset. An untrained model stands in where the boxes themselves do not matter."""

import json
import os
import signal

import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError, Rig, evaluate, label
from rgbt_deploy.data.dataset import describe, open_dataset
from rgbt_deploy.data.synthetic import make_scene
from rgbt_deploy.labelling.teacher import Teacher
from rgbt_deploy.tasks.rows import is_region
from tests.cameras import Camera, number_of, write_video
from tests.commands import run_command
from tests.datasets import write
from tests.scenes import as_counts

SIZE = 96, 128


def folders(root, seeds=range(3), names=("rgb/{}.png", "ir/{}.png")):
    for number, seed in enumerate(seeds):
        scene = make_scene(seed, SIZE)
        write(root, {names[0].format(number): scene.rgb, names[1].format(number): as_counts(scene.ir)})
    return [root / name.split("/")[0] for name in names]


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_keeps_the_frames_and_marks_its_labels(onnx_file, tmp_path, capsys):
    rgb, ir = folders(tmp_path)
    arguments = "--weights", onnx_file, "--rgb", rgb, "--ir", ir, "--output", tmp_path / "out"
    assert run_command("label", *arguments, "--classes", "car", "person") == 0
    assert "Model-labelled 3 pairs" in capsys.readouterr().out

    dataset = open_dataset(tmp_path / "out")
    assert dataset.class_names == ("car", "person") and dataset.notes == ()
    assert "3 pairs are model-labelled" in describe(dataset)
    assert (tmp_path / "out/labels/visible/classes.txt").read_text().split() == ["car", "person", "unsure"]
    for seed, sample in enumerate(dataset.samples):
        scene = make_scene(seed, SIZE)
        visible, thermal = sample.frames()
        assert np.array_equal(visible, scene.rgb) and np.array_equal(thermal, as_counts(scene.ir))
        assert sample.draft and 0 < is_region(sample.labels).sum() < len(sample.labels)
    doubts = [is_region(dataset.samples[int(name)].labels).sum() for name in (tmp_path / "out/review.txt").open()]
    assert len(doubts) == 3 and doubts == sorted(doubts, reverse=True)

    arguments = "--weights", onnx_file, "--data", tmp_path / "out", "--split", "all", "--json", tmp_path / "s.json"
    assert run_command("val", *arguments) == 0
    assert "agreement with that model, and not accuracy" in capsys.readouterr().out
    assert json.loads((tmp_path / "s.json").read_text())["model_labelled"] == 3


@pytest.mark.parametrize(
    "names",
    [
        ("all/{}_rgb.png", "all/{}_ir.png"),
        ("all/train/visible/{}.png", "all/train/infrared/{}.tiff"),
        ("a/DJI_000{}_W.JPG", "a/DJI_000{}_T.png"),
        ("a/val/é {}.v1.jpg", "b/val/é {}.v1.png"),
    ],
)
def test_frames_under_any_names_give_a_dataset_that_opens(onnx_file, tmp_path, names):
    drafted = label(onnx_file, *folders(tmp_path, range(2), names), tmp_path / "out")
    samples = open_dataset(drafted.data).splits["train"]
    assert [(sample.draft, sample.frames()[1].dtype) for sample in samples] == [(True, np.uint16)] * 2


def test_edits_outlive_another_run_and_drafts_do_not(onnx_file, tmp_path):
    sources = folders(tmp_path, range(4))
    out = tmp_path / "out"
    label(onnx_file, *sources, out, classes="car")
    labels = out / "labels/visible"
    (labels / "0.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (labels / "1.txt").unlink()
    resaved = "".join(" ".join(f"{float(v):.4g}" for v in line.split()) + "\r\n" for line in (labels / "2.txt").open())
    (labels / "2.txt").write_text(resaved)
    (out / "data.yaml").write_text((out / "data.yaml").read_text() + "# mine\n")
    assert [sample.draft for sample in open_dataset(out).samples] == [False, True, True]

    before = files_of(out)
    again = label(onnx_file, *sources, out, conf=0.9)
    changed = {path.as_posix() for path, data in files_of(out).items() if data != before.get(path)}
    assert changed == {"labels/visible/3.txt", "drafts/3.txt", "review.txt"}
    assert (again.pairs, again.edited, again.review) == (1, 3, ["3"])


def test_another_recording_with_the_same_names_is_added(onnx_file, tmp_path):
    label(onnx_file, *folders(tmp_path / "monday", [0, 1]), tmp_path / "out")
    before = files_of(tmp_path / "out/images")
    drafted = label(onnx_file, *folders(tmp_path / "friday", [2, 3], ("a/{}_rgb.png", "b/{}_ir.png")), tmp_path / "out")
    assert sorted(drafted.review) == ["0", "1", "2-0", "2-1"] and len(open_dataset(drafted.data).samples) == 4
    assert before.items() <= files_of(tmp_path / "out/images").items()


def test_videos_are_sampled_at_the_interval(onnx_file, tmp_path):
    videos = write_video(tmp_path / "a.avi", 10, 26), write_video(tmp_path / "b.avi", 10, 26)
    drafted = label(onnx_file, *videos, tmp_path / "out", every=1)
    assert sorted(drafted.review) == ["a_00000000", "a_00001000", "a_00002000"]
    for sensor in range(2):
        assert [number_of(sample.frames()[sensor]) for sample in open_dataset(drafted.data).samples] == [0, 10, 20]


def test_cameras_are_read_until_the_limit_and_released(onnx_file, tmp_path):
    cameras = Camera(), Camera(colour=False)
    drafted = label(onnx_file, *cameras, tmp_path / "out", every=0.05, limit=2, tolerance=1)
    assert len(open_dataset(drafted.data).samples) == 2 and all(camera.released for camera in cameras)


def test_a_still_scene_is_kept_once_and_a_small_change_is_not_missed(onnx_file, tmp_path):
    rng = np.random.default_rng(0)
    scene = make_scene(0, (480, 640))
    for number in range(4):
        rgb, ir = (np.clip(rng.normal(frame * 0.8 + 3 * number, 4), 0, 255).astype(np.uint8) for frame in scene[:2])
        if number == 3:
            ir[200:216, 300:308] ^= 128  # a distant person, in one sensor
        write(tmp_path, {f"rgb/{number}.bmp": rgb, f"ir/{number}.bmp": ir})
    drafted = label(onnx_file, tmp_path / "rgb", tmp_path / "ir", tmp_path / "out")
    assert (sorted(drafted.review), drafted.duplicates) == (["0", "3"], 2)


def test_the_rig_and_float_frames_are_kept(onnx_file, tmp_path):
    scene = make_scene(0, SIZE)
    degrees = cv2.resize(scene.ir, (64, 64)).astype(np.float32) / 7
    write(tmp_path, {"rgb/1.png": scene.rgb, "ir/1.tiff": degrees})
    rig = Rig([[1.5, 0, 10], [0, 1.5, 0], [0, 0, 1]], SIZE, (64, 64))
    dataset = open_dataset(label(onnx_file, tmp_path / "rgb", tmp_path / "ir", tmp_path / "out", rig=rig).data)
    assert (dataset.rig, dataset.labels_on) == (rig, "rgb") and np.array_equal(dataset.samples[0].frames()[1], degrees)
    assert evaluate(onnx_file, dataset, split="all").ap50 > 0


def test_an_interrupted_run_leaves_a_whole_dataset(onnx_file, tmp_path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    guess = Teacher.guess
    monkeypatch.setattr(Teacher, "guess", lambda *given: os.kill(os.getpid(), signal.SIGINT) or guess(*given))
    with pytest.raises(KeyboardInterrupt):
        label(onnx_file, *folders(tmp_path), tmp_path / "out")
    assert (tmp_path / "out/review.txt").read_text() == "0\n" and open_dataset(tmp_path / "out").samples[0].draft


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("rgb", {}, "holds files that rgbt-label did not write"),
        ("rgb/out", {}, "holds input frames"),
        ("earlier", {"classes": "person"}, "has the classes car, but"),
        ("earlier", {"rig": "same-view"}, "another rig"),
        ("out", {"classes": "cat"}, "classes has 'cat'"),
        ("out", {"classes": ["car", "all=car+person"]}, "once at most"),
        ("out", {"conf": 0.05}, "doubt the lower"),
        ("out", {"every": -1}, "every is -1"),
        ("out", {"limits": 3}, "Write limit"),
    ],
)
def test_what_cannot_be_done_is_refused_with_nothing_written(onnx_file, tmp_path, output, options, message):
    sources = folders(tmp_path, [0])
    if output == "earlier":
        label(onnx_file, *sources, tmp_path / output, classes="car")
    before = files_of(tmp_path)
    with pytest.raises(InputError, match=message):
        label(onnx_file, *sources, tmp_path / output, **options)
    assert files_of(tmp_path) == before
