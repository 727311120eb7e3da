"""What each task's results cost on a CPU: a few objects on a small frame, and a crowd on a 4K one.

The models are untrained, so their boxes are large: about a quarter of the input's width and more.

python -m benchmarks.tasks [--json FILE]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rgbt_deploy import RGBTEngine, Segments, build_model, export
from rgbt_deploy.files import write_json
from rgbt_deploy.frames.images import write_image
from rgbt_deploy.frames.probe import probe_frames
from rgbt_deploy.tasks import TASKS

CASES = {"360x640, 10 objects": ((360, 640), 10), "2160x3840, 300 objects": ((2160, 3840), 300)}


def milliseconds(work: Callable[[], Any], repeat: int = 1) -> float:
    return round(1e3 * min(timeit.repeat(work, number=1, repeat=repeat)), 1)


def measure(path: Path, size: tuple[int, int], objects: int) -> dict[str, float]:
    rgb, ir = probe_frames(size)[0], probe_frames((360, 640))[1]
    with RGBTEngine(path, device="cpu") as engine:
        infer = partial(engine.infer, rgb, ir, conf=0, iou=1, max_det=objects)
        row = {"network_ms": milliseconds(partial(engine.outputs, rgb, ir), 7), "infer_ms": milliseconds(infer, 7)}
        tracemalloc.start()
        found = infer()
        row["result_mb"] = round(tracemalloc.get_traced_memory()[0] / 1e6, 2)
        tracemalloc.stop()
    row["json_ms"] = milliseconds(lambda: json.dumps(found.to_list()))
    row["draw_ms"] = milliseconds(partial(found.draw, rgb), 2)
    if isinstance(found, Segments):
        row["mask_crops_ms"] = milliseconds(lambda: sum(found.masks.crop(i).left for i in range(len(found))))
    files = {"rgb": path.with_name("rgb.jpg"), "ir": path.with_name("ir.jpg")}
    for file, frame in zip(files.values(), (rgb, ir)):
        write_image(file, frame)
    options = {"weights": path, **files, "conf": 0, "iou": 1, "max-det": objects, "device": "cpu"}
    options |= {"json": path.with_name("found.json"), "output": path.with_name("pictures")}
    command = [sys.executable, "-m", "rgbt_deploy", "predict", *(f"--{key}={value}" for key, value in options.items())]
    return row | {"command_ms": milliseconds(partial(subprocess.run, command, check=True, capture_output=True))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json")
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        for task in TASKS:
            suffix = TASKS[task].suffix
            torch.manual_seed(0)
            model = build_model(f"yolo11n-mid-p3{suffix}", 3)
            path = export(model, format="onnx", imgsz=(384, 640), output=folder).files["onnx"]
            results[task] = {name: measure(path, *case) for name, case in CASES.items()}
            print(task, results[task], flush=True)
    if options.json:
        write_json(options.json, results)


if __name__ == "__main__":
    main()
