"""Float16 in the ONNX graph itself, which is where strongly typed TensorRT takes precision from."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rgbt_deploy.errors import ExportError


def network_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The convolutions and all that feeds them. What is left decodes boxes and scores: for RT-DETR, its decoder."""
    nodes = []
    needed: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "Conv" or needed.intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    return nodes[::-1]


def to_float16(model: onnx.ModelProto) -> None:
    """Make the inputs and the network float16, in place. Decoding and the output stay float32."""
    graph = model.graph
    network = network_nodes(graph)
    halved = {name for node in network for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    copies: dict[str, TensorProto] = {}  # copies, since decoding may share a constant with the network
    for node in network:
        for attribute in node.attribute if node.op_type == "Cast" else ():
            if (attribute.name, attribute.i) == ("to", TensorProto.FLOAT):
                attribute.i = TensorProto.FLOAT16
        for index, name in enumerate(node.input[:1] if node.op_type == "Resize" else node.input):
            if name in constants:
                values = numpy_helper.to_array(constants[name])
                if np.abs(values).max() > np.finfo(np.float16).max:
                    raise ExportError(
                        f"{name} holds {np.abs(values).max():g}, too large for float16. Export without --fp16."
                    )
                node.input[index] = f"{name}.half"
                copies[name] = numpy_helper.from_array(values.astype(np.float16), f"{name}.half")

    nodes = []
    widened = set()
    for node in graph.node:
        for index, name in enumerate(node.input if node.output[0] not in halved else ()):
            if name in halved:
                node.input[index] = f"{name}.float"
                if name not in widened:
                    widened.add(name)
                    nodes.append(helper.make_node("Cast", [name], [f"{name}.float"], to=TensorProto.FLOAT))
        nodes.append(node)
    used = {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in (*graph.initializer, *copies.values()) if tensor.name in used]
    for port in graph.input:
        port.type.tensor_type.elem_type = TensorProto.FLOAT16
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))
