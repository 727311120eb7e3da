import json
import os
import subprocess
import sys
import threading

import pytest

from rgbt_deploy import InputError, ModelFileError, RGBTEngine
from rgbt_deploy.files import atomic_path, guard_outputs, write_bytes, write_json

KILLED = """
import os, sys
from rgbt_deploy.files import atomic_path
with atomic_path(sys.argv[1]) as partial:
    partial.write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_a_killed_writers_file_is_removed_by_the_next_but_a_living_ones_is_not(tmp_path):
    with atomic_path(tmp_path / "living.txt") as partial:
        partial.write_text("whole")
        for _ in range(3):
            subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed.txt"])
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    assert (tmp_path / "living.txt").read_text() == "whole"


def test_links_and_pipes_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_bytes(tmp_path / "link", b"data")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == b"data"
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_bytes, args=(tmp_path / "pipe", b"data"), daemon=True).start()
    assert (tmp_path / "pipe").read_bytes() == b"data" and (tmp_path / "pipe").is_fifo()


def test_an_input_is_known_under_another_name(tmp_path):
    (tmp_path / "input").touch()
    os.link(tmp_path / "input", tmp_path / "other")
    with pytest.raises(InputError, match="is an input"):
        guard_outputs([tmp_path / "other"], [None, "rtsp://camera", tmp_path / "input"])


def test_a_name_that_is_not_utf8_survives_json(tmp_path):
    name = os.fsdecode(b"caf\xe9.jpg")
    write_json(tmp_path / "names.json", [name, "é"])
    assert json.loads((tmp_path / "names.json").read_bytes()) == [name, "é"]


@pytest.mark.parametrize("suffix", [".pt", ".rgbt", ".onnx", ".engine"])
def test_a_huge_model_file_is_refused_unread(tmp_path, suffix):
    with (tmp_path / f"huge{suffix}").open("wb") as file:
        file.truncate(5 << 30)
    with pytest.raises(ModelFileError, match="5,368,709,120 bytes"):
        RGBTEngine(file.name)
