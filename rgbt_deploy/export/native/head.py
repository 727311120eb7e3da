"""Decoding boxes and scores, which the head's last convolutions do as they write their results."""

import numpy as np

from rgbt_deploy.errors import UnsupportedOperator
from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import unsupported
from rgbt_deploy.export.native.values import Values
from rgbt_deploy.runtime.metadata import HeadTensors
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import task_of

_BINS = 16  # of each side of a box


def lower_head(values: Values, spec: ModelSpec, head: HeadTensors | None) -> None:
    assert spec.size
    task = task_of(spec)
    if not (head and head.boxes) or task.extra_rows(spec.keypoints) or task.dense_output:
        raise UnsupportedOperator(
            f"The native engine decodes only boxes and scores, so it cannot run the head of a {spec.model}. "
            "Use TensorRT or ONNX Runtime: --format engine,onnx."
        )
    if not values.graph.producers.keys() >= {*head.boxes, *head.scores}:
        raise UnsupportedOperator("The ONNX graph lacks the tensors that its description names. Export it again.")
    values.image = 0
    first_anchor = 0
    for level in zip(head.boxes, head.scores):
        for part, name in zip(("box", "scores"), level):
            node = values.graph.producers[name]
            op = values.dense(name, node)
            if part == "box" and op.outputs[0].real.sum() == 4:  # the distances themselves, one for each lane
                values.regroup(op, np.arange(4), [np.tile([True, False], 4)])
            elif part == "box" and op.channels != 4 * _BINS:
                raise unsupported(node, f"unless a box has 4 distances or 4 x {_BINS} logits")
            op.outputs = []
            op.decode = ir.Decode(part, spec.size[0] // op.size[0], first_anchor)
        first_anchor += op.size[0] * op.size[1]
