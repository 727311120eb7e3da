"""What the SDK costs on a CPU, on small and large inputs: python -m benchmarks.cpu --json results.json"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter, sleep
from typing import Any

import cv2
import numpy as np
import onnxruntime

from benchmarks.gpu import DATA, RIG
from rgbt_deploy import RGBTEngine, evaluate, export
from rgbt_deploy.bench.machine import Machine
from rgbt_deploy.files import write_json
from rgbt_deploy.frames.images import read_image
from rgbt_deploy.frames.pair import make_pair, network_inputs

TARGET = 1.1  # infer on an .onnx, over the bare ONNX Runtime call
INT8_TARGET = 1.6  # infer in float32 and ONNX Runtime, over INT8 in OpenVINO
WEIGHTS, COCO, MSRS = DATA / "weights/best.pt", DATA / "weights/yolo11n_coco.pt", DATA / "data/msrs"
PAIR = [MSRS / "images" / camera / "val/00081D.jpg" for camera in ("visible", "infrared")]


def _milliseconds(call: Callable[[], Any]) -> float:
    started = perf_counter()
    call()
    return 1e3 * (perf_counter() - started)


def _in_turns(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Medians. In alternating blocks, so that a drifting clock speed falls on all."""
    times = {name: list[float]() for name in calls}
    for _ in range(10):
        for name, call in calls.items():
            sleep(0.2)  # a runtime's workers spin for a while after its last call
            times[name] += [_milliseconds(call) for _ in range(22)][2:]
    return {name: median(values) for name, values in times.items()}


def against_bare(path: Path, pair: Any) -> dict[str, float]:
    session = onnxruntime.InferenceSession(path)
    with RGBTEngine(path, device="cpu") as engine:
        inputs = network_inputs(engine.spec, make_pair(engine.spec, *pair))
        found = _in_turns({"bare_ms": partial(session.run, None, inputs), "infer_ms": partial(engine.infer, *pair)})
    return found | {"ratio": found["infer_ms"] / found["bare_ms"]}


def backends(folder: Path, pair: Any, size: tuple[int, int]) -> dict[str, Any]:
    """`infer` and AP in each CPU backend, in float32 and in INT8."""
    options: dict[str, Any] = {"format": "onnx", "imgsz": size}
    files = {
        "float32": export(WEIGHTS, output=folder / "plain", **options).files["onnx"],
        "int8": export(WEIGHTS, int8=True, data=MSRS / "data.yaml", output=folder / "int8", **options).files["onnx"],
    }
    engines = {
        f"{precision} in {backend}": RGBTEngine(path, device="cpu", backend=backend)
        for backend in ("onnxruntime", "openvino")
        for precision, path in files.items()
    }
    times = _in_turns({title: partial(engine.infer, *pair) for title, engine in engines.items()})
    accuracy = {title: round(evaluate(engine, MSRS / "data.yaml").ap, 4) for title, engine in engines.items()}
    return {"infer_ms": times, "ap": accuracy, "gain": times["float32 in onnxruntime"] / times["int8 in openvino"]}


def cases(folder: Path, pair: Any) -> Iterator[tuple[str, Path, Any, dict[str, Any], dict[str, Any]]]:
    """A title, the model, its frames, the engine's options and `infer`'s."""
    model, coco = folder / "best.onnx", folder / "coco.onnx"

    def sized(rgb: tuple[int, int], ir: tuple[int, int], counts: bool = False) -> Any:
        thermal = cv2.resize(pair[1], ir[::-1])
        return cv2.resize(pair[0], rgb[::-1]), 7000 + 4 * thermal.astype(np.uint16) if counts else thermal

    yield "480x640, 10 objects", model, pair, {}, {}
    yield "the same, float16 file", folder / "half.onnx", pair, {}, {}
    yield "the same, .pt file", WEIGHTS, pair, {}, {}
    yield "120x160", model, sized((120, 160), (120, 160)), {}, {}
    yield "2160x3840, both", model, sized((2160, 3840), (2160, 3840)), {}, {}
    yield "1080x1920, 16-bit 512x640, a rig", model, sized((1080, 1920), (512, 640), True), {"rig": RIG}, {}
    yield "no objects", model, pair, {}, {"conf": 1.0}
    yield "every anchor a candidate", model, pair, {}, {"conf": 0.0}
    yield "the same, up to 10,000 boxes", model, pair, {}, {"conf": 0.0, "max_det": 10_000}
    yield "80 classes", coco, pair, {}, {}
    yield "80 classes, every score a candidate", coco, pair, {}, {"conf": 0.0, "multi_label": True}


def commands(folder: Path) -> dict[str, list[Any]]:
    frames, model = ["--rgb", PAIR[0], "--ir", PAIR[1]], folder / "best.onnx"
    return {
        "export --help": ["export", "--help"],
        "export to ONNX": ["export", "--weights", WEIGHTS, "--format", "onnx", "--output", folder / "timed.onnx"],
        "info, .onnx": ["info", model],
        "predict one pair, .onnx": ["predict", "--weights", model, *frames],
        "predict one pair, .pt": ["predict", "--weights", WEIGHTS, *frames],
        "val 65 pairs, .onnx": ["val", "--weights", model, "--data", MSRS / "data.yaml"],
        "val 65 pairs, .pt": ["val", "--weights", WEIGHTS, "--data", MSRS / "data.yaml"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", required=True)
    output, pair = parser.parse_args().json, tuple(map(read_image, PAIR))
    results: dict[str, Any] = {"backends": {}, "stages_ms": {}, "command_seconds": {}}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stem, weights, fp16 in (("best", WEIGHTS, False), ("half", WEIGHTS, True), ("coco", COCO, False)):
            export(weights, format="onnx", fp16=fp16, imgsz=(480, 640), output=folder / stem)
        results["against_bare"] = found = against_bare(folder / "best.onnx", pair)
        print(f"{found}: target {TARGET} {'met' if found['ratio'] <= TARGET else 'MISSED'}")
        for size in ((480, 640), (256, 320), (960, 1280)):
            results["backends"][f"{size[0]}x{size[1]}"] = found = backends(folder, pair, size)
            print(f"{size} {found}: target {INT8_TARGET} {'met' if found['gain'] >= INT8_TARGET else 'MISSED'}")
        for title, path, frames, engine_options, options in cases(folder, pair):
            with RGBTEngine(path, device="cpu", **engine_options) as engine:
                stages = engine.stage_times(*frames, 15, **options)
            results["stages_ms"][title] = found = {
                stage: round(1e3 * median(each), 2) for stage, each in stages.items()
            }
            print(f"{title:<40} {found}")
        for title, arguments in commands(folder).items():
            run = partial(
                subprocess.run, [sys.executable, "-m", "rgbt_deploy", *arguments], check=True, capture_output=True
            )
            results["command_seconds"][title] = seconds = round(min(_milliseconds(run) for _ in range(2)) / 1e3, 2)
            print(f"{title:<40} {seconds} s")
    write_json(output, {"machine": Machine("cpu").describe(), **results})


if __name__ == "__main__":
    main()
