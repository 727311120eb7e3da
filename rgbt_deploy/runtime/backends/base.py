"""What a backend is given, and what it gives back."""

from pathlib import Path
from typing import NamedTuple

from rgbt_deploy.runtime.pipeline import Pipeline
from rgbt_deploy.runtime.reference import Reference
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import Size


class Request(NamedTuple):
    path: Path
    device: str  # "auto", "cpu" or "cuda"
    ordinal: int
    imgsz: int | Size | None
    modality: str | None


class Loaded(NamedTuple):
    spec: ModelSpec
    pipeline: Pipeline
    reference: Reference | None = None
