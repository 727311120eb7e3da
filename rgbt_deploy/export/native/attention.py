"""Recognising the nodes of nn.attention.Attention."""

import numpy as np
from onnx import NodeProto

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import unsupported
from rgbt_deploy.export.native.values import Values

# From its queries on: over all pixels, and over runs of them.
NODES = {
    4: ("Mul", "Transpose", "MatMul", "Softmax", "Transpose", "MatMul", "Reshape"),
    5: ("Mul", "Transpose", "MatMul", "Softmax", "MatMul", "Transpose", "Reshape"),
}
_PRODUCT_DEPTH = 16  # channels in one step of a float16 matrix product


def lower_attention(values: Values, node: NodeProto, shape: list[int]) -> None:
    """`node` reshapes the result of its qkv convolution."""
    if len(shape) not in NODES:
        raise unsupported(node, f"to {shape}, as attention over tokens needs")
    graph = values.graph
    split = graph.only_reader(node.output[0], "Split")
    if len(split.output) != 3:
        raise unsupported(node, f"to {shape}")
    steps = graph.chain(split.output[0], *NODES[len(shape)])
    heads = shape[1]
    key, _, value = graph.constant(split, 1).tolist()

    # From query, key and value within each head to a map of each.
    qkv = values.dense(node.input[0], node)
    rows = np.split(np.arange(heads * (2 * key + value)).reshape(heads, -1), [key, 2 * key], 1)
    real_keys = np.tile(values.padded(key, _PRODUCT_DEPTH), heads)
    real_values = np.tile(values.padded(value), heads)
    values.regroup(qkv, np.concatenate([part.ravel() for part in rows]), [real_keys, real_keys, real_values])
    scale = float(graph.constant(steps[0], 1).item())
    runs = qkv.outputs[0].pixels // shape[-1]
    op = ir.Attention(inputs=qkv.outputs, size=qkv.size, channels=0, heads=heads, scale=scale, runs=runs)
    values.define(steps[-1].output[0], values.emit(op, real_values).outputs)
    values.define(split.output[2], op.inputs[2:])  # so that nothing takes the values for its own
    for reader in (*graph.readers[split.output[1]], *graph.readers[split.output[2]]):
        steps.append(reader)
        if reader.op_type == "Reshape":
            values.define(reader.output[0], op.inputs[2:])
    values.absorbed.update(step.output[0] for step in (split, *steps))
