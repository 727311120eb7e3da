import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from rgbt_deploy import RGBTEngine, Rig, ThermalMapping
from rgbt_deploy.frames.images import read_image, write_image
from rgbt_deploy.prediction.results import StreamResult
from tests.cameras import mjpeg_server, number_of, read_video, wait_until, write_video
from tests.commands import run_command
from tests.rigs import drawn_pair

PAIR, FOLDERS = ("--rgb", "rgb/0.png", "--ir", "ir/0.png"), ("--rgb", "rgb", "--ir", "ir")
VIDEOS = "--rgb", "a.avi", "--ir", "b.avi"


@pytest.fixture
def predict(tmp_path, monkeypatch, onnx_file):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        rgb, ir = drawn_pair(seed, (192, 256))
        write_image(f"rgb/{seed}.png", rgb)
        write_image(f"ir/{seed}.png", ir[::2, ::2].astype(np.uint16) * 4 + 7000)
    write_video("a.avi", 30, 60)
    write_video("b.avi", 10, 20)
    return lambda *arguments: run_command("predict", "--weights", onnx_file, "--device", "cpu", *arguments)


def start(onnx_file, *arguments, **options):
    command = [sys.executable, "-m", "rgbt_deploy", "predict", "--weights", onnx_file, "--device", "cpu", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_pair_gives_json_and_a_picture_with_boxes_on_both_frames(predict, onnx_file):
    assert predict(*PAIR, "--json", "found.json", "--output", "out", "--max-det", 3) == 0
    with RGBTEngine(onnx_file, device="cpu") as engine:
        expected = engine.infer("rgb/0.png", "ir/0.png", max_det=3)
    found = json.loads(Path("found.json").read_text())["detections"]
    assert [item["label"] for item in found] == expected.labels != []
    np.testing.assert_allclose([item["box"] for item in found], expected.boxes, atol=1e-3)
    np.testing.assert_allclose([item["ir_box"] for item in found], expected.boxes / 2, atol=1e-3)
    picture = read_image("out/0_boxes.jpg")
    assert picture.shape == (192, 512, 3)
    assert np.abs(picture[:, :256].astype(int) - read_image("rgb/0.png")).max() > 100
    assert np.ptp(picture[:, 272:], axis=2).max() > 100  # colour on the grey frame


def test_with_no_output_it_prints_what_it_found(predict, capsys):
    assert predict(*PAIR, "--conf", 0.001, "--max-det", 2, "--classes", "car") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["car", "car"]
    assert predict(*FOLDERS, "--conf", 1) == 0
    assert capsys.readouterr().out == "".join(f"{number}.png:\n  nothing found\n" for number in range(3))


def test_folders_give_a_line_and_a_picture_each(predict):
    assert predict(*FOLDERS, "--json", "found.jsonl", "--output", "out") == 0
    assert [(line["rgb"], line["ir"]) for line in lines("found.jsonl")] == [
        (f"rgb/{number}.png", f"ir/{number}.png") for number in range(3)
    ]
    assert sorted(path.name for path in Path("out").iterdir()) == [f"{number}_boxes.jpg" for number in range(3)]


def test_two_images_never_share_a_picture(predict, capsys):
    shutil.copy("rgb/0.png", "rgb/0.jpg")
    assert predict("--rgb", "rgb", "--output", "out") == 2
    assert "Two results would be written to out/0_boxes.jpg" in capsys.readouterr().err


def test_videos_give_a_video_of_the_paired_frames(predict, capsys):
    assert predict(*VIDEOS, "--json", "found.jsonl", "--output", "out", "--conf", 1) == 0
    assert [line["time"] for line in lines("found.jsonl")] == pytest.approx(np.arange(20) / 10)
    shown = [(number_of(frame), number_of(frame[:, 128:])) for frame in read_video("out/a_boxes.mp4")]
    assert shown == [(3 * number, number) for number in range(20)]
    assert "dropped: 40 rgb and 0 ir" in capsys.readouterr().err


def test_1080p_beside_640x512_needs_a_rig_and_works_with_one(predict, capsys):
    write_image("big.jpg", drawn_pair(0, (1080, 1920))[0])
    write_image("small.png", drawn_pair(0, (512, 640))[1])
    assert predict("--rgb", "big.jpg", "--ir", "small.png") == 2
    message = capsys.readouterr().err
    assert all(word in message for word in ("big.jpg", "small.png", "rgbt-register", "same-view"))
    Rig([[2, 0, 320.5], [0, 2, 28.5], [0, 0, 1]], (1080, 1920), (512, 640)).save("rig.json")
    assert predict("--rgb", "big.jpg", "--ir", "small.png", "--rig", "rig.json", "--json", "found.json") == 0
    boxes, thermal = (
        np.array([item[key] for item in lines("found.json")[0]["detections"]]) for key in ("box", "ir_box")
    )
    np.testing.assert_allclose(thermal, ((boxes - (320, 28) * 2) / 2).clip(0, (640, 512) * 2), atol=0.01)


@pytest.mark.parametrize(
    "arguments",
    [
        (*PAIR, "--json", "ir/../ir/0.png"),
        (*FOLDERS, "--json", "ir/2.png"),
        (*FOLDERS, "--output", "rgb/boxes"),
        (*VIDEOS, "--json", "b.avi"),
        (*PAIR, "--json", "rgb"),
        (*PAIR, "--output", "a.avi"),
        (*VIDEOS, "--output", "a.avi"),
        (*PAIR, "--conf", "7", "--json", "earlier.json"),
        ("--rgb", "rgb/0.png", "--ir", "missing.png", "--json", "earlier.json"),
        ("--rgb", "ir/0.png", "--ir", "rgb/0.png", "--json", "earlier.json"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_no_file(predict, capsys, arguments):
    Path("earlier.json").write_text("{}")

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    assert predict(*arguments) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert files() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_files_with_no_password(predict, onnx_file, number):
    with mjpeg_server() as (host, _):
        cameras = "--rgb", f"http://admin:hunter2@{host}/rgb", "--ir", f"http://{host}/ir?pwd=hunter2"
        with start(onnx_file, *cameras, "--json", "found.jsonl", "--output", "out", "--tolerance", "2") as process:
            try:
                wait_until(lambda: Path("found.jsonl").exists() and Path("found.jsonl").read_text().count("\n") > 5)
            finally:
                process.send_signal(number)
            errors = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert lines("found.jsonl")[-1]["states"] == {"rgb": "ok", "ir": "ok"}
    (video,) = Path("out").iterdir()
    assert read_video(video)[0].shape == (96, 256, 3)
    assert "Traceback" not in errors
    assert "hunter2" not in errors + Path("found.jsonl").read_text() + video.name


def test_a_live_log_is_appended_to_and_never_replaced(predict, onnx_file, capsys):
    with mjpeg_server() as (host, _):
        cameras = "--rgb", f"http://{host}/a", "--ir", f"http://{host}/b", "--tolerance", 2, "--limit", 2
        assert predict(*cameras, "--json", "live.jsonl") == 0
        with Path("live.jsonl").open("a") as file:
            file.write('"cut')
        assert predict(*cameras, "--json", "live.jsonl") == 0
    assert predict(*PAIR, "--json", "live.jsonl") == 0
    assert run_command("bench", "--weights", onnx_file, "--json", "live.jsonl") == 2
    assert "log of a live run" in capsys.readouterr().err
    Path("live.jsonl").write_text(Path("live.jsonl").read_text().replace('"cut\n', ""))
    assert [line["index"] for line in lines("live.jsonl")] == [0, 1, 0, 1, 0]


def test_json_goes_to_standard_output(predict, capsys):
    assert predict(*PAIR, "--json", "-") == 0
    assert json.loads(capsys.readouterr().out)["detections"] and not Path("-").exists()


def test_an_interrupted_run_leaves_the_earlier_whole_files(predict, monkeypatch):
    arguments = *VIDEOS, "--output", "out", "--json", "out/found.jsonl"
    for _ in range(2):
        assert predict(*arguments) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["a_boxes.mp4", "found.jsonl"]
    to_dict = StreamResult.to_dict

    def interrupting(result):
        if result.index == 4:
            signal.raise_signal(signal.SIGINT)
        return to_dict(result)

    monkeypatch.setattr(StreamResult, "to_dict", interrupting)
    assert predict(*arguments) == 130
    assert len(read_video("out/a_boxes.mp4")) == len(lines("out/found.jsonl")) == 20
    assert len(read_video("out/a_boxes.unfinished.mp4")) == len(lines("out/found.unfinished.jsonl")) == 5
    with av.open("out/a_boxes.mp4") as video:  # what browsers play
        assert (video.streams.video[0].name, video.streams.video[0].codec_context.pix_fmt) == ("h264", "yuv420p")


def test_a_full_standard_output_is_one_message(predict, onnx_file):
    with Path("/dev/full").open("w") as full:
        process = start(onnx_file, *PAIR, stdout=full)
    assert process.communicate(timeout=120)[1] == "error: Reading or writing failed: No space left on device.\n"
    assert process.returncode == 2


def test_each_thermal_option_changes_only_its_own_part(predict, onnx_file):
    assert run_command("export", "--weights", onnx_file, "--invert", "--output", "hot.onnx", "--format", "onnx") == 0
    assert predict(*PAIR, "--weights", "hot.onnx", "--thermal-range", 7000, 8020, "--json", "found.json") == 0
    with RGBTEngine(onnx_file, device="cpu", thermal=ThermalMapping("fixed", 7000, 8020, invert=True)) as engine:
        assert lines("found.json")[0]["detections"] == engine.infer("rgb/0.png", "ir/0.png").to_list(ir=True)


def test_a_range_in_the_wrong_units_gets_one_warning(predict, caplog):
    assert predict(*FOLDERS, "--thermal-range", 7000, 8000) == 0 and not caplog.text
    assert predict(*FOLDERS, "--thermal-range", 10, 40) == 0
    assert caplog.text.count("counts run from 7") == 1


def limit_files():
    """Writes then fail part-way, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))


def test_a_failed_write_leaves_only_whole_lines(predict, onnx_file):
    process = start(onnx_file, *VIDEOS, "--json", "found.jsonl", "--max-det", "3", preexec_fn=limit_files)
    errors = process.communicate(timeout=120)[1]
    assert (process.returncode, errors.count("\n")) == (2, 1)
    assert "Cannot write found.jsonl" in errors
    assert 3 < len(lines("found.jsonl")) < 20


def test_a_video_that_could_not_be_finished_is_an_error_and_is_not_left(predict, onnx_file):
    process = start(onnx_file, *VIDEOS, "--output", "out", preexec_fn=limit_files)
    assert "Cannot write out/a_boxes.mp4" in process.communicate(timeout=120)[1]
    assert process.returncode == 2
    assert not list(Path("out").iterdir())


def test_a_filling_disk_ends_the_video_while_it_can_be_closed(predict, monkeypatch, capsys):
    free = iter([10**9] * 7 + [10**6])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free)))
    assert predict(*VIDEOS, "--output", "out") == 2
    assert "nearly full" in capsys.readouterr().err
    assert len(read_video("out/a_boxes.mp4")) == 7


@pytest.mark.parametrize("command", ["predict", "register"])
def test_help_is_light(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "rgbt_deploy", command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--rgb" in done.stdout
    assert not {"torch", "cv2", "onnxruntime"} & set(done.stderr.split())
