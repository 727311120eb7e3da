"""One module per kind of model file. Each has `load(request) -> Loaded` and is imported only when needed."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.runtime.pipeline import Pipeline
from rgbt_deploy.runtime.reference import Reference
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import Size, as_imgsz

BACKENDS = {".engine": "tensorrt", ".plan": "tensorrt", ".rgbt": "native", ".onnx": "onnxruntime", ".pt": "pytorch"}
_ALTERNATIVES = {"onnxruntime": ["openvino"]}


class Request(NamedTuple):
    path: Path
    device: str  # "auto", "cpu" or "cuda"
    ordinal: int
    imgsz: int | Size | None
    modality: str | None

    @classmethod
    def of(cls, path: Any, device: str, imgsz: Any, modality: str | None) -> "Request":
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"The model is a {type(path).__name__}. Pass the path of a model file.")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(device)):
            raise InputError(f"device is {device!r}. Pass 'auto', 'cpu', 'cuda' or 'cuda:N'.")
        kind, _, ordinal = str(device).partition(":")
        return cls(Path(path), kind, int(ordinal or 0), as_imgsz(imgsz), modality)


class Loaded(NamedTuple):
    spec: ModelSpec
    pipeline: Pipeline
    reference: Reference | None = None


def backend_of(path: Path) -> str:
    if path.suffix.lower() not in BACKENDS:
        raise ModelFileError(f"{path} is not a model file by its name. Pass a file ending in {', '.join(BACKENDS)}.")
    return BACKENDS[path.suffix.lower()]


def _chosen_backend(path: Path, wanted: str | None) -> str:
    usual = backend_of(path)
    able = [usual, *_ALTERNATIVES.get(usual, [])]
    if wanted is not None and wanted not in able:
        raise InputError(f"backend is {wanted!r}, but {path} runs on {' or '.join(able)}. Pass that, or leave it out.")
    return wanted or usual


def open_model(request: Request, wanted: str | None = None) -> tuple[str, Loaded]:
    """The backend's name, and the model."""
    path, backend = request.path, _chosen_backend(request.path, wanted)
    if backend == "openvino" and request.device == "cuda":
        raise InputError("The openvino backend runs on the CPU, but device is 'cuda'. Leave out one of the two.")
    if backend in ("tensorrt", "native") and request.device == "cpu":
        raise InputError(f"{path} runs only on a GPU, but device is 'cpu'. Use the .onnx export on a CPU.")
    if backend != "pytorch" and request.modality:
        raise InputError(f"modality applies to a checkpoint, and {path} is an export. Pass it to rgbt-export.")
    loaded = import_module(f"{__name__}.{backend}").load(request)
    height, width = size = loaded.spec.size or (0, 0)
    if backend != "pytorch" and request.imgsz not in (None, size, max(size)):
        loaded.pipeline.close()
        raise InputError(f"{path} was exported for {height}x{width}. For another imgsz, export it again.")
    return backend, loaded
