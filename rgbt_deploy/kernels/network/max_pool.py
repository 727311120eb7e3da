"""Max pooling."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import in_image, load_tap, store, tile


@triton.jit
def max_pool(
    x: tl.tensor,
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
    ZERO_PADDED: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    pixel, channel, pixel_ok, channel_ok = tile(PIXELS, CHANNELS, BLOCK_M, BLOCK_N)
    x, wanted = in_image(x, HEIGHT * WIDTH * X_STEP), pixel_ok & channel_ok
    LOWEST: tl.constexpr = float("-inf")
    FILL: tl.constexpr = 0.0 if ZERO_PADDED else LOWEST
    best = tl.full((BLOCK_M, BLOCK_N), LOWEST, tl.float32)
    for tap in tl.static_range(KERNEL * KERNEL):
        inputs = load_tap(x, pixel, tap, channel, wanted, FILL, HEIGHT, WIDTH, X_STEP, OUT_WIDTH, KERNEL, STRIDE, PAD)
        best = tl.maximum(best, inputs.to(tl.float32))
    store(y, best, pixel, channel, wanted, PIXELS, Y_STEP)
