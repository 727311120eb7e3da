"""Timing a network before it is trained: its speed does not depend on its weights."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rgbt_deploy.bench.run import benchmark
from rgbt_deploy.errors import BackendError, ExportError
from rgbt_deploy.export import export
from rgbt_deploy.frames.geometry import padded_size
from rgbt_deploy.machine import parse_device, require
from rgbt_deploy.runtime.cuda.device import describe_gpu
from rgbt_deploy.spec.sizes import as_imgsz

CLASSES = 3
_USUAL_FRAME = 512, 640  # of a thermal camera


def _uses_gpu(device: str) -> bool:
    kind, _ = parse_device(device)
    if kind == "auto":
        try:
            describe_gpu()
        except BackendError:
            return False
    return kind != "cpu"


def _fastest_export(model: Any, size: Any, folder: str, gpu: bool) -> Path:
    for format in ("native", "engine") if gpu else ():
        try:
            return export(model, format=format, fp16=True, imgsz=size, output=folder).files[format]
        except (BackendError, ExportError):
            continue  # the result's row says which backend it came to
    return export(model, format="onnx", fp16=gpu, imgsz=size, output=folder).files["onnx"]


def benchmark_untrained(name: str, rgb: Any = None, ir: Any = None, *, imgsz: Any = None, **options: Any) -> dict:
    """As `benchmark`, for the export that a user would deploy here. A long side is for frames of 4:5."""
    require("torch", "Building an untrained network", "train")
    from rgbt_deploy.nn.build import build_model

    size = as_imgsz(imgsz) or max(_USUAL_FRAME)
    size = padded_size(_USUAL_FRAME, size) if isinstance(size, int) else size
    gpu = not options.get("backend") and _uses_gpu(options.get("device", "auto"))
    with TemporaryDirectory() as folder:
        file = _fastest_export(build_model(name, num_classes=CLASSES).eval(), size, folder, gpu)
        return benchmark(file, rgb, ir, **options) | {"weights": f"{name}, untrained"}
