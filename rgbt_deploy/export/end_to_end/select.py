"""From the network's predictions to final boxes, as ONNX nodes. They compute what runtime/nms.py does.

TensorRT-RTX builds no NonMaxSuppression node, and its output has no fixed size. So NMS is rounds of "keep what no kept,
better box overlaps". A box is settled after as many rounds as the longest chain of overlapping boxes above it.
"""

import numpy as np

from rgbt_deploy.export.end_to_end.nodes import Nodes
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks.selection import Selection

ROUNDS = 12
MAX_CANDIDATES = 3840  # TensorRT's limit for TopK
_MAP_NODES = 129  # along each side of the table that maps thermal points through a rig


def candidate_count(spec: ModelSpec, selection: Selection) -> int:
    return min(max(3 * selection.max_det, 512), MAX_CANDIDATES, spec.anchors)


def _columns(add: Nodes, table: str, rows: int, indices: str) -> str:
    """Of a table of (B, rows, N), at indices of (B, 1, K)."""
    return add("GatherElements", table, add("Concat", *[indices] * rows, axis=1), axis=2)


def _kept(add: Nodes, corners: str, class_ids: str, passed: str, count: int, selection: Selection) -> str:
    """1 or 0 for each candidate, (B, 1, K). They are in the order of their scores."""

    def down(row: str) -> str:
        return add("Transpose", row, perm=[0, 2, 1])

    def shared(low: str, high: str) -> str:
        return add("Relu", add("Sub", add("Min", down(high), high), add("Max", down(low), low)))

    x1, y1, x2, y2 = (add.slice(corners, 1, row, row + 1) for row in range(4))
    areas = add("Mul", add("Sub", x2, x1), add("Sub", y2, y1))
    # overlap / (first + second - overlap) > iou, with the least work on every pair
    least = add("Mul", areas, selection.iou / (1 + selection.iou))
    close = add("Greater", add("Mul", shared(x1, x2), shared(y1, y2)), add("Add", down(least), least))
    ranks = np.arange(count, dtype=np.float32)
    close = add("And", close, add("Less", ranks[:, None], ranks[None]))
    if not selection.agnostic:
        numbers = add.cast(class_ids, np.int32)
        close = add("And", close, add("Equal", down(numbers), numbers))
    suppresses = add.cast(close, np.float32)

    kept = passed
    for _ in range(ROUNDS):
        kept = add("Mul", passed, add("Relu", add("Sub", 1.0, add("MatMul", kept, suppresses))))
    return kept


def _through_rig(add: Nodes, boxes: str, placement: Placement) -> str:
    """The upright visible boxes around thermal ones. A table of mapped points serves any lens."""
    rig = placement.rig
    assert rig
    height, width = rig.ir_size
    nodes = np.stack(np.meshgrid(np.linspace(0, width, _MAP_NODES), np.linspace(0, height, _MAP_NODES)), -1)
    table = np.nan_to_num(rig.map_points(nodes - 0.5, "rgb") + 0.5).clip(-1e6, 1e6).transpose(2, 0, 1)
    corners = add("Reshape", add("Gather", boxes, [0, 1, 2, 1, 2, 3, 0, 3], axis=2), [1, -1, 4, 2])
    grid = add("Sub", add("Mul", corners, [2 / width, 2 / height]), 1.0)
    mapped = add("GridSample", table[None], grid, padding_mode="border", align_corners=1)
    points = [add.slice(mapped, 3, corner, corner + 1) for corner in range(4)]
    around = add("Transpose", add("Concat", add("Min", *points), add("Max", *points), axis=1), perm=[0, 3, 2, 1])
    inside = add("Min", add("Relu", around), np.array(rig.rgb_size[::-1] * 2, float))
    return add("Reshape", inside, add("Shape", boxes))


def _in_visible_pixels(add: Nodes, boxes: str, placement: Placement) -> str:
    """As `Placement.to_camera` and `convert`, for (B, N, 4)."""
    pad, scale, extent, origin = np.array(
        [placement.inner[:2] * 2, placement.scale * 2, placement.window[2:] * 2, placement.window[:2] * 2], float
    )
    boxes = add("Add", add("Min", add("Relu", add("Mul", add("Sub", boxes, pad), scale)), extent), origin)
    if placement.camera == "rgb" or not placement.rgb_size:
        return boxes
    if placement.rig:
        return _through_rig(add, boxes, placement)
    return add("Mul", boxes, placement.convert(np.ones((1, 4)), "ir", "rgb"))


def add_outputs(add: Nodes, predictions: str, spec: ModelSpec, placement: Placement, selection: Selection) -> None:
    """Names the tensors boxes, scores, class_ids and count."""
    count = candidate_count(spec, selection)
    best, best_class = add.several("TopK", 2, add.slice(predictions, 1, 4, 4 + len(spec.class_names)), [1], axis=1)
    if selection.classes is not None:
        wanted = np.isin(np.arange(len(spec.class_names)), selection.classes).astype(float)
        best = add("Mul", best, add("Gather", wanted, best_class))
    scores, anchors = add.several("TopK", 2, best, [count], axis=2)
    class_ids = _columns(add, add.cast(best_class, np.float32), 1, anchors)
    boxes = _columns(add, add.slice(predictions, 1, 0, 4), 4, anchors)
    centres = add.slice(boxes, 1, 0, 2)
    halves = add("Mul", add.slice(boxes, 1, 2, 4), 0.5)
    corners = add("Concat", add("Sub", centres, halves), add("Add", centres, halves), axis=1)

    kept = add.cast(add("Greater", scores, float(selection.conf)), np.float32)
    if selection.iou < 1:
        kept = _kept(add, corners, class_ids, kept, count, selection)
    if selection.class_conf:
        least = add("Gather", np.array(selection.class_conf), add.cast(class_ids, np.int64))
        kept = add("Mul", kept, add.cast(add("Greater", scores, least), np.float32))

    # The kept ones come to the front, in the order that they have.
    rows = min(selection.max_det, count)
    _, chosen = add.several(
        "TopK", 2, add("Sub", add("Mul", kept, float(count)), np.arange(float(count))), [rows], axis=2
    )
    table = _columns(add, add("Concat", corners, scores, class_ids, kept, axis=1), 7, chosen)
    table = add("Transpose", table, perm=[0, 2, 1])
    if rows < selection.max_det:
        table = add("Pad", table, [0, 0, 0, 0, selection.max_det - rows, 0])
    scores, class_ids, kept = (add("Gather", table, column, axis=2) for column in (4, 5, 6))

    boxes = _in_visible_pixels(add, add.slice(table, 2, 0, 4), placement)
    add.name(add("Mul", boxes, add.slice(table, 2, 6, 7)), "boxes")
    add.name(add("Mul", scores, kept), "scores")
    add.name(add.cast(add("Sub", add("Mul", add("Add", class_ids, 1.0), kept), 1.0), np.int32), "class_ids")
    add.name(add.cast(add("ReduceSum", kept, [1], keepdims=0), np.int32), "count")
