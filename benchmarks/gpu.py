"""Our GPU backends beside PyTorch's fastest ways to run the same model, in one run.

python -m benchmarks.gpu --json results.json [--model yolo11s-mid-p3] [--imgsz 1024 1280] [--batch 32]
"""

import argparse
import os
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.baselines import WAYS, Baseline
from rgbt_deploy import BackendError, RGBTEngine, Rig, build_model, export, load_model
from rgbt_deploy.bench.latency import measure, time_calls
from rgbt_deploy.bench.machine import Machine
from rgbt_deploy.bench.run import benchmark
from rgbt_deploy.files import write_json
from rgbt_deploy.frames.images import read_image
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.frames.probe import probe_frames
from rgbt_deploy.runtime.backends.pytorch import host_network
from rgbt_deploy.runtime.describe import describe_file
from rgbt_deploy.tasks.selection import Selection
from tests.models import enliven

DATA = Path(os.environ.get("RGBT_TEST_DATA", "../shared"))
RIG = Rig(((2.05, 0.02, 300), (-0.02, 2.05, 20), (0, 0, 1)), (1080, 1920), (512, 640))
HEADLINE = "yolo11n-mid-p3"
CANDIDATES = 100
OURS = {"native": "native", "TensorRT": "engine", "ONNX Runtime CUDA": "onnx"}
# For the headline model on an H100, at 512x640 and a batch of one. Each is an upper limit.
TARGETS = {
    "network_us": 175,
    "infer_p50_us": 330,
    "pinned_p50_us": 240,
    "p99_over_p50": 1.2,
    "network_over_stream_rate": 1 / 0.9,
    "crowd_extra_us": 100,
    "rig_preprocess_us": 30,
    "export_seconds": 60,
    "load_seconds": 1,
    "gpu_memory_mb": 64,
    "network_over_best_baseline": 0.5,
    "infer_over_best_baseline": 0.5,
}


def _stage_us(engine: RGBTEngine, pair: Any, stage: str, runs: int, **options: Any) -> float:
    return 1e6 * median(engine.stage_times(*pair, min(runs, 200), **options)[stage])


def _real_cameras(path: Path, pair: Any, runs: int) -> dict[str, Any]:
    """1920x1080 beside 16-bit 640x512 through a rig, at 30 pairs a second."""
    large = cv2.resize(pair[0], (1920, 1080)), 7000 + 4 * cv2.resize(pair[1], (640, 512)).astype(np.uint16)
    with RGBTEngine(path, rig=RIG) as engine:
        paced = measure(engine, *large, min(runs, 150), fps=30)
        return {"rig_preprocess_us": _stage_us(engine, large, "preprocess", runs), "rig_paced": asdict(paced)}


def time_ours(model: Any, format: str, pair: Any, folder: str, batch: int, runs: int) -> dict[str, Any]:
    started = perf_counter()
    path = export(model, format=format, fp16=True, imgsz=pair[1].shape, batch=batch, output=folder).files[format]
    export_seconds = perf_counter() - started
    result = benchmark(path, *pair, runs=runs, device="cuda")
    with RGBTEngine(path, device="cuda") as engine:
        pinned = [engine.frame_buffer(frame.shape) for frame in pair]
        for buffer, frame in zip(pinned, pair):
            buffer[:] = frame
        pinned_ms = measure(engine, pinned[0], pinned[1], runs).p50_ms
        best = np.sort(engine.predictions(*pair)[4:].max(0))
        crowd, empty = (_stage_us(engine, pair, "postprocess", runs, conf=float(c)) for c in (best[-3001:][0], 1))
    return {
        "network_us": 1e3 * result["stages_ms"]["network"],
        "infer_p50_us": 1e3 * result["p50_ms"],
        "pinned_p50_us": 1e3 * pinned_ms,
        "p99_over_p50": result["p99_ms"] / result["p50_ms"],
        "network_over_stream_rate": 1e3 / result["stages_ms"]["network"] / result["stream_pairs_per_second"],
        "crowd_extra_us": crowd - empty,
        "export_seconds": export_seconds,
        **_real_cameras(path, pair, runs),
        **result,
        "built": describe_file(path)["built"],
    }


