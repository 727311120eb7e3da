import json
import sys

import pytest

from rgbt_deploy import export
from rgbt_deploy.bench import doctor
from tests.commands import run_command
from tests.runtime.test_bench import ORIN_NANO, board


def test_doctor_says_what_runs_and_how_to_get_the_rest(capsys, monkeypatch, no_gpu):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert run_command("doctor") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(" NO") and "pip install torch pydantic" in lines[0]
    assert lines[1].startswith("yes") and "ONNX Runtime" in lines[1]
    assert any("Run .rgbt" in line and "no NVIDIA driver" in line for line in lines)


def test_doctor_spots_what_pip_breaks_on_jetpack_6(tmp_path, monkeypatch):
    versions = {"numpy": "2.2.6", "cuda-bindings": "13.0.1", "opencv-python-headless": "4.12"}
    monkeypatch.setattr(doctor, "_installed", versions.__contains__)
    monkeypatch.setattr(doctor.metadata, "version", versions.get)
    first, *_, last = doctor.examine(board(tmp_path, ORIN_NANO))
    assert "JetPack 6.2" in first.detail and not last.works
    for command in ("uninstall -y opencv-python-headless", "install 'numpy==1.*'", "install 'cuda-bindings==12.*'"):
        assert f"pip {command}" in last.detail


@pytest.mark.parametrize(("format", "words"), [("onnx", "up to 3"), ("engine", "TensorRT"), ("native", "arch 87")])
def test_info_describes_any_export_without_a_gpu(format, words, small_onnx, tmp_path, capsys):
    if format == "engine":
        pytest.importorskip("tensorrt_rtx_libs")
    path = export(small_onnx, format=format, arch="sm_87" if format == "native" else None, output=tmp_path).files[
        format
    ]
    assert run_command("info", path) == 0
    assert words in capsys.readouterr().out
    assert run_command("info", path, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["size"], found["precision"], found["class_names"][2]) == ([64, 96], "float16", "car")


def test_info_describes_a_checkpoint_and_refuses_other_files(checkpoint, capsys):
    assert run_command("info", checkpoint) == 0
    assert "2,698,009" in capsys.readouterr().out
    assert run_command("info", __file__) == 2
    assert capsys.readouterr().err.count("\n") == 1
