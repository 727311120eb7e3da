"""Checkpoints, run eagerly by PyTorch in float32. The only part of the runtime that touches torch."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from rgbt_deploy.errors import BackendError
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends.base import Loaded, Request
from rgbt_deploy.runtime.host import HostNetwork, HostPipeline


def host_network(model: Any, device: Any) -> HostNetwork:
    """A module that is on `device`, as a function of host arrays."""
    import torch

    def network(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        # cuDNN would otherwise round float32 to TF32's 10 bits.
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if "cuda" in str(device) else nullcontext()
        with torch.inference_mode(), exact:
            outputs = model(**{name: torch.from_numpy(batch).to(device) for name, batch in inputs.items()})
            return [output.cpu().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return network


@cache
def _one_thread_after_forks(torch: Any) -> None:
    """A child would wait for ever for its parent's OpenMP threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def load(request: Request) -> Loaded:
    torch = require("torch", f"Running {request.path}", "train")
    from rgbt_deploy.nn.build import folded
    from rgbt_deploy.weights.checkpoint import load_model

    _one_thread_after_forks(torch)
    model = folded(load_model(request.path, modality=request.modality))
    on_gpu = request.device == "cuda" or (request.device == "auto" and torch.cuda.is_available())
    if on_gpu and request.ordinal >= torch.cuda.device_count():
        raise BackendError(
            f"PyTorch {torch.__version__} sees {torch.cuda.device_count()} GPUs, so not cuda:{request.ordinal}. "
            "Install a CUDA build of torch, or pass device='cpu'."
        )
    device = f"cuda:{request.ordinal}" if on_gpu else "cpu"
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    spec = model.spec
    if request.imgsz:
        spec = (
            replace(spec, train_size=request.imgsz)
            if isinstance(request.imgsz, int)
            else replace(spec, size=request.imgsz)
        )
    return Loaded(spec, HostPipeline(spec, host_network(model, device), device))
