import json
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import cv2
import numpy as np
import pytest

from rgbt_deploy import RGBTEngine
from rgbt_deploy.frames.images import write_image
from tests.cameras import mjpeg_server
from tests.rigs import drawn_pair
from tests.shared import ROOT, shared


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def engine(onnx_file):
    with RGBTEngine(onnx_file, device="cpu") as engine:
        yield engine


def test_two_cameras(run_example, onnx_file):
    with mjpeg_server() as (host, _):
        *results, dropped = run_example(
            "two_cameras.py", onnx_file, f"http://{host}/a", f"http://{host}/b", "--limit", 3
        )
    assert [line.partition("ms old, ")[2] for line in results] == ["visible ok, thermal ok"] * 3
    assert dropped.startswith("Frames dropped")


@pytest.mark.gpu
def test_device_arrays(run_example, tmp_path, real_gpu, request):
    pytest.importorskip("cupy")
    native_file = request.getfixturevalue("native_file")
    paths = tmp_path / "rgb.png", tmp_path / "ir.png"
    for path, frame in zip(paths, drawn_pair(0)):
        write_image(path, frame)
    with RGBTEngine(native_file) as engine:
        expected = engine.infer(*paths)
    assert [line.split()[0] for line in run_example("device_arrays.py", native_file, *paths)] == expected.labels != []


def post(port, **files):
    parts = [
        f'--edge\r\nContent-Disposition: form-data; name="{name}"; filename="f"\r\n\r\n'.encode() + data + b"\r\n"
        for name, data in files.items()
    ]
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(
        "POST", "/", b"".join(parts) + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}
    )
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_the_web_service_gives_each_thread_its_own_answer(engine):
    pairs = [drawn_pair(seed, (96, 128)) for seed in range(128)]

    def ask(pair):
        rgb, ir = (cv2.imencode(".png", frame)[1].tobytes() for frame in pair)
        return post(server.server_port, rgb=rgb, ir=ir)

    with runpy.run_path(str(ROOT / "examples/web_service.py"))["make_server"](engine, 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with ThreadPoolExecutor(64) as pool:
            answers = list(pool.map(ask, pairs))
        status, refusal = post(server.server_port, rgb=b"text", ir=b"text")
        misnamed = post(server.server_port, rgb=b"text", thermal=b"text")
        server.shutdown()
    assert misnamed[0] == 400 and "thermal" in misnamed[1]["error"]
    assert answers == [(200, {"detections": engine.infer(*pair).to_list()}) for pair in pairs]
    assert status == 400 and "rgb is not an image" in refusal["error"]


@pytest.mark.parametrize("conf", [0.25, 1])
def test_results_convert_to_supervision(engine, conf):
    pytest.importorskip("supervision")
    found = engine.infer(*drawn_pair(0), conf=conf)
    converted = runpy.run_path(str(ROOT / "examples/tracking.py"))["to_supervision"](found)
    np.testing.assert_allclose(converted.area, (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1), rtol=1e-5)
    assert list(converted["class_name"]) == found.labels


def test_tracking_follows_a_car_that_moves_across_a_real_scene(run_example, tmp_path):
    for name in ("visible", "infrared"):
        frame = cv2.imread(str(shared(f"data/msrs/images/{name}/val/00081D.jpg")))
        for step in range(5):
            write_image(tmp_path / name / f"{step}.jpg", np.roll(frame, -4 * step, axis=1))
    printed = run_example("tracking.py", shared("weights/best.pt"), tmp_path / "visible", tmp_path / "infrared")
    cars = [{word for word in line.split() if word.startswith("car#")} for line in printed[2:-1]]
    assert len(cars) == 3 and set.intersection(*cars)
