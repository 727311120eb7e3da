"""A map times one factor for each channel of each image."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import in_image, store, tile


@triton.jit
def gate(
    x: tl.tensor,
    factors: tl.tensor,
    y: tl.tensor,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    X_STEP: tl.constexpr,
    FACTOR_STEP: tl.constexpr,
    Y_STEP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    pixel, channel, pixel_ok, channel_ok = tile(PIXELS, CHANNELS, BLOCK_M, BLOCK_N)
    wanted = pixel_ok & channel_ok
    values = tl.load(in_image(x, PIXELS * X_STEP) + (pixel * X_STEP + channel), mask=wanted)
    factor = tl.load(in_image(factors, FACTOR_STEP) + channel, mask=channel_ok)
    store(y, values * factor, pixel, channel, wanted, PIXELS, Y_STEP)
