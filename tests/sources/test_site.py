"""Several rigs on one engine."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from math import inf

import numpy as np
import pytest

from rgbt_deploy import InputError, RGBTEngine, Rig, detect, export, source_for
from rgbt_deploy.frames.images import write_image
from rgbt_deploy.prediction.site import read_site
from tests.cameras import write_video
from tests.commands import run_command
from tests.rigs import drawn_pair

RIGS = {
    "north": None,
    "east": Rig([[2, 0, 9], [0, 2, 4], [0, 0, 1]], (192, 256), (96, 128)),
    "west": Rig([[2, 0, -20], [0, 2, 0], [0, 0, 1]], (192, 256), (96, 128)),
}


def write_rigs(root):
    for number, (name, rig) in enumerate(RIGS.items()):
        for index in range(2 + number):
            rgb, ir = drawn_pair(10 * number + index, (192, 256))
            write_image(root / name / f"{index}_rgb.png", rgb)
            write_image(root / name / f"{index}_ir.png", ir[::2, ::2])
        if rig:
            rig.save(root / f"{name}.json")


def assert_each_gets_its_own(model, root, **options):
    write_rigs(root)
    with RGBTEngine(model, **options) as engine:
        sources = {name: source_for(engine, root / name, root / name, rig=rig) for name, rig in RIGS.items()}
        results = list(detect(engine, sources, max_det=5))
    for number, (name, rig) in enumerate(RIGS.items()):
        own = [result for result in results if result.camera == name]
        assert [result.index for result in own] == list(range(2 + number))
        with RGBTEngine(model, rig=rig, **options) as engine:
            for result in own:
                expected = engine.infer(
                    *(root / name / f"{result.index}_{sensor}.png" for sensor in ("rgb", "ir")), max_det=5
                )
                np.testing.assert_allclose(result.found.ir_boxes, expected.ir_boxes, atol=0.01)


def test_each_has_its_own_rig_in_a_shared_batch(onnx_file, tmp_path):
    model = export(onnx_file, format="onnx", batch=3, dynamic=True, output=tmp_path / "batched.onnx").files["onnx"]
    assert_each_gets_its_own(model, tmp_path, device="cpu")


@pytest.mark.gpu
def test_each_has_its_own_rig_on_a_gpu(request, tmp_path):
    pytest.importorskip("torch")
    assert_each_gets_its_own(request.getfixturevalue("native_file"), tmp_path)


class Camera:
    def __init__(self, seconds, shape):
        self._seconds = seconds
        self._shape = shape
        self._random = np.random.default_rng(0)

    def read(self):
        time.sleep(self._seconds)
        return True, self._random.integers(0, 256, self._shape, np.uint8)

    def release(self):
        pass


def unplugged():
    raise OSError("no such camera")


def test_a_dead_slow_or_wrong_rig_holds_up_no_other(onnx_file, caplog):
    def rig(seconds, ir_shape=(48, 64)):
        return (lambda: Camera(seconds, (48, 64, 3))), (lambda: Camera(seconds, ir_shape))

    with RGBTEngine(onnx_file, device="cpu") as engine, ExitStack() as stack:
        rigs = {
            "a": rig(0.001),
            "b": rig(0.001),
            "slow": rig(0.5),
            "dead": (unplugged,) * 2,
            "odd": rig(0.001, (9, 64)),
        }
        sources = {name: stack.enter_context(source_for(engine, *pair, timeout=inf)) for name, pair in rigs.items()}
        counts = Counter()
        for result in islice(detect(engine, sources, track=True, max_det=3), 150):
            counts[result.camera] += 1
            time.sleep(0.005)
    assert counts.keys() <= {"a", "b", "slow"} and min(counts["a"], counts["b"]) > 50
    assert "odd: " in caplog.text and "aspect ratios differ" in caplog.text


def test_a_recording_that_fails_is_an_error_once_the_others_are_done(onnx_file, tmp_path):
    write_rigs(tmp_path)
    (tmp_path / "north/1_ir.png").write_bytes(b"")
    seen = Counter()
    with (
        RGBTEngine(onnx_file, device="cpu") as engine,
        pytest.raises(InputError, match=r"^north: .*1_ir\.png is empty"),
    ):
        sources = {name: source_for(engine, tmp_path / name, tmp_path / name) for name in RIGS}
        seen.update(result.camera for result in detect(engine, sources))
    assert seen == {"north": 1, "east": 3, "west": 4}


def test_the_command(onnx_file, tmp_path, capsys):
    write_rigs(tmp_path)
    for name in ("a.avi", "b.avi"):
        write_video(tmp_path / name, 30, 4)
    (tmp_path / "site.yaml").write_text(
        "cameras:\n  east:\n    rgb: east\n    ir: east\n    rig: east.json\n"
        "  gate 2: {rgb: a.avi, ir: b.avi, invert: yes}"
    )
    options = "--cameras", tmp_path / "site.yaml", "--track", "--json", "-", "--output", tmp_path / "out"
    assert run_command("predict", "--weights", onnx_file, "--device", "cpu", *options) == 0
    printed = capsys.readouterr()
    assert Counter(json.loads(line)["camera"] for line in printed.out.splitlines()) == {"east": 3, "gate 2": 4}
    assert (tmp_path / "out/gate 2/a_boxes.mp4").exists() and len(list((tmp_path / "out/east").iterdir())) == 3
    assert printed.err.count("Tracks: ") == 2


def test_a_sites_options(tmp_path):
    text = "north: {rgb: 0, ir: 'rtsp://h/1', timeout: .inf, rgb-size: [1080, 1920], thermal_range: [-5, 40.5], rig: ~}"
    (tmp_path / "site.yaml").write_text(text)
    thermal = {"mode": "fixed", "low": -5, "high": 40.5}
    assert read_site(tmp_path / "site.yaml") == {
        "north": {"rgb": "0", "ir": "rtsp://h/1", "timeout": inf, "rgb_size": (1080, 1920), "thermal": thermal}
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cameras: [a, b]", "does not hold just a map"),
        ("../up: {rgb: 0}", "cannot name a rig"),
        ("a: {offset: 1}", "has no rgb or ir"),
        ("a: {rgb: 0, ofset: 1}", "offset"),
        ("a: {rgb: 0, offset: '0,5'}", "offset of a must be a number"),
        ("a: {rgb: 0}\na: {rgb: 1}", "given twice"),
        ("version: 2\ncameras: {a: {rgb: 0}}", "version 2"),
    ],
)
def test_a_site_that_is_unclear(tmp_path, text, message):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_site(tmp_path / "site.yaml")
