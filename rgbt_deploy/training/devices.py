"""The device to train on, and the other processes of a torchrun launch."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

import torch
from torch import distributed

from rgbt_deploy.errors import BackendError
from rgbt_deploy.machine import is_jetson, parse_device


class Worker(NamedTuple):
    device: torch.device
    rank: int = 0
    world: int = 1  # the number of processes


def _has_nvidia_card() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if tool := shutil.which("nvidia-smi"):
        try:
            return b"GPU" in subprocess.run([tool, "-L"], capture_output=True, timeout=20, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            return False
    return is_jetson()


def choose_device(name: str) -> torch.device:
    kind, ordinal = parse_device(name)
    if kind == "cpu" or (kind == "auto" and not torch.cuda.is_available() and not _has_nvidia_card()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "cannot use a GPU here; check the driver" if torch.version.cuda else "is built for the CPU only"
        raise BackendError(
            f"Training should use the NVIDIA GPU, but PyTorch {torch.__version__} {cause}. Install a CUDA build: "
            "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu128 "
            "(on a Jetson, NVIDIA's wheel for your JetPack). To train on the CPU, pass --device cpu."
        )
    if ordinal is None:
        ordinal = int(os.environ.get("LOCAL_RANK", "0"))  # which torchrun sets
    if ordinal >= torch.cuda.device_count():
        raise BackendError(f"There are {torch.cuda.device_count()} GPUs, so no cuda:{ordinal}. Use a lower number.")
    return torch.device("cuda", ordinal)


def spare_cores(pixels: int) -> None:
    """Use half of a CPU's threads for a step of this many pixels, if it is a small one.

    oneDNN's gradient kernels spin while they wait for each other. Once two threads share a core, as they do on a busy
    machine, that adds seconds to every step. The rule ignores the load, since the threads decide the rounding.
    """
    if pixels < 2_000_000 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // 2, 1))


@contextmanager
def worker_on(name: str) -> Iterator[Worker]:
    """Set up this process's device and process group, and put everything back afterwards."""
    device = choose_device(name)
    count = int(os.environ.get("WORLD_SIZE", 1))
    joins = count > 1 and not distributed.is_initialized()
    tuned = torch.backends.cudnn.benchmark
    with torch.cuda.device(device if device.type == "cuda" else -1):
        if joins:  # the others wait while the first process validates
            nccl = device.type == "cuda" and distributed.is_nccl_available()
            distributed.init_process_group("nccl" if nccl else "gloo", timeout=timedelta(hours=2))
        torch.backends.cudnn.benchmark = True
        threads = torch.get_num_threads()
        try:
            yield Worker(device, distributed.get_rank() if count > 1 else 0, count)
        except torch.cuda.OutOfMemoryError as error:
            raise BackendError(
                "The GPU ran out of memory. Lower --batch or --imgsz, or use a smaller model."
            ) from error
        finally:
            torch.backends.cudnn.benchmark = tuned
            torch.set_num_threads(threads)
            if joins:
                distributed.destroy_process_group()
