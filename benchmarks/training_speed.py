"""Pairs per second in steady training of YOLO11n mid-P3 at 640 px and batch 16, and the GPU memory that it takes.

python -m benchmarks.training_speed --data ../shared/data/msrs [--device cuda] [--epochs 12]

The target on an H100 is 800 pairs per second in at most 12 GB.
"""

import argparse
import statistics
import tempfile

import torch

from rgbt_deploy.training.launch import start_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    on_gpu = options.device != "cpu" and torch.cuda.is_available()
    for graph in (True, False) if on_gpu else (False,):
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "data": options.data,
                "epochs": options.epochs,
                "cuda_graph": graph,
                "mosaic": 1,
                "val_every": 1000,
            }
            run = start_run(settings, folder, options.device, quiet=True)
        speed = statistics.median(row["pairs_per_second"] for row in run.history[options.epochs // 3 :])
        print(f"{'CUDA graph' if graph else 'eager'}: {speed:.1f} pairs/s")
        if on_gpu:
            print(f"  {torch.cuda.max_memory_reserved() / 1e9:.1f} GB reserved on {torch.cuda.get_device_name()}")
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()
