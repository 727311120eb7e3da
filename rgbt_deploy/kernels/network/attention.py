"""Self-attention within runs of positions, with a running softmax so that the weights are never stored."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import below, in_image, store


@triton.jit
def attention(
    x: tl.tensor,
    y: tl.tensor,
    PIXELS: tl.constexpr,
    RUN: tl.constexpr,
    X_STEP: tl.constexpr,
    Y_STEP: tl.constexpr,
    HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK_KEY: tl.constexpr,
    BLOCK_VALUE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """`x` holds every head's queries, then their keys, then their values. The grid's second axis is run x head."""
    head, first = tl.program_id(1) % HEADS, tl.program_id(1) // HEADS * RUN
    pixel = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    key, value = tl.arange(0, BLOCK_KEY), tl.arange(0, BLOCK_VALUE)[None, :]
    pixel_ok, key_ok, value_ok = (
        below(pixel, RUN, BLOCK_M),
        below(key, KEY, BLOCK_KEY),
        below(value, VALUE, BLOCK_VALUE),
    )
    x = in_image(x, PIXELS * X_STEP) + first * X_STEP
    queries = tl.load(x + (pixel * X_STEP + head * KEY + key[None, :]), mask=pixel_ok & key_ok[None, :], other=0.0)

    largest = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    weight_sum = tl.zeros((BLOCK_M,), tl.float32)
    total = tl.zeros((BLOCK_M, BLOCK_VALUE), tl.float32)
    for step in range((RUN + BLOCK_K - 1) // BLOCK_K):
        other = step * BLOCK_K + tl.arange(0, BLOCK_K)
        other_ok = below(other, RUN, BLOCK_K)
        key_at = other[None, :] * X_STEP + (HEADS + head) * KEY + key[:, None]
        keys = tl.load(x + key_at, mask=key_ok[:, None] & other_ok[None, :], other=0.0)
        value_at = other[:, None] * X_STEP + 2 * HEADS * KEY + head * VALUE + value
        values = tl.load(x + value_at, mask=other_ok[:, None] & value_ok, other=0.0)

        scores = tl.where(other_ok[None, :], tl.dot(queries, keys, input_precision="ieee") * SCALE, float("-inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        weight_sum = weight_sum * fade + tl.sum(weights, 1)
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None], input_precision="ieee")
        largest = new_largest
    store(y, total / weight_sum[:, None], first + pixel, head * VALUE + value, pixel_ok & value_ok, PIXELS, Y_STEP)
