"""Measuring and undoing a rig's drift."""

import json

import cv2
import numpy as np
import pytest

from rgbt_deploy.frames.images import write_image
from rgbt_deploy.frames.pair import make_pair
from rgbt_deploy.prediction import detection
from rgbt_deploy.registration.drift import Correction, Drift, rig_of
from tests.commands import run_command
from tests.gpu import bare_spec
from tests.rigs import drawn_pair

SPEC = bare_spec((96, 128))


def drifted(seed, error):
    rgb, ir = drawn_pair(seed)
    matrix = cv2.getRotationMatrix2D((319.5, 239.5), 0, error.scale)
    matrix[:, 2] += error[:2]
    return rgb, cv2.resize(cv2.warpAffine(ir, matrix, (640, 480), borderMode=cv2.BORDER_REFLECT), (320, 240))


def measured(pairs):
    pairs = [make_pair(SPEC, *pair) for pair in pairs]
    drift = Drift(rig_of(pairs[0].placement))
    return [drift.measure(pair) for pair in pairs], drift


@pytest.mark.parametrize("error", [Correction(), Correction(13, -6), Correction(-4, 9, 1.03)])
def test_shift_and_scale_are_measured_and_undone(error):
    results, drift = measured(drifted(seed, error) for seed in range(8))
    assert results[:3] == [None] * 3 and results[-1].distance(error, (480, 640)) < 1
    corner = (np.array([100, 400]) - (319.5, 239.5)) * error.scale + (319.5, 239.5) + error[:2]
    back = results[-1].applied(drift.rig).map_points((corner[None] + 0.5) / 2 - 0.5, "rgb")
    np.testing.assert_allclose(back, [[100, 400]], atol=1)


def test_darkness_smoke_and_unrelated_pictures_give_nothing():
    random = np.random.default_rng(0)
    for visible in (
        lambda seed: random.integers(0, 6, (480, 640, 3), np.uint8),
        lambda seed: np.full((480, 640, 3), 180, np.uint8),
        lambda seed: drawn_pair(seed + 100)[0],
    ):
        assert not any(measured((visible(seed), drawn_pair(seed)[1]) for seed in range(20))[0])


def test_one_stray_pair_moves_nothing():
    errors = [Correction(6, 0)] * 8 + [Correction(-15, 10)] + [Correction(6, 0)] * 3
    results, _ = measured(drifted(seed, error) for seed, error in enumerate(errors))
    assert all(result.distance(errors[0], (480, 640)) < 1 for result in results if result) and results[-1]


def test_the_command_reports_the_correction_and_keeps_it_in_the_dark(onnx_file, tmp_path, monkeypatch, capsys):
    from concurrent.futures import ThreadPoolExecutor

    submit = ThreadPoolExecutor.submit

    def submit_and_wait(pool, *arguments):
        future = submit(pool, *arguments)
        future.exception()
        return future

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_and_wait)
    monkeypatch.setattr(detection, "SHARE_OF_A_CORE", 1e9)  # so that every pair is measured
    for index in range(24):
        rgb, ir = drifted(index, Correction(10, 0))
        write_image(tmp_path / f"rgb/{index}.bmp", rgb * (index < 10))
        write_image(tmp_path / f"ir/{index}.bmp", ir)
    options = "--rgb", tmp_path / "rgb", "--ir", tmp_path / "ir", "--realign", "--json", "-", "--device", "cpu"
    assert run_command("predict", "--weights", onnx_file, *options) == 0
    printed = capsys.readouterr()
    results = [json.loads(line) for line in printed.out.splitlines()]
    assert results[0]["correction"] == {"x": 0, "y": 0, "scale": 1} and "Realigned: " in printed.err
    assert results[-1]["correction"] == pytest.approx({"x": 10, "y": 0, "scale": 1}, abs=1)
    item = next(item for item in results[-1]["detections"] if item["box"][0] < 600)
    assert 2 * item["ir_box"][0] - item["box"][0] == pytest.approx(10, abs=1)
