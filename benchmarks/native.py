"""The meter's figures for untuned native engines, beside their targets: python -m benchmarks.native [--json FILE]

Instructions, bytes and launches are counted. Microseconds are MODELLED, and are not latencies. It takes 20 minutes.
"""

import argparse
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from benchmarks.gpu import DATA
from benchmarks.meter.boards import BOARDS
from benchmarks.meter.model import measure, totals
from rgbt_deploy import export
from rgbt_deploy.files import write_json
from rgbt_deploy.runtime.native_file import NativeFile
from tests.models import lively_model

TRAINED, MSRS = DATA / "weights/best.pt", DATA / "data/msrs/data.yaml"
PRECISIONS: dict[str, dict[str, Any]] = {"float32": {}, "float16": {"fp16": True}, "int8": {"int8": True, "data": MSRS}}
EXPORT_SECONDS = 120


class Case(NamedTuple):
    model: str
    size: tuple[int, int]
    limits: dict[str, float]
    board: str = "orin-nano"
    precision: str = "float16"


def _faster(model: str, size: tuple[int, int], released_us: float, times: float) -> Case:
    """`released_us` is the meter's figure for the engine that release 0.1.0 builds."""
    return Case(model, size, {"estimate_us": released_us / times})


HEADLINE = "yolo11n-mid-p3", (512, 640)
CASES = [
    Case(*HEADLINE, {"estimate_us": 1040, "instructions": 12e6, "l2_bytes": 130e6, "launches": 55}),
    Case(*HEADLINE, {"estimate_us": 750}, precision="int8"),
    Case(*HEADLINE, {"estimate_us": 6000}, precision="float32"),
    Case(*HEADLINE, {"estimate_us": 200}, board="h100"),
    Case(*HEADLINE, {}, board="agx-orin"),
    Case(*HEADLINE, {}, board="rtx-4060"),
    _faster("yolo11s-mid-p3", (480, 640), 4432, 1.6),
    _faster("yolo11m-mid-p3", (384, 672), 7294, 1.6),
    _faster("yolo11m-mid-p3", (480, 640), 9344, 1.6),
    _faster("yolo11m-mid-p3", (736, 1280), 25887, 1.6),
    _faster("yolo11l-mid-p3", (352, 480), 7385, 1.6),
    _faster("yolo11x-mid-p3", (320, 416), 12452, 1.6),
    _faster("yolo12n-mid-p3", (480, 640), 2434, 1.3),
    _faster("yolov10n-mid-p3", (544, 960), 3055, 1.3),
    _faster("yolov9t-mid-p3", (480, 640), 2423, 1.3),
    _faster("yolov8n-mid-p3", (480, 640), 1547, 1.3),
    _faster("yolov8m-mid-p3", (320, 416), 5247, 1.3),
    _faster("yolov7-tiny-mid", (480, 640), 3740, 1.3),
    _faster("yolov6n-mid-p3", (384, 640), 1471, 1.3),
    _faster("yolov5s-mid-p3", (416, 736), 3378, 1.3),
    _faster("yolov4-tiny-mid", (416, 544), 1894, 1.3),
    _faster("yolov3-tiny-mid", (416, 416), 1947, 1.3),
    _faster("ppyoloe-s-mid-p3", (384, 640), 2768, 1.3),
]


def metered(case: Case) -> dict[str, float]:
    network, _, rest = case.model.rpartition("-mid")
    weights = TRAINED if (case.model, case.size) == HEADLINE else lively_model(f"mid{rest}", network=network)
    board, started = BOARDS[case.board], perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        options = {"arch": f"sm_{board.arch}", "imgsz": case.size, "output": Path(folder), **PRECISIONS[case.precision]}
        file = NativeFile.read(export(weights, format="native", **options).files["native"])
    seconds = perf_counter() - started
    return {
        "export_seconds": round(seconds),
        **{key: round(value) for key, value in totals(measure(file, board)).items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json")
    parser.add_argument("--only", default="", help="the cases whose title has this")
    given, results = parser.parse_args(), {}
    for case in CASES:
        title = f"{case.model} {case.size[0]}x{case.size[1]} {case.precision} {case.board}"
        if given.only not in title:
            continue
        results[title] = found = metered(case)
        limits = case.limits | {"spilled_bytes": 0, "export_seconds": EXPORT_SECONDS}
        missed = [f"{key} {found[key]} over {limit:.0f}" for key, limit in limits.items() if found[key] > limit]
        verdict = f"MISSED: {', '.join(missed)}" if missed else "met"
        print(
            f"{title:<46} {found['estimate_us']:6} us modelled, {found['launches']:3} launches: {verdict}", flush=True
        )
    if given.json:
        write_json(given.json, results)


if __name__ == "__main__":
    main()
