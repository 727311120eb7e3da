"""Recognising the nodes of nn.heads.Detect.decode."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from rgbt_deploy.export.native.graph import Graph, unsupported


class Head(NamedTuple):
    node: NodeProto  # the last one
    strides: np.ndarray  # of each anchor
    levels: list[tuple[str, str]]  # the tensors of each one's box and class logits


def find_levels(graph: Graph, output: str) -> Head:
    def back(name: str, *op_types: str) -> NodeProto:
        """The last of a line of nodes that leads to a tensor, each through its first input."""
        for op_type in op_types:
            node = graph.source(graph.uncast(name), op_type)
            name = node.input[0]
        return node

    def levels(joined: NodeProto) -> list[str]:
        return [graph.uncast(back(name, "Reshape").input[0]) for name in joined.input]

    predictions = back(output, "Concat")
    if len(predictions.input) != 2:
        raise unsupported(predictions, "of more than boxes and scores")
    scaled = back(predictions.input[0], "Mul")
    sizes = back(scaled.input[0], "Concat").input[1]
    boxes = levels(back(sizes, "Add", "Split", "ReduceSum", "Mul", "Softmax", "Reshape", "Concat"))
    classes = levels(back(predictions.input[1], "Sigmoid", "Concat"))
    return Head(predictions, graph.constant(scaled, 1).ravel(), list(zip(boxes, classes)))
