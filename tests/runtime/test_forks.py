"""In processes of their own, since the faults are hangs."""

import subprocess
import sys

import pytest

from tests.cameras import write_video
from tests.shared import ROOT

ENGINE = """
import os, sys, threading
from rgbt_deploy import RGBTEngine
from tests.scenes import assert_same, frames

engine, pair = RGBTEngine(sys.argv[1], device="cpu", backend=sys.argv[2]), frames(480, 640)
expected, done = engine.infer(*pair), threading.Event()

def keep_busy():
    while not done.is_set():
        engine.infer(*pair)

busy = threading.Thread(target=keep_busy, daemon=True)
busy.start()
for closes in (True, False, True):
    if not os.fork():
        assert abs(len(engine.infer(*pair)) - len(expected)) < 2
        if closes:
            engine.close()
        sys.exit()
    assert os.wait()[1] == 0
done.set()
busy.join()
assert_same(engine.infer(*pair), expected)
engine.close()
"""
SOURCES = """
import os, sys
import pytest
from rgbt_deploy.sources import SourceError, open_source
from tests.cameras import Camera

sources = [open_source(Camera()), open_source(sys.argv[1]), open_source(sys.argv[1])]
for source in sources:
    next(source)
if not os.fork():
    for source in sources[:2]:
        with pytest.raises(SourceError, match="forked"):
            next(source)
        source.close()
    sys.exit()
assert os.wait()[1] == 0
assert next(sources[0]) and len(list(sources[1])) == 99
"""


def run(script, *arguments):
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, timeout=90, check=True)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "pytorch"])
def test_a_child_uses_and_closes_an_engine_that_was_busy(onnx_file, checkpoint, backend, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    run(ENGINE, checkpoint if backend == "pytorch" else onnx_file, backend)


def test_a_child_leaves_its_parents_sources_alone(tmp_path):
    run(SOURCES, write_video(tmp_path / "a.mp4", 30, 100, "mp4v"))
