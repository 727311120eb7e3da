import json

from tests.commands import run_command


def test_untrained_networks_are_timed_and_held_to_a_budget(tmp_path, capsys):
    timing = "--imgsz", 96, "--runs", 5, "--fps", 0, "--device", "cpu", "--json", tmp_path / "times.json"
    assert run_command("bench", "--model", "yolo11n-mid-p3", "yolov8n-early", "--budget", 60_000, *timing) == 0
    results = json.loads((tmp_path / "times.json").read_text())["results"]
    assert [(result["model"], result["backend"], result["budget"]["fits"]) for result in results] == [
        ("yolo11n-mid-p3", "onnxruntime", True),
        ("yolov8n-early", "onnxruntime", True),
    ]
    assert run_command("bench", "--merge", tmp_path / "times.json", "--budget", 0.001) == 0
    assert capsys.readouterr().out.count("no, over 0.001 ms") == 2
