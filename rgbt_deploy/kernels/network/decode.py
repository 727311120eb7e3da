"""One level's logits to its columns of the float32 (4 + classes, anchors) predictions."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import below, in_image


@triton.jit
def _distance(side: tl.tensor, wanted: tl.tensor, BINS: tl.constexpr) -> tl.tensor:
    """The softmax-weighted mean bin of each row of addresses."""
    bins = tl.arange(0, BINS)[None, :]
    logits = tl.load(side[:, None] + bins, mask=wanted[:, None], other=0.0).to(tl.float32)
    weights = tl.exp(logits - tl.max(logits, 1)[:, None])
    return tl.sum(weights * bins.to(tl.float32), 1) / tl.sum(weights, 1)


@triton.jit
def decode(
    boxes: tl.tensor,
    classes: tl.tensor,
    y: tl.tensor,
    PIXELS: tl.constexpr,
    WIDTH: tl.constexpr,
    STRIDE: tl.constexpr,
    BINS: tl.constexpr,
    BOX_STEP: tl.constexpr,
    CLASSES: tl.constexpr,
    CLASS_STEP: tl.constexpr,
    FIRST: tl.constexpr,
    ANCHORS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    pixel = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    wanted = below(pixel, PIXELS, BLOCK_M)
    column = in_image(y, (4 + CLASSES) * ANCHORS) + (FIRST + pixel)
    sides = in_image(boxes, PIXELS * BOX_STEP) + pixel * BOX_STEP
    for axis in tl.static_range(2):
        near, far = _distance(sides + axis * BINS, wanted, BINS), _distance(sides + (axis + 2) * BINS, wanted, BINS)
        cell = pixel % WIDTH if axis == 0 else pixel // WIDTH
        tl.store(column + axis * ANCHORS, (cell.to(tl.float32) + 0.5 + (far - near) * 0.5) * STRIDE, mask=wanted)
        tl.store(column + (axis + 2) * ANCHORS, (near + far) * STRIDE, mask=wanted)

    logits = in_image(classes, PIXELS * CLASS_STEP) + pixel * CLASS_STEP
    for step in range((CLASSES + BLOCK_N - 1) // BLOCK_N):
        class_id = (step * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
        exists = wanted[:, None] & below(class_id, CLASSES, BLOCK_N)
        scores = tl.sigmoid(tl.load(logits[:, None] + class_id, mask=exists, other=0.0).to(tl.float32))
        tl.store(column[:, None] + (4 + class_id) * ANCHORS, scores, mask=exists)
