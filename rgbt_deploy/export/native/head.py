"""Decoding the predictions, which the head's last convolutions do as they write their results."""

import numpy as np

from rgbt_deploy.errors import UnsupportedOperator
from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import unsupported
from rgbt_deploy.export.native.values import Values
from rgbt_deploy.runtime.metadata import HeadTensors
from rgbt_deploy.runtime.native_file import output_starts
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import output_shapes, task_of

_BINS = 16  # of each side of a box


def _conv(values: Values, name: str) -> ir.Conv:
    return values.dense(name, values.graph.producers[name])


def _box(values: Values, name: str, angle: ir.Conv | None) -> ir.Conv:
    """Each of four lanes gets a side's bins or its distance. A turned box's angle follows, in every lane."""
    op = _conv(values, name)
    rows = int(op.outputs[0].real.sum())
    if rows not in (4, 4 * _BINS):
        raise unsupported(values.graph.producers[name], f"unless a box has 4 distances or 4 x {_BINS} logits")
    order = np.arange(rows).reshape(4, -1)
    if angle:  # the two convolutions become one, of both their inputs
        own = op.weights[:rows]
        op.weights = np.zeros((rows + 1, own.shape[1] + angle.weights.shape[1], 1, 1), np.float32)
        op.weights[:rows, : own.shape[1]] = own
        op.weights[rows, own.shape[1] :] = angle.weights[0]
        op.bias = np.append(op.bias[:rows], angle.bias[0])
        op.inputs = [*op.inputs, *angle.inputs]
        values.set_outputs(op, [np.ones(rows + 1, bool)])
        values.network.ops = [*(other for other in values.network.ops if other not in (op, angle)), op]
        order = np.insert(order, order.shape[1], rows, 1)
    of_lane = values.padded(order.shape[1], multiple=2 if rows == 4 else 4)  # a block takes 8 channels, or 16 at a time
    values.regroup(op, order.ravel(), [np.tile(of_lane, 4)])
    return op


def _activation_after(values: Values, name: str) -> str:
    """It feeds no convolution, so it was not lowered with the network."""
    reader = values.graph.readers[name][0]
    if reader.op_type == "Cast":
        return _activation_after(values, reader.output[0])
    if reader.op_type not in ("Sigmoid", "Relu"):
        raise unsupported(reader)
    return "silu" if reader.op_type == "Sigmoid" else "relu"


def _decode(op: ir.Conv, part: str, spec: ModelSpec, start: int, table: tuple[int, int], rows: tuple[int, int]) -> None:
    assert spec.size
    op.outputs = []
    op.decode = ir.Decode(part, spec.size[0] // op.size[0], start, table, rows)


def lower_head(values: Values, spec: ModelSpec, head: HeadTensors | None) -> None:
    task = task_of(spec)
    if not (head and head.boxes):
        raise UnsupportedOperator(
            f"The native engine decodes only heads with anchors, so it cannot run the head of a {spec.model}. "
            "Use TensorRT or ONNX Runtime: --format engine,onnx."
        )
    names = {*head.boxes, *head.scores, *head.extras, *head.dense}
    if not values.graph.producers.keys() >= names or (task.extra_rows(spec.keypoints) and not head.extras):
        raise UnsupportedOperator(
            "The ONNX file does not name its head's tensors. Export it again from the checkpoint."
        )

    values.image = 0
    table = spec.outputs[0].channels, spec.anchors
    after_scores = 4 + len(spec.class_names)
    first_anchor = 0
    for level, (boxes, scores) in enumerate(zip(head.boxes, head.scores)):
        extras = _conv(values, head.extras[level]) if head.extras else None
        box = _box(values, boxes, extras if task.turned else None)
        _decode(box, "turned_box" if task.turned else "box", spec, first_anchor, table, (0, table[0]))
        _decode(_conv(values, scores), "scores", spec, first_anchor, table, (4, after_scores))
        if extras and not task.turned:
            part = f"keypoints<{spec.keypoints.values}>" if spec.keypoints else "plain"
            _decode(extras, part, spec, first_anchor, table, (after_scores, table[0]))
        first_anchor += box.size[0] * box.size[1]

    if task.dense_output:
        rows, height, width = output_shapes(spec)[task.dense_output]
        start = output_starts(spec)[task.dense_output]
        last = _conv(values, head.dense[0])
        last.activation = _activation_after(values, head.dense[0])
        _decode(last, "plain", spec, start, (rows, height * width), (0, rows))
