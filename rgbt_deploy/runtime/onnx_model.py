"""Reading an ONNX export as a graph."""

import re
from dataclasses import replace

import onnx
from google.protobuf.message import DecodeError

from rgbt_deploy.errors import ModelFileError
from rgbt_deploy.files import EXPORT_FILE, PathLike, read_limited
from rgbt_deploy.runtime.metadata import ONNX_KEY, HeadTensors, Metadata


def _head_by_weights(graph: onnx.GraphProto) -> HeadTensors:
    """Release 0.1.0 did not record the head's tensors, but its weights have their modules' names."""

    def results(weights: str) -> list[str]:
        return [node.output[0] for node in graph.node if node.op_type == "Conv" and re.match(weights, node.input[1])]

    return HeadTensors(results(r"head\."), results(r"head\.box\.\d+\.2\.weight"), results(r"head\.cls\.\d+\.2\.weight"))


def read_onnx(path: PathLike) -> tuple[onnx.ModelProto, Metadata]:
    try:
        graph = onnx.load_from_string(read_limited(path, EXPORT_FILE))
        onnx.checker.check_model(graph)
    except (DecodeError, onnx.checker.ValidationError, UnicodeDecodeError) as error:
        raise ModelFileError(
            f"{path} is not a whole ONNX model ({error}). If it was cut off, copy it again."
        ) from error
    metadata = Metadata.from_json({entry.key: entry.value for entry in graph.metadata_props}.get(ONNX_KEY), path)
    return graph, replace(metadata, head=metadata.head or _head_by_weights(graph.graph))
