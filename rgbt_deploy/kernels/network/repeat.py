"""Nearest-neighbour upsampling. With a factor of 1, a copy."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import in_image, store, tile


@triton.jit
def repeat(
    x: tl.tensor,
    y: tl.tensor,
    X_STEP: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    Y_STEP: tl.constexpr,
    FACTOR: tl.constexpr,
    PHASE_STEP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """With a PHASE_STEP, each of the pixels that come from one reads channels of its own: depth to space."""
    pixel, channel, pixel_ok, channel_ok = tile(PIXELS, CHANNELS, BLOCK_M, BLOCK_N)
    source = pixel // OUT_WIDTH // FACTOR * (OUT_WIDTH // FACTOR) + pixel % OUT_WIDTH // FACTOR
    x, wanted = in_image(x, PIXELS // (FACTOR * FACTOR) * X_STEP), pixel_ok & channel_ok
    phase = pixel // OUT_WIDTH % FACTOR * FACTOR + pixel % OUT_WIDTH % FACTOR
    store(
        y,
        tl.load(x + (source * X_STEP + phase * PHASE_STEP + channel), mask=wanted),
        pixel,
        channel,
        wanted,
        PIXELS,
        Y_STEP,
    )
