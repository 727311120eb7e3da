"""What a model file says about itself, read without a GPU or the library that runs it."""

from typing import Any

from rgbt_deploy.files import PathLike
from rgbt_deploy.hub import model_file
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends import choose_backend
from rgbt_deploy.runtime.metadata import Metadata


def read_metadata(path: PathLike) -> Metadata:
    """Of an export."""
    return choose_backend(path).module.read_metadata(path)


def describe_file(weights: PathLike) -> dict[str, Any]:
    """The file's spec as plain values, with its backend, and `built` or `parameters` where it records them."""
    path = model_file(weights)
    backend = choose_backend(path)
    more: dict[str, Any]
    if backend.reads_checkpoints:
        require("torch", f"Reading {path}", "train")
        from rgbt_deploy.weights.checkpoint import load_model

        model = load_model(path)
        spec = model.spec
        more = {"parameters": sum(parameter.numel() for parameter in model.parameters())}
    else:
        metadata = read_metadata(path)
        spec = metadata.spec
        more = {"built": metadata.built}
    return {"backend": backend.name, "precision": spec.precision, **spec.to_dict(), **more}
