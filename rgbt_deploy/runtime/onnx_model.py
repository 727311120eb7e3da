"""Reading an ONNX export as a graph."""

import onnx
from google.protobuf.message import DecodeError

from rgbt_deploy.errors import ModelFileError
from rgbt_deploy.files import EXPORT_FILE, PathLike, read_limited
from rgbt_deploy.runtime.metadata import ONNX_KEY, Metadata


def read_onnx(path: PathLike) -> tuple[onnx.ModelProto, Metadata]:
    try:
        graph = onnx.load_from_string(read_limited(path, EXPORT_FILE))
        onnx.checker.check_model(graph)
    except (DecodeError, onnx.checker.ValidationError, UnicodeDecodeError) as error:
        raise ModelFileError(
            f"{path} is not a whole ONNX model ({error}). If it was cut off, copy it again."
        ) from error
    return graph, Metadata.from_json({entry.key: entry.value for entry in graph.metadata_props}.get(ONNX_KEY), path)
