"""Recognising the nodes of nn.heads.Detect.decode."""

from onnx import NodeProto

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import unsupported
from rgbt_deploy.export.native.values import Values

_BINS = 16  # of each side of a box


def lower_head(values: Values, output: str) -> None:
    """Has the convolutions that give the head's logits write the predictions."""
    graph = values.graph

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

    values.image, first_anchor, strides = 0, 0, graph.constant(scaled, 1).ravel()
    for level in zip(boxes, classes):
        for part, name in zip(("box", "scores"), level):
            op = values.dense(name, predictions)
            if part == "box" and op.channels != 4 * _BINS:
                raise unsupported(predictions, f"unless a box has 4 x {_BINS} logits")
            op.outputs, op.decode = [], ir.Decode(part, int(strides[first_anchor]), first_anchor)
        first_anchor += op.size[0] * op.size[1]
