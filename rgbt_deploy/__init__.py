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
from rgbt_deploy.version import __version__

if TYPE_CHECKING:
    from rgbt_deploy.evaluation.evaluate import evaluate
    from rgbt_deploy.labelling.label import label
    from rgbt_deploy.nn.build import build_model
    from rgbt_deploy.prediction.detection import detect, source_for
    from rgbt_deploy.prediction.tracking.tracker import Tracker
    from rgbt_deploy.registration import register
    from rgbt_deploy.runtime.engine import RGBTEngine
    from rgbt_deploy.sources import open_source
    from rgbt_deploy.spec.rig import Rig
    from rgbt_deploy.spec.thermal import ThermalMapping
    from rgbt_deploy.tasks.classify import Classification
    from rgbt_deploy.tasks.oriented import OrientedBoxes
    from rgbt_deploy.tasks.pose import Poses
    from rgbt_deploy.tasks.results import Detections
    from rgbt_deploy.tasks.segment import Segments
    from rgbt_deploy.training.train import train
    from rgbt_deploy.weights.checkpoint import load_model, save_model


_LAZY = {
    "Classification": "tasks.classify",
    "Detections": "tasks.results",
    "OrientedBoxes": "tasks.oriented",
    "Poses": "tasks.pose",
    "RGBTEngine": "runtime.engine",
    "Rig": "spec.rig",
    "Segments": "tasks.segment",
    "ThermalMapping": "spec.thermal",
    "Tracker": "prediction.tracking.tracker",
    "build_model": "nn.build",
    "detect": "prediction.detection",
    "evaluate": "evaluation.evaluate",
    "label": "labelling.label",
    "load_model": "weights.checkpoint",
    "open_source": "sources",
    "register": "registration",
    "save_model": "weights.checkpoint",
    "source_for": "prediction.detection",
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
    "OrientedBoxes",
    "Poses",
    "RGBTEngine",
    "RGBTError",
    "Rig",
    "Segments",
    "ThermalMapping",
    "Tracker",
    "__version__",
    "build_model",
    "detect",
    "evaluate",
    "export",
    "label",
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
