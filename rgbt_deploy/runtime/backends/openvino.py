"""ONNX files, run on the CPU by OpenVINO, which makes better use of INT8 there than ONNX Runtime does."""

import io
import sys
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from rgbt_deploy.errors import BackendError, ModelFileError
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends.base import Loaded, Request
from rgbt_deploy.runtime.host import HostPipeline
from rgbt_deploy.runtime.onnx_model import read_onnx

_TELEMETRY = "openvino_telemetry"
# Left to itself it computes in bfloat16 where it can, which moves boxes by pixels.
_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}


def import_openvino(purpose: str) -> ModuleType:
    """Importing OpenVINO reports to Intel through a second package. If that cannot be imported, it reports nothing."""
    earlier = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return require("openvino", purpose, "openvino")
    finally:
        del sys.modules[_TELEMETRY]
        if earlier:
            sys.modules[_TELEMETRY] = earlier


def _make_unsigned(graph: onnx.GraphProto) -> None:
    """Stores each int8 map as uint8 about 128, which holds the same values.

    OpenVINO would do that itself, but 2026.5 gets it wrong after a Concat, and rounds the map to whole numbers.
    """
    zero_points = {node.input[2] for node in graph.node if node.op_type == "QuantizeLinear"}
    for tensor in graph.initializer:
        if tensor.name in zero_points and not tensor.dims:  # weights have one for each channel
            tensor.CopyFrom(numpy_helper.from_array(np.array(128, np.uint8), tensor.name))


def _compiled(core: Any, model: onnx.ModelProto) -> Any:
    _make_unsigned(model.graph)
    return core.compile_model(core.read_model(io.BytesIO(model.SerializeToString())), "CPU", _SETTINGS)


def _int8_saturates(core: Any) -> bool:
    """An x86 CPU without VNNI adds pairs of int8 products in 16 bits. This multiplies the largest values, to see."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        probe (float[1, 4, 1, 1] x) => (float[1, 1, 1, 1] y)
        <float one = {1}, int8 zero = {0}, int8[1, 4, 1, 1] weights = {127, 127, 127, 127}>
        {
            q = QuantizeLinear(x, one, zero)
            dq = DequantizeLinear(q, one, zero)
            w = DequantizeLinear(weights, one)
            y = Conv(dq, w)
        }""")
    return abs(_compiled(core, model)(np.full((1, 4, 1, 1), 127, np.float32))[0].item() - 4 * 127 * 127) > 1


def load(request: Request) -> Loaded:
    model, metadata = read_onnx(request.path)
    core = import_openvino(f"Running {request.path} in OpenVINO").Core()
    if metadata.spec.int8 and _int8_saturates(core):
        raise BackendError(
            f"{request.path} is INT8, and this CPU lacks the VNNI instructions, without which OpenVINO's INT8 sums "
            "overflow. Export without --int8."
        )
    try:
        inference = _compiled(core, model).create_infer_request()
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise ModelFileError(f"OpenVINO cannot run {request.path} ({cause}). Use the onnxruntime backend.") from error

    def network(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        outputs = inference.infer(inputs, share_inputs=True)
        return [outputs[port.name] for port in metadata.spec.outputs]

    return Loaded(metadata.spec, HostPipeline(metadata.spec, network), metadata.reference)
