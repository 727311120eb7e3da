"""Depthwise convolution."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import finish, in_image, load_tap, store, tile


@triton.jit
def window_sums(
    x: tl.tensor,
    weights: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    pixel_ok: tl.tensor,
    channel_ok: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    X_STEP: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
) -> tl.tensor:
    """`weights` is (taps, CHANNELS)."""
    total, wanted = tl.zeros((pixel.shape[0], channel.shape[1]), tl.float32), pixel_ok & channel_ok
    for tap in tl.static_range(KERNEL * KERNEL):  # unrolled, so that all the loads are in flight at once
        inputs = load_tap(x, pixel, tap, channel, wanted, 0.0, HEIGHT, WIDTH, X_STEP, OUT_WIDTH, KERNEL, STRIDE, PAD)
        factors = tl.load(weights + tap * CHANNELS + channel, mask=channel_ok, other=0.0)
        total += inputs.to(tl.float32) * factors.to(tl.float32)
    return total


@triton.jit
def depthwise(
    x: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    y: tl.tensor,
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
    ACTIVATION: tl.constexpr,
    RESIDUAL_STEP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    pixel, channel, pixel_ok, channel_ok = tile(PIXELS, CHANNELS, BLOCK_M, BLOCK_N)
    x = in_image(x, HEIGHT * WIDTH * X_STEP)
    total = window_sums(
        x,
        weights,
        pixel,
        channel,
        pixel_ok,
        channel_ok,
        HEIGHT,
        WIDTH,
        X_STEP,
        OUT_WIDTH,
        CHANNELS,
        KERNEL,
        STRIDE,
        PAD,
    )
    total = finish(total, bias, residual, pixel, channel, pixel_ok, channel_ok, ACTIVATION, PIXELS, RESIDUAL_STEP)
    store(y, total, pixel, channel, pixel_ok & channel_ok, PIXELS, Y_STEP)
