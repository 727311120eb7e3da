"""Convolution as an implicit matrix product: pixels x (tap, input channel) x output channels."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import below, finish, in_image, load_tap, store, tile


@triton.jit
def conv(
    x: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    y: tl.tensor,
    y2: tl.tensor,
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
) -> None:
    """`weights` is (CHANNELS, DEPTH): taps x input channels, padded with zeros so that its rows stay aligned.

    Output channels from SPLIT on go to `y2`, which lets one launch serve two convolutions of the same input.
    """
    pixel, channel, pixel_ok, channel_ok = tile(PIXELS, CHANNELS, BLOCK_M, BLOCK_N)
    x = in_image(x, HEIGHT * WIDTH * X_STEP)

    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range((DEPTH + BLOCK_K - 1) // BLOCK_K):
        k = step * BLOCK_K + tl.arange(0, BLOCK_K)
        if IN_CHANNELS % BLOCK_K == 0:  # a step stays within one tap, so bounds are tested per pixel only
            tap = step // (IN_CHANNELS // BLOCK_K)
            source = (step % (IN_CHANNELS // BLOCK_K) * BLOCK_K + tl.arange(0, BLOCK_K))[None, :]
        else:
            tap = (k // IN_CHANNELS)[None, :]
            source = (k % IN_CHANNELS)[None, :]
        wanted = pixel_ok & below(k, KERNEL * KERNEL * IN_CHANNELS, BLOCK_K)[None, :]
        inputs = load_tap(x, pixel, tap, source, wanted, 0.0, HEIGHT, WIDTH, X_STEP, OUT_WIDTH, KERNEL, STRIDE, PAD)
        stored = below(k, DEPTH, BLOCK_K)[:, None] & channel_ok
        filters = tl.load(weights + (channel * DEPTH + k[:, None]), mask=stored, other=0.0)
        total = tl.dot(inputs, filters, total, input_precision="ieee")

    total = finish(total, bias, residual, pixel, channel, pixel_ok, channel_ok, ACTIVATION, PIXELS, RESIDUAL_STEP)
    if SPLIT == CHANNELS:
        store(y, total, pixel, channel, pixel_ok & channel_ok, PIXELS, Y_STEP)
    else:
        store(y, total, pixel, channel, pixel_ok & (channel < SPLIT), PIXELS, Y_STEP)
        store(y2, total, pixel, channel - SPLIT, pixel_ok & channel_ok & (channel >= SPLIT), PIXELS, Y2_STEP)
