"""What runs each kind of model file. A backend is one module here and one row of BACKENDS.

The module has `load(request) -> Loaded`, and is imported only when it is needed. The default backend of an export
also has `read_metadata(path) -> Metadata`, which must work with no GPU and without the library that runs the file.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.runtime.backends.base import Loaded, Request


class Backend(NamedTuple):
    name: str  # and its module's
    suffixes: tuple[str, ...]  # exports are written with the first
    devices: tuple[str, ...]
    reads_checkpoints: bool = False  # or else exports, whose size and sensors are fixed

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__name__}.{self.name}")


# Of those that read one suffix, the first is the default.
BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("tensorrt", (".engine", ".plan"), ("cuda",)),
        Backend("native", (".rgbt",), ("cuda",)),
        Backend("onnxruntime", (".onnx",), ("cpu", "cuda")),
        Backend("openvino", (".onnx",), ("cpu",)),
        Backend("pytorch", (".pt",), ("cpu", "cuda"), reads_checkpoints=True),
    )
}


def backends_for(path: PathLike) -> list[Backend]:
    return [backend for backend in BACKENDS.values() if Path(path).suffix.lower() in backend.suffixes]


def choose_backend(path: PathLike, wanted: str | None = None) -> Backend:
    able = backends_for(path)
    if not able:
        suffixes = dict.fromkeys(suffix for backend in BACKENDS.values() for suffix in backend.suffixes)
        raise ModelFileError(f"{path} is not a model file by its name. Pass a file ending in {', '.join(suffixes)}.")
    for backend in able:
        if wanted in (None, backend.name):
            return backend
    names = " or ".join(backend.name for backend in able)
    raise InputError(f"backend is {wanted!r}, but {path} runs on {names}. Pass that, or leave it out.")


def open_model(backend: Backend, request: Request) -> Loaded:
    path = request.path
    if request.device == "cuda" and "cuda" not in backend.devices:
        raise InputError(f"The {backend.name} backend runs on the CPU, but device is 'cuda'. Leave out one of the two.")
    if request.device == "cpu" and "cpu" not in backend.devices:
        raise InputError(f"{path} runs only on a GPU, but device is 'cpu'. Use the .onnx export on a CPU.")
    if backend.reads_checkpoints:
        return backend.module.load(request)
    if request.modality:
        raise InputError(f"modality applies to a checkpoint, and {path} is an export. Pass it to rgbt-export.")
    loaded = backend.module.load(request)
    height, width = loaded.spec.size
    if request.imgsz not in (None, (height, width), max(height, width)):
        loaded.pipeline.close()
        raise InputError(f"{path} was exported for {height}x{width}. For another imgsz, export it again.")
    return loaded
