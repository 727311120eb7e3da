"""Object detection on paired visible and thermal cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rgbt_deploy.errors import (
    BackendError,
    DataError,
    ExportError,
    GPUError,
    InputError,
    ModelFileError,
    RGBTError,
)

# A function named like its subpackage must be bound after that subpackage is imported, so it cannot be lazy.
from rgbt_deploy.export import export

if TYPE_CHECKING:
    from rgbt_deploy.evaluation.evaluate import evaluate
    from rgbt_deploy.frames.rig import Rig
    from rgbt_deploy.frames.thermal import ThermalMapping
    from rgbt_deploy.nn.build import build_model
    from rgbt_deploy.registration import register
    from rgbt_deploy.runtime.engine import RGBTEngine
    from rgbt_deploy.runtime.masks import Segments
    from rgbt_deploy.runtime.results import Detections
    from rgbt_deploy.runtime.tasks import Classification, Poses
    from rgbt_deploy.sources import detect, open_source, source_for
    from rgbt_deploy.training.train import train
    from rgbt_deploy.weights.checkpoint import load_model, save_model

__version__ = "0.1.0"

_LAZY = {
    "Classification": "runtime.tasks",
    "Detections": "runtime.results",
    "Poses": "runtime.tasks",
    "RGBTEngine": "runtime.engine",
    "Rig": "frames.rig",
    "Segments": "runtime.masks",
    "ThermalMapping": "frames.thermal",
    "build_model": "nn.build",
    "detect": "sources",
    "evaluate": "evaluation.evaluate",
    "load_model": "weights.checkpoint",
    "open_source": "sources",
    "register": "registration",
    "save_model": "weights.checkpoint",
    "source_for": "sources",
    "train": "training.train",
}

__all__ = [
    "BackendError",
    "Classification",
    "DataError",
    "Detections",
    "ExportError",
    "GPUError",
    "InputError",
    "ModelFileError",
    "Poses",
    "RGBTEngine",
    "RGBTError",
    "Rig",
    "Segments",
    "ThermalMapping",
    "build_model",
    "detect",
    "evaluate",
    "export",
    "load_model",
    "open_source",
    "register",
    "save_model",
    "source_for",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
