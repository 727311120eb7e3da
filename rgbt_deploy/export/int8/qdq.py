"""Explicit quantisation: QuantizeLinear and DequantizeLinear pairs in front of chosen convolutions.

The form is the one that every TensorRT takes: symmetric int8, activations per tensor, float weights per output
channel behind their own pair, and the bias left in float.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rgbt_deploy.runtime.metadata import HeadTensors

LEVELS = 127
_SMALLEST_SCALE = 1e-6  # still above zero in float16


class Convolution(NamedTuple):
    output: str
    input: str
    work: float  # its share of all convolutions' multiplications


def quantisable_layers(model: onnx.ModelProto, head: HeadTensors) -> list[Convolution]:
    """All convolutions but the head's, which decide boxes directly, and depthwise ones, which gain nothing."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in graph.value_info}
    filters = {tensor.name: tensor.dims for tensor in graph.initializer}
    convs = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in filters]
    work = [math.prod(filters[node.input[1]]) * math.prod(shapes[node.output[0]][2:]) for node in convs]
    return [
        Convolution(node.output[0], node.input[0], count / sum(work))
        for node, count in zip(convs, work)
        if node.output[0] not in head.convolutions and filters[node.input[1]][1] > 1
    ]


def quantised(model: onnx.ModelProto, layers: Iterable[Convolution], limits: Mapping[str, float]) -> onnx.ModelProto:
    """A copy with those layers in INT8. `limits` has the magnitude at which each layer's input is clipped."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    chosen = {layer.output for layer in layers}
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes: list[onnx.NodeProto] = []
    paired: set[str] = set()
    from_int8 = set(chosen)

    def through_int8(name: str, limit: np.ndarray) -> str:
        if name not in paired:
            paired.add(name)
            scale = np.maximum(limit / LEVELS, _SMALLEST_SCALE).astype(np.float32)
            settings = [f"{name}.scale", f"{name}.zero"]
            graph.initializer.extend(map(numpy_helper.from_array, (scale, np.zeros_like(scale, np.int8)), settings))
            nodes.append(helper.make_node("QuantizeLinear", [name, *settings], [f"{name}.q"], axis=0))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}.q", *settings], [f"{name}.dq"], axis=0))
        return f"{name}.dq"

    for node in list(graph.node):
        if node.output[0] in chosen:
            largest = np.abs(numpy_helper.to_array(weights[node.input[1]])).max((1, 2, 3))
            node.input[:2] = (
                through_int8(node.input[0], np.array(limits[node.input[0]])),
                through_int8(node.input[1], largest),
            )
        elif from_int8.intersection(node.input):
            if node.op_type == "Add":  # TensorRT fuses a residual into an INT8 convolution only if it is INT8 too
                node.input[:] = [f"{name}.dq" if name in paired - from_int8 else name for name in node.input]
            elif node.op_type in ("Sigmoid", "Mul", "Relu"):
                from_int8.add(node.output[0])
        nodes.append(node)
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return result
