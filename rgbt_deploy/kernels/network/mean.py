"""The mean of each of several equal runs of pixels."""

import triton
import triton.language as tl

from rgbt_deploy.kernels.network.common import below, in_image, store


@triton.jit
def mean(
    x: tl.tensor,
    y: tl.tensor,
    PIXELS: tl.constexpr,
    RUN: tl.constexpr,
    CHANNELS: tl.constexpr,
    X_STEP: tl.constexpr,
    Y_STEP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Each of the PIXELS of `y` is the mean of RUN pixels of `x`, and has its own programs."""
    pixel, channel = tl.program_id(0), tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    channel_ok = below(channel, CHANNELS, BLOCK_N)
    x = in_image(x, PIXELS * RUN * X_STEP) + pixel * (RUN * X_STEP)
    total = tl.zeros((BLOCK_K, BLOCK_N), tl.float32)
    for step in range((RUN + BLOCK_K - 1) // BLOCK_K):
        k = (step * BLOCK_K + tl.arange(0, BLOCK_K))[:, None]
        wanted = below(k, RUN, BLOCK_K) & channel_ok[None, :]
        total += tl.load(x + (k * X_STEP + channel[None, :]), mask=wanted, other=0.0).to(tl.float32)
    store(y, tl.sum(total, 0) / RUN, pixel, channel, channel_ok, PIXELS, Y_STEP)
