"""What a model file says about itself, read without a GPU or the library that runs it."""

from pathlib import Path
from typing import Any

from rgbt_deploy.files import EXPORT_FILE, PathLike, read_limited
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends import backend_of
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.runtime.native_file import NativeFile
from rgbt_deploy.runtime.trt import plan_metadata


def read_metadata(path: PathLike) -> Metadata:
    """Of an export."""
    backend = backend_of(Path(path))
    if backend == "onnxruntime":
        from rgbt_deploy.runtime.onnx_model import read_onnx

        return read_onnx(path)[1]
    if backend == "native":
        return NativeFile.read(path).metadata
    return plan_metadata(read_limited(path, EXPORT_FILE), path)


def describe_file(path: PathLike) -> dict[str, Any]:
    """The file's spec as plain values, with its backend, and `built` or `parameters` where it records them."""
    backend = backend_of(Path(path))
    if backend == "pytorch":
        require("torch", f"Reading {path}", "train")
        from rgbt_deploy.weights.checkpoint import load_model

        model = load_model(path)
        spec, more = model.spec, {"parameters": sum(parameter.numel() for parameter in model.parameters())}
        return {"backend": backend, "precision": spec.precision, **spec.to_dict(), **more}
    metadata = read_metadata(path)
    return {
        "backend": backend,
        "precision": metadata.spec.precision,
        **metadata.spec.to_dict(),
        "built": metadata.built,
    }
