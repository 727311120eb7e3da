"""What reading, pairing and drawing cost, beside a plain OpenCV loop. Run: python -m benchmarks.sources MODEL

Costs are CPU milliseconds per pair, summed over threads, so that they hold on a busy machine.
"""

import argparse
import itertools
import json
import platform
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from rgbt_deploy import RGBTEngine, detect, open_source
from rgbt_deploy.files import write_json
from rgbt_deploy.prediction.outputs import JsonLines, Video
from tests.cameras import write_video
from tests.rigs import aligned_pairs
from tests.shared import shared


def cost(work, pairs):
    times = []
    for _ in range(3):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return round(1000 * min(times) / pairs, 2)


def drain(items):
    return sum(1 for _ in items)


def plain_videos(paths):
    for capture in (cv2.VideoCapture(str(path)) for path in paths):
        while capture.read()[0]:
            pass


def film(folder, sizes, rates, seconds=4):
    paths = [folder / f"{sensor}{size[0]}.mp4" for sensor, size in zip(("rgb", "ir"), sizes)]
    for path, frames, size, rate in zip(paths, zip(*aligned_pairs("sequence/visible/0117_1620")), sizes, rates):
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), rate, size[::-1], frames[0].ndim == 3)
        for frame in itertools.islice(itertools.cycle(frames), rate * seconds):
            writer.write(cv2.resize(frame, size[::-1]))
        writer.release()
    return paths


def video_costs(engine, folder, paths):
    results = list(detect(engine, open_source(*paths)))

    def write(output):
        for result in results:
            output.write(result)
        output.close()

    return {
        "plain OpenCV": cost(lambda: plain_videos(paths), len(results)),
        "open_source": cost(lambda: drain(open_source(*paths)), len(results)),
        "--json": cost(lambda: write(JsonLines(folder / "found.jsonl")), len(results)),
        "--output": cost(lambda: write(Video(folder, "found", 30)), len(results)),
    }


def memory_growth(folder):
    """Resident megabytes gained from the first minute to the last, of 20 minutes of 30 fps beside 9."""
    paths = [write_video(folder / f"long{rate}.avi", rate, 1200 * rate) for rate in (30, 9)]
    sizes = [psutil.Process().memory_info().rss for _ in itertools.islice(open_source(*paths), 540, None, 100)]
    return round((sizes[-1] - sizes[0]) / 1e6, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("--json", type=Path, default=Path(__file__).parent / "results/sources.json")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    folders = [shared(f"data/msrs/images/{name}/val") for name in ("visible", "infrared")]
    files = [str(path) for folder in folders for path in folder.iterdir()]
    results = {
        "480x640 JPEG folders": {
            "plain OpenCV": cost(lambda: drain(cv2.imread(path, cv2.IMREAD_ANYCOLOR) for path in files), 65),
            "open_source": cost(lambda: drain(open_source(*folders)), 65),
        }
    }
    with tempfile.TemporaryDirectory() as name, RGBTEngine(options.weights, rig="same-view") as engine:
        for title, sizes, rates in (
            ("480x640 videos, 30 fps", ((480, 640), (480, 640)), (30, 30)),
            ("1080x1920 at 30 fps beside 512x640 at 9", ((1080, 1920), (512, 640)), (30, 9)),
        ):
            results[title] = video_costs(engine, Path(name), film(Path(name), sizes, rates))
        results["memory growth in 20 minutes of video, MB"] = memory_growth(Path(name))
    print(json.dumps(results, indent=2))
    setting = {"version": 1, "machine": platform.machine(), "opencv": cv2.__version__, "numpy": np.__version__}
    write_json(options.json, setting | results)


if __name__ == "__main__":
    main()
