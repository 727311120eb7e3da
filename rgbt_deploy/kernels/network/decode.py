"""One level's logits to its columns of the float32 (4 + classes, anchors) predictions."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import below, in_image


@triton.jit
def write_boxes(
    y: tl.tensor,
    logits: tl.tensor,
    pixel: tl.tensor,
    pixel_ok: tl.tensor,
    WIDTH: tl.constexpr,
    CELL: tl.constexpr,
    ROWS: tl.constexpr,
    ANCHORS: tl.constexpr,
) -> None:
    """`logits` is (pixels, 4 x bins), for left, top, right and bottom. A distance is the softmax-weighted mean bin."""
    BINS: tl.constexpr = logits.shape[1] // 4
    sides = tl.reshape(logits, (logits.shape[0], 4, BINS))
    weights = tl.exp(sides - tl.max(sides, 2)[:, :, None])
    distances = tl.sum(weights * tl.arange(0, BINS).to(tl.float32)[None, None, :], 2) / tl.sum(weights, 2)
    ends = tl.reshape(distances, (logits.shape[0], 2, 2))  # near and far, of x and y
    shift = tl.sum(ends * (tl.arange(0, 2).to(tl.float32) - 0.5)[None, :, None], 1)

    axis = tl.arange(0, 2)[None, :]
    cell = tl.where(axis == 0, pixel % WIDTH, pixel // WIDTH).to(tl.float32)
    centres = in_image(y, ROWS * ANCHORS) + (axis * ANCHORS + pixel)
    tl.store(centres, (cell + 0.5 + shift) * CELL, mask=pixel_ok)
    tl.store(centres + 2 * ANCHORS, tl.sum(ends, 1) * CELL, mask=pixel_ok)


@triton.jit
def write_scores(
    y: tl.tensor,
    logits: tl.tensor,
    pixel: tl.tensor,
    class_id: tl.tensor,
    wanted: tl.tensor,
    ROWS: tl.constexpr,
    ANCHORS: tl.constexpr,
) -> None:
    tl.store(in_image(y, ROWS * ANCHORS) + ((4 + class_id) * ANCHORS + pixel), tl.sigmoid(logits), mask=wanted)


@triton.jit
def decode(
    boxes: tl.tensor,
    classes: tl.tensor,
    y: tl.tensor,
    PIXELS: tl.constexpr,
    WIDTH: tl.constexpr,
    CELL: tl.constexpr,
    BINS: tl.constexpr,
    BOX_STEP: tl.constexpr,
    CLASS_STEP: tl.constexpr,
    ROWS: tl.constexpr,
    ANCHORS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    pixel = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    pixel_ok = below(pixel, PIXELS, BLOCK_M)
    sides = in_image(boxes, PIXELS * BOX_STEP) + (pixel * BOX_STEP + tl.arange(0, 4 * BINS)[None, :])
    write_boxes(y, tl.load(sides, mask=pixel_ok, other=0.0).to(tl.float32), pixel, pixel_ok, WIDTH, CELL, ROWS, ANCHORS)

    rows = in_image(classes, PIXELS * CLASS_STEP) + pixel * CLASS_STEP
    for step in range((ROWS - 4 + BLOCK_N - 1) // BLOCK_N):
        class_id = (step * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
        wanted = pixel_ok & below(class_id, ROWS - 4, BLOCK_N)
        write_scores(
            y, tl.load(rows + class_id, mask=wanted, other=0.0).to(tl.float32), pixel, class_id, wanted, ROWS, ANCHORS
        )
