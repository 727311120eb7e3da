import json

import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError, RGBTEngine, Tracker, detect, source_for
from tests.commands import run_command
from tests.shared import shared
from tests.walks import Walk, byte_track_ids, detections, idf1, our_ids


def box_at(x, y=100):
    return np.array([x, y, x + 30, y + 60], float)


@pytest.mark.parametrize(("options", "lead"), [({"objects": 25}, 0), ({"rate": 9}, 0), ({"shake": 1}, 0.15)])
def test_ids_are_at_least_as_good_as_bytetracks(options, lead):
    pytest.importorskip("trackers", reason="pip install --no-deps trackers")
    walks = [Walk(seed, seconds=6, **options) for seed in (21, 22)]
    ours, theirs = (np.mean([idf1(walk, ids(walk)) for walk in walks]) for ids in (our_ids, byte_track_ids))
    assert ours >= theirs + lead and ours > 0.8


def test_a_gap_is_bridged_by_real_time_and_a_long_one_is_not():
    tracker = Tracker()
    times = [0, 0.03, 0.1, 0.12, 0.3, 0.4, 1.5, 4, 4.1]
    ids = [tracker.update(detections([box_at(60 * time)], 0.9), time).track_ids[0] for time in times]
    assert ids == [-1, 1, 1, 1, 1, 1, 1, -1, 2]
    assert [track[:4] for track in tracker.summary()] == [(1, "person", 0, 1.5), (2, "person", 4, 4.1)]
    assert tracker.counts() == {"person": 2}


def test_an_id_outlives_a_lost_sensor_a_doubtful_class_and_a_clock_that_is_set_back():
    tracker = Tracker()
    for step in range(12):
        lost = 4 <= step < 8  # and boxes are in the thermal frame's pixels
        sizes = {"rgb_size": None if lost else (480, 640), "ir_size": (120, 160)}
        found = detections([box_at(300 + step) / (4 if lost else 1)], 0.8, int(step % 4 == 0), **sizes)
        tracker.update(found, step / 30 - 3600 * (step > 9))
        assert found.to_list()[0]["track_id"] == (1 if step else None)
    assert tracker.counts() == {"person": 1}


def test_any_boxes_get_different_ids_and_the_table_stays_small():
    random = np.random.default_rng(0)
    tracker = Tracker(patience=0.2)
    for step in range(400):
        corners = np.sort(random.uniform(0, 200, (random.integers(12), 2, 2)).round(-1), 1)
        frame = None if step % 3 else random.integers(0, 256, (random.integers(1, 60), 40), np.uint8)
        ids = tracker.update(
            detections(corners.reshape(-1, 4), random.random(len(corners))), step / 30, frame
        ).track_ids
        assert len(set(ids[ids >= 0])) == (ids >= 0).sum()
        assert np.isfinite(tracker._table).all() and tracker._table.shape[1] < 100
    assert sum(tracker.counts().values()) == len(tracker.summary()) > 0


def test_wrong_arguments():
    found = detections([box_at(0)], 0.9)
    for arguments, message in (((None,), "time is None"), ((0, "a.png"), "not a picture")):
        with pytest.raises(InputError, match=message):
            Tracker().update(found, *arguments)


def test_each_person_of_a_real_clip_keeps_one_id(tmp_path, capsys):
    pytest.importorskip("torch")
    folders = "--rgb", shared("data/sequence/visible"), "--ir", shared("data/sequence/infrared")
    options = "--track", "--device", "cpu", "--json", tmp_path / "found.jsonl"
    assert run_command("predict", "--weights", shared("weights/best.pt"), *folders, *options) == 0
    ids = {"left": set(), "middle": set(), "right": set()}
    for line in (tmp_path / "found.jsonl").read_text().splitlines():
        for item in json.loads(line)["detections"]:
            if item["label"] == "person" and item["track_id"]:
                right = item["box"][2]
                ids["left" if right < 200 else "middle" if right < 620 else "right"].add(item["track_id"])
    assert [len(found) for found in ids.values()] == [1, 1, 1]
    summary = capsys.readouterr().err
    assert "Tracks: 3 person" in summary and "#1 person, from 0.00 s to 0.63 s, best score 0.99" in summary


def test_in_the_dark_the_thermal_frame_shows_the_cameras_motion(onnx_file, tmp_path, monkeypatch):
    walk = Walk(0, objects=1, seconds=0.1)
    for step in range(3):
        cv2.imwrite(str(tmp_path / f"{step}_rgb.png"), np.zeros((480, 640, 3), np.uint8))
        cv2.imwrite(str(tmp_path / f"{step}_ir.png"), np.roll(walk.picture(walk.steps[0]), 10 * step, 1)[::2, ::2])
    shifts = []
    monkeypatch.setattr("rgbt_deploy.prediction.tracking.filters.move", lambda _, matrix: shifts.append(matrix[:, 2]))
    with RGBTEngine(onnx_file, device="cpu") as engine, source_for(engine, tmp_path, tmp_path) as source:
        results = list(detect(engine, source, track=True, conf=1))
    np.testing.assert_allclose(shifts, [[10, 0]] * 2, atol=0.5)
    assert results[-1].picture().shape == (480, 1280, 3)
