"""How long it takes to find, pair and check a dataset, and the memory that this and an epoch's frames take.

python -m benchmarks.scanning [--pairs 1000 100000] [--json FILE]
"""

import argparse
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from rgbt_deploy.data.dataset import describe, open_dataset
from rgbt_deploy.data.splits import with_train_and_val
from rgbt_deploy.data.synthetic import write_scenes
from rgbt_deploy.files import write_json
from rgbt_deploy.spec.model import ModelSpec, Port
from rgbt_deploy.training.frames import Frames

CACHE = 0.5e9


def linked_dataset(folder: Path, pairs: int) -> Path:
    """Hard links to 100 scenes of 512x640, so the files' contents come from the page cache."""
    scenes = write_scenes(folder / "scenes", 100, 1, (512, 640)).parent
    for source, target, end in (
        ("images/visible", "rgb", "jpg"),
        ("images/thermal", "ir", "jpg"),
        ("labels", "labels", "txt"),
    ):
        (folder / "data" / target).mkdir(parents=True)
        for index in range(pairs):
            (folder / f"data/{target}/{index}.{end}").hardlink_to(scenes / f"{source}/train/{index % 100:05}.{end}")
    return folder / "data"


def measure(data: Path) -> dict[str, float]:
    process, wall, cpu = psutil.Process(), time.perf_counter(), time.process_time()
    before = process.memory_info().rss
    dataset = with_train_and_val(open_dataset(data))
    describe(dataset)
    row = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    scanned = peak = process.memory_info().rss
    spec = ModelSpec("", dataset.class_names, (Port("rgb", 3), Port("ir", 1)), (Port("predictions", 7),))
    samples = dataset.splits["train"]
    for _ in islice(Frames(samples, spec, (512, 640), 16, CACHE).batches(np.arange(len(samples) // 16 * 16)), 50):
        time.sleep(0.2)  # in place of a step, while the next shard is decoded
        peak = max(peak, process.memory_info().rss)
    return row | {"index_mb": (scanned - before) / 1e6, "frames_mb": (peak - scanned) / 1e6, "cache_mb": CACHE / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--json")
    options, results = parser.parse_args(), {}
    for pairs in options.pairs:
        with tempfile.TemporaryDirectory() as folder:
            results[pairs] = {
                key: round(value, 2) for key, value in measure(linked_dataset(Path(folder), pairs)).items()
            }
        print(pairs, results[pairs], flush=True)
    if options.json:
        write_json(options.json, results)


if __name__ == "__main__":
    main()
