"""The ONNX graph that every format is built from, and what builds a format from it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import onnx.version_converter
from onnx import helper

from rgbt_deploy.errors import ExportError
from rgbt_deploy.export.precision import to_float16
from rgbt_deploy.runtime.metadata import ONNX_KEY, Metadata


class SourceGraph(NamedTuple):
    graph: onnx.ModelProto
    metadata: Metadata


class Builder(NamedTuple):
    build: Callable[[SourceGraph, list[str]], bytes]  # which may add notes for the user
    cannot_run: str | None = None  # why this machine cannot check the file


def _store_metadata(graph: onnx.ModelProto, metadata: Metadata) -> None:
    """Store the metadata in the graph, and give the graph the batch axis that it states."""
    for port in (*graph.graph.input, *graph.graph.output):
        axis = port.type.tensor_type.shape.dim[0]
        if metadata.spec.dynamic_batch:
            axis.dim_param = "batch"
        else:
            axis.dim_value = metadata.spec.batch
    helper.set_model_props(graph, {ONNX_KEY: metadata.for_storage().to_json()})
    graph.producer_name = "rgbt-deploy"
    graph.producer_version = ""


def finished(source: SourceGraph, fp16: bool) -> SourceGraph:
    graph, metadata = source
    if fp16 and metadata.spec.dtype != "float16":
        # ONNX Runtime computes in float32 on a CPU, so the check would miss this.
        if metadata.reference.overflows_float16:
            raise ExportError(f"This {metadata.spec.model} overflows in float16. Export without --fp16.")
        if metadata.spec.int8:  # QuantizeLinear takes float16 from opset 19, which needs IR version 9
            graph = onnx.version_converter.convert_version(graph, 19)
            graph.ir_version = 9
        to_float16(graph)
        metadata = replace(metadata, spec=metadata.spec.with_dtype("float16"))
    _store_metadata(graph, metadata)
    return SourceGraph(graph, metadata)
