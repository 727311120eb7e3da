"""Convolution as an implicit matrix product: pixels x (tap, input channel) x output channels.

Its neighbours can be fused into it, so that the maps between them never reach memory:

    [upsampling | depthwise convolution] -> convolution -> [1x1 convolution] -> [decoding]
"""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import below, finish, in_image, load_tap, store, tile
from rgbt_deploy.kernels.network.decode import write_boxes, write_scores
from rgbt_deploy.kernels.network.depthwise import window_sums


@triton.jit
def _multiply(
    total: tl.tensor,
    inputs: tl.tensor,
    weights: tl.tensor,
    k: tl.tensor,
    channel: tl.tensor,
    channel_ok: tl.tensor,
    DEPTH: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """`weights` is (channels, DEPTH): taps x input channels, padded with zeros so that its rows stay aligned."""
    stored = below(k, DEPTH, BLOCK_K)[:, None] & channel_ok
    filters = tl.load(weights + (channel * DEPTH + k[:, None]), mask=stored, other=0.0)
    return tl.dot(inputs.to(filters.dtype), filters, total, input_precision="ieee")


@triton.jit
def conv(
    x: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    y: tl.tensor,
    y2: tl.tensor,
    coarse: tl.tensor,
    first_weights: tl.tensor,
    first_bias: tl.tensor,
    tail_weights: tl.tensor,
    tail_bias: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    X_STEP: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    Y_STEP: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
    IN_CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    ACTIVATION: tl.constexpr,
    RESIDUAL_STEP: tl.constexpr,
    SPLIT: tl.constexpr,
    Y2_STEP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    COARSE_CHANNELS: tl.constexpr,  # so many of the input's channels are read from `coarse`, at half the size
    COARSE_STEP: tl.constexpr,
    FIRST_KERNEL: tl.constexpr,  # a depthwise convolution comes first
    FIRST_ACTIVATION: tl.constexpr,
    TAIL_CHANNELS: tl.constexpr,  # a 1x1 convolution follows; BLOCK_N then spans all CHANNELS
    TAIL_DEPTH: tl.constexpr,
    TAIL_ACTIVATION: tl.constexpr,
    BLOCK_TAIL: tl.constexpr,
    DECODE: tl.constexpr,  # "boxes" or "scores": `y` is then the level's first column of the predictions
    CELL: tl.constexpr,
    ROWS: tl.constexpr,
    ANCHORS: tl.constexpr,
) -> None:
    """Output channels from SPLIT on go to `y2`, which lets one launch serve two convolutions of the same input."""
    pixel, channel, pixel_ok, channel_ok = tile(PIXELS, CHANNELS, BLOCK_M, BLOCK_N)
    x = in_image(x, HEIGHT * WIDTH * X_STEP)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)

    if COARSE_CHANNELS > 0:
        halved = pixel // OUT_WIDTH // 2 * (OUT_WIDTH // 2) + pixel % OUT_WIDTH // 2
        coarse_rows = in_image(coarse, PIXELS // 4 * COARSE_STEP) + halved * COARSE_STEP
        for coarse_step in range(COARSE_CHANNELS // BLOCK_K):
            coarse_k = coarse_step * BLOCK_K + tl.arange(0, BLOCK_K)
            repeated = tl.load(coarse_rows + coarse_k[None, :], mask=pixel_ok, other=0.0)
            total = _multiply(total, repeated, weights, coarse_k, channel, channel_ok, DEPTH, BLOCK_K)

    for step in range(COARSE_CHANNELS // BLOCK_K, (DEPTH + BLOCK_K - 1) // BLOCK_K):
        k = step * BLOCK_K + tl.arange(0, BLOCK_K)
        if IN_CHANNELS % BLOCK_K == 0:  # a step stays within one tap, so bounds are tested per pixel only
            tap = step // (IN_CHANNELS // BLOCK_K)
            source = (step % (IN_CHANNELS // BLOCK_K) * BLOCK_K + tl.arange(0, BLOCK_K))[None, :]
        else:
            tap = (k // IN_CHANNELS)[None, :]
            source = (k % IN_CHANNELS)[None, :]
        source_ok = below(k, KERNEL * KERNEL * IN_CHANNELS, BLOCK_K)[None, :]
        if FIRST_KERNEL > 0:
            inputs = window_sums(
                x, first_weights, pixel, source, pixel_ok, source_ok, HEIGHT, WIDTH, X_STEP, OUT_WIDTH, IN_CHANNELS,
                FIRST_KERNEL, 1, FIRST_KERNEL // 2,
            )  # fmt: skip
            inputs = finish(inputs, first_bias, x, pixel, source, pixel_ok, source_ok, FIRST_ACTIVATION, PIXELS, 0)
        else:
            wanted = pixel_ok & source_ok
            inputs = load_tap(x, pixel, tap, source, wanted, 0.0, HEIGHT, WIDTH, X_STEP, OUT_WIDTH, KERNEL, STRIDE, PAD)
        total = _multiply(total, inputs, weights, k, channel, channel_ok, DEPTH, BLOCK_K)

    if TAIL_CHANNELS > 0:
        hidden = finish(total, bias, x, pixel, channel, pixel_ok, channel_ok, ACTIVATION, PIXELS, 0)
        channel = tl.arange(0, BLOCK_TAIL)[None, :]
        channel_ok, total = below(channel, TAIL_CHANNELS, BLOCK_TAIL), tl.zeros((BLOCK_M, BLOCK_TAIL), tl.float32)
        total = _multiply(total, hidden, tail_weights, tl.arange(0, BLOCK_N), channel, channel_ok, TAIL_DEPTH, BLOCK_N)
        bias = tail_bias
    LAST: tl.constexpr = TAIL_ACTIVATION if TAIL_CHANNELS > 0 else ACTIVATION
    total = finish(total, bias, residual, pixel, channel, pixel_ok, channel_ok, LAST, PIXELS, RESIDUAL_STEP)

    if DECODE == "boxes":
        write_boxes(y, total, pixel, pixel_ok, OUT_WIDTH, CELL, ROWS, ANCHORS)
    elif DECODE == "scores":
        write_scores(y, total, pixel, channel, pixel_ok & channel_ok, ROWS, ANCHORS)
    elif Y2_STEP == 0:
        store(y, total, pixel, channel, pixel_ok & channel_ok, PIXELS, Y_STEP)
    else:
        store(y, total, pixel, channel, pixel_ok & (channel < SPLIT), PIXELS, Y_STEP)
        store(y2, total, pixel, channel - SPLIT, pixel_ok & channel_ok & (channel >= SPLIT), PIXELS, Y2_STEP)
