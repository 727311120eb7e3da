import re

import cv2
import pytest

from tests.commands import run_command


@pytest.mark.slow
def test_the_demo_finds_objects_and_needs_both_sensors_for_all_of_them(tmp_path, capsys):
    assert run_command("demo", "--output", tmp_path, "--epochs", 7, "--device", "cpu") == 0
    printed = capsys.readouterr().out
    both, visible, thermal = map(float, re.findall(r"\d\.\d\d", re.search(r"AP50 .* with both.*", printed)[0]))
    assert both > 0.8 and both > max(visible, thermal) + 0.1
    assert "nothing" not in printed and "ms from frames to boxes" in printed
    assert cv2.imread(str(tmp_path / "demo.png")).shape == (768, 960, 3)
    assert run_command("demo", "--output", tmp_path) == 2