def time_baseline(model: Any, way: str, pair: Any, batch: int, runs: int) -> dict[str, Any]:
    baseline, runs = Baseline(model, way, pair[1].shape, batch), min(runs, 300)
    return {
        "network_us": 1e6 * baseline.network_seconds(runs),
        "infer_p50_us": 1e3 * time_calls(lambda: baseline.infer(*pair), runs).p50_ms,
        "detections": len(baseline.infer(*pair)),
    }


@torch.no_grad()
def detecting_model(name: str, pair: Any) -> Any:
    """Untrained, but with as many candidates for NMS as a trained model has on a busy scene."""
    torch.manual_seed(0)
    model = enliven(build_model(name, 3))
    spec = replace(model.spec, size=pair[1].shape)
    scores = host_network(model, "cpu")(network_inputs(spec, make_pair(spec, *pair)))[0][0, 4:].max(0)
    shift = torch.logit(torch.tensor([Selection().conf, np.sort(scores)[-CANDIDATES]]))
    for branch in model.head.cls:
        branch[-1].bias += shift[0] - shift[1]
    return model


def compare(name: str, size: tuple[int, int], batch: int, runs: int, save: Callable[[Any], None]) -> bool:
    """Saves after each contender, so that a run that is cut short keeps what it has. True if none crashed."""
    weights, images = DATA / "weights/best.pt", DATA / "data/msrs/images"
    trained = name == HEADLINE and weights.exists()
    pair = probe_frames(size)
    if images.exists():
        visible, thermal = (read_image(images / camera / "val/00081D.jpg") for camera in ("visible", "infrared"))
        pair = cv2.resize(visible, size[::-1]), cv2.resize(thermal, size[::-1])
    model = load_model(weights) if trained else detecting_model(name, pair)
    results: dict[str, dict[str, Any]] = {}
    report = {"model": name, "size": size, "batch": batch, "trained": trained, "real_frames": images.exists()}
    report |= {"machine": Machine("cuda:0").describe(), "results": results}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RGBT_CACHE"] = folder  # so that the export's time is a first export's
        contenders = {title: partial(time_ours, model, format, pair, folder) for title, format in OURS.items()}
        contenders |= {way: partial(time_baseline, model, way, pair) for way in WAYS}
        for title, contender in contenders.items():
            try:
                results[title] = found = contender(batch, runs)
                print(f"{title:<32} network {found['network_us']:8.0f} us   infer {found['infer_p50_us']:8.0f} us")
            except BackendError as error:
                results[title] = {"skipped": str(error)}
                print(f"{title:<32} skipped: {error}")
            except Exception:
                results[title] = {"failed": traceback.format_exc()}
                traceback.print_exc()
            save(report)

    native = results["native"]
    others = [found for title, found in results.items() if title != "native" and "network_us" in found]
    if others and "network_us" in native:
        for ratio, key in (("network_over_best_baseline", "network_us"), ("infer_over_best_baseline", "infer_p50_us")):
            native[ratio] = native[key] / min(found[key] for found in others)
    headline = (name, size, batch) == (HEADLINE, (512, 640), 1)
    for key, limit in TARGETS.items():
        if native.get(key) is not None:
            verdict = f"target {limit:.3g}: {'met' if native[key] <= limit else 'MISSED'}" if headline else ""
            print(f"  {key:<28} {native[key]:10.2f}   {verdict}")
    save(report)
    return not any("failed" in found for found in results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", required=True)
    parser.add_argument("--model", default=HEADLINE)
    parser.add_argument("--imgsz", type=int, nargs=2, default=(512, 640))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--runs", type=int, default=10_000)
    given = parser.parse_args()
    raise SystemExit(
        not compare(given.model, tuple(given.imgsz), given.batch, given.runs, partial(write_json, given.json))
    )


if __name__ == "__main__":
    main()
