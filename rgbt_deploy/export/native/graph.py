"""Finding one's way around an ONNX graph."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from rgbt_deploy.errors import UnsupportedOperator


def unsupported(node: NodeProto, detail: str = "") -> UnsupportedOperator:
    return UnsupportedOperator(
        f"The native engine has no kernel for the operator {node.op_type}{f' {detail}' if detail else ''} "
        f"(node {node.name or node.output[0]}). Use TensorRT or ONNX Runtime: --format engine,onnx."
    )


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants: dict[str, np.ndarray] = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
        }
        self.producers: dict[str, NodeProto] = {}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = numpy_helper.to_array(attributes(node)["value"])
            elif node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input[0] in self.constants:
                self.constants[node.output[0]] = self._rescaled(node)
            self.producers |= dict.fromkeys(node.output, node)
            for name in node.input:
                self.readers[name].append(node)

    def _rescaled(self, node: NodeProto) -> np.ndarray:
        """Quantised weights stay floats here. They are whole multiples of their scale, which packing finds again."""
        values = self.constants[node.input[0]].astype(np.float32)
        scales = self.constant(node, 1).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
        return np.rint(values / scales).clip(-127, 127) if node.op_type == "QuantizeLinear" else values * scales

    def constant(self, node: NodeProto, index: int) -> np.ndarray:
        if index >= len(node.input) or node.input[index] not in self.constants:
            raise unsupported(node, f"unless its input {index} is a constant")
        return self.constants[node.input[index]]

    def only_reader(self, name: str, op_type: str) -> NodeProto:
        """The one node that reads a tensor, which must be of the given type."""
        readers = self.readers[name]
        if [node.op_type for node in readers] != [op_type]:
            raise unsupported(readers[-1] if readers else self.producers[name], "in this position")
        return readers[0]

    def chain(self, name: str, *op_types: str) -> list[NodeProto]:
        """The nodes that follow a tensor in a single line."""
        nodes = []
        for op_type in op_types:
            nodes.append(self.only_reader(name, op_type))
            name = nodes[-1].output[0]
        return nodes
