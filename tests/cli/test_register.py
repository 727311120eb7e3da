import subprocess
import sys

import cv2
import numpy as np
import pytest

from rgbt_deploy import Rig
from rgbt_deploy.frames.images import read_image, write_image
from tests.commands import run_command
from tests.rigs import drawn_pair, mean_error, through_rig

MATRIX = np.array([[1.5, 0, 80], [0, 1.5, 60], [0, 0, 1]])
POINTS = "80,60,0,0\n530,60,300,0\n80,390,0,220\n530,390,300,220\n305,210,150,100\n"


@pytest.fixture
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        rgb, ir = drawn_pair(seed)
        write_image(f"rgb/{seed}.png", rgb)
        write_image(f"ir/{seed}.png", through_rig(ir, MATRIX))
    return tmp_path


def test_folders_give_a_rig_and_an_overlay_whose_edges_follow_the_outlines(frames, capsys):
    assert run_command("register", "--rgb", "rgb", "--ir", "ir") == 0
    assert mean_error(Rig.load("rig.json"), MATRIX) < 0.5
    assert "2 pairs" in capsys.readouterr().out
    yellow = (read_image("rig_overlay.png")[:960] == (0, 255, 255)).all(2)
    outlines = (cv2.Canny(cv2.resize(drawn_pair(seed)[1], (1280, 960)), 20, 40) for seed in range(2))
    assert yellow.sum() > 1000
    assert max(cv2.dilate(edges, np.ones((5, 5)))[yellow].mean() for edges in outlines) > 0.9 * 255


def test_points_give_a_rig_without_torch(frames):
    (frames / "points.csv").write_text(POINTS)
    arguments = ["register", "--rgb", "rgb/0.png", "--ir", "ir/0.png", "--points", "points.csv", "--output", "a/b.json"]
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "rgbt_deploy", *arguments], capture_output=True)
    assert done.returncode == 0
    assert b" torch" not in done.stderr
    assert mean_error(Rig.load("a/b.json"), MATRIX) < 0.01


def test_videos_give_a_rig(frames):
    for name, size in (("rgb", (640, 480)), ("ir", (320, 240))):
        writer = cv2.VideoWriter(f"{name}.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, size)
        for index in range(6):
            writer.write(cv2.imread(f"{name}/{index // 3}.png"))
        writer.release()
    assert run_command("register", "--rgb", "rgb.avi", "--ir", "ir.avi", "--pairs", 2) == 0
    assert mean_error(Rig.load("rig.json"), MATRIX) < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ir", "ir/1.png"], "--points"),
        (["--ir", "ir/0.png", "--ir-lens", "rig.json"], "would be overwritten"),
        (["--ir", "ir/0.png", "--output", "ir/0.png"], "Name a .json file"),
    ],
)
def test_a_refusal_leaves_the_earlier_rig(frames, capsys, arguments, message):
    (frames / "rig.json").write_text("earlier")
    assert run_command("register", "--rgb", "rgb/0.png", *arguments) == 2
    assert message in capsys.readouterr().err
    assert (frames / "rig.json").read_text() == "earlier"
    assert not (frames / "rig_overlay.png").exists()
