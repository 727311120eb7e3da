"""Recognising the nodes of nn.heads.Detect.decode, which become one kernel per level."""

from collections.abc import Callable

from onnx import NodeProto

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import Graph, unsupported


def lower_head(graph: Graph, output: str, map_of: Callable[[str, NodeProto], ir.Map]) -> list[ir.Op]:
    def back(name: str, *op_types: str) -> NodeProto:
        """The last of a line of nodes that leads to a tensor, each through its first input."""
        for op_type in op_types:
            node = graph.source(graph.uncast(name), op_type)
            name = node.input[0]
        return node

    def levels(joined: NodeProto) -> list[ir.Map]:
        return [map_of(graph.uncast(back(name, "Reshape").input[0]), joined) for name in joined.input]

    predictions = back(output, "Concat")
    if len(predictions.input) != 2:
        raise unsupported(predictions, "of more than boxes and scores")
    scaled = back(predictions.input[0], "Mul")
    sizes = back(scaled.input[0], "Concat").input[1]
    boxes = levels(back(sizes, "Add", "Split", "ReduceSum", "Mul", "Softmax", "Reshape", "Concat"))
    classes = levels(back(predictions.input[1], "Sigmoid", "Concat"))

    ops, first, strides = list[ir.Op](), 0, graph.constant(scaled, 1).ravel()
    for level in zip(boxes, classes):
        ops.append(ir.Decode(list(level), [], int(strides[first]), first))
        first += level[0].pixels
    return ops
