"""Reading a window's pixels, and the epilogue that follows a convolution."""

import triton
import triton.language as tl


@triton.jit
def in_image(pointer: tl.tensor, ELEMENTS: tl.constexpr) -> tl.tensor:
    """The pointer, moved to this program's image. 64-bit, since a large batch passes 2^31 elements."""
    return pointer + tl.program_id(2).to(tl.int64) * ELEMENTS


@triton.jit
def below(index: tl.tensor, LIMIT: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """index < LIMIT, as a constant that compiles away where blocks tile the range exactly."""
    return tl.full(index.shape, True, tl.int1) if LIMIT % BLOCK == 0 else index < LIMIT


@triton.jit
def load_tap(
    x: tl.tensor,
    pixel: tl.tensor,
    tap: tl.tensor,
    channel: tl.tensor,
    wanted: tl.tensor,
    fill: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    X_STEP: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
) -> tl.tensor:
    """What tap number `tap` of each output pixel's window sees, or `fill` outside the map."""
    if KERNEL == 1 and STRIDE == 1 and PAD == 0:
        source = pixel
    else:
        row = pixel // OUT_WIDTH * STRIDE + (tap // KERNEL - PAD)
        column = pixel % OUT_WIDTH * STRIDE + (tap % KERNEL - PAD)
        wanted = wanted & (row >= 0) & (row < HEIGHT) & (column >= 0) & (column < WIDTH)
        source = row * WIDTH + column
    return tl.load(x + (source * X_STEP + channel), mask=wanted, other=fill)


@triton.jit
def finish(
    total: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    pixel_ok: tl.tensor,
    channel_ok: tl.tensor,
    ACTIVATION: tl.constexpr,
    PIXELS: tl.constexpr,
    RESIDUAL_STEP: tl.constexpr,
) -> tl.tensor:
    """Bias, activation and residual, in float32. RESIDUAL_STEP is 0 if there is no residual."""
    total += tl.load(bias + channel, mask=channel_ok, other=0.0)
    if ACTIVATION == "silu":
        total *= tl.sigmoid(total)
    elif ACTIVATION == "relu":
        total = tl.maximum(total, 0.0)
    elif ACTIVATION == "hardsigmoid":
        total = tl.minimum(tl.maximum(total / 6 + 0.5, 0.0), 1.0)
    if RESIDUAL_STEP > 0:
        addresses = in_image(residual, PIXELS * RESIDUAL_STEP) + (pixel * RESIDUAL_STEP + channel)
        total += tl.load(addresses, mask=pixel_ok & channel_ok, other=0.0).to(tl.float32)
    return total


@triton.jit
def store(
    y: tl.tensor,
    values: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    wanted: tl.tensor,
    PIXELS: tl.constexpr,
    Y_STEP: tl.constexpr,
) -> None:
    tl.store(in_image(y, PIXELS * Y_STEP) + (pixel * Y_STEP + channel), values.to(y.dtype.element_ty), mask=wanted)


@triton.jit
def tile(PIXELS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):  # type: ignore[no-untyped-def]
    """This program's output pixels (a column) and channels (a row), and which of each exist."""
    pixel = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    channel = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    return pixel, channel, below(pixel, PIXELS, BLOCK_M), below(channel, CHANNELS, BLOCK_N)
