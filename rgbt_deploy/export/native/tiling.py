"""How a chain's work is dealt to blocks and warps, and where a block's tiles lie in shared memory."""

import math
from typing import NamedTuple

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.chains import Chain, Pair
from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.export.native.schedule import pack_ranges

CHUNK = 16  # bytes: what a thread moves at once
_BANKS = 128  # bytes


class Jobs(NamedTuple):
    """A job is what one warp computes at once: `rows` x 16 pixels by `columns` x 8 channels.

    See ConvLayout in conv.cuh for the rest. A per-channel operation has only `rows`.
    """

    rows: int
    columns: int = 0
    down: int = 0
    across: int = 0
    ahead: int = 0


class Stream(NamedTuple):
    """For a first convolution whose inputs do not fit in shared memory: they pass through it in pieces.

    With 256 input channels, `channels=64` and `slots=2`, four pieces take turns in two slots. One is being multiplied
    while the next is being copied in.
    """

    channels: int  # of a piece of the inputs
    width: int  # a block's output channels
    slots: int

    def pieces(self, x: Map) -> int:
        return math.ceil(x.channels / self.channels)


class Tiling(NamedTuple):
    """One way to launch a chain. For example, 8x16 pixels to a block of 8 warps, with two blocks at once."""

    tile: Pair  # of the chain's coarsest result
    shares: int  # blocks that divide the last operation's channels. Each computes all the earlier operations
    warps: int
    blocks: int  # that must fit a multiprocessor at once, which limits their registers
    stream: Stream | None
    jobs: tuple[Jobs, ...]


class Pitch(NamedTuple):
    """See maps.cuh."""

    bytes: int
    stride: int
    gap: int

    def along(self, pixels: int) -> int:
        return pixels * self.bytes + pixels // self.stride * self.gap


class Layout(NamedTuple):
    y: Pitch
    x: Pitch
    size: int


def layout(shape: Pair, pixel_bytes: int, strides: Pair = (1, 1), windows_across: int = 0) -> Layout:
    """For a reader with these strides, which moves to its next row after so many windows."""
    # Windows that are an odd number of chunks apart take turns through all the banks.
    x = Pitch(pixel_bytes, strides[1], CHUNK if strides[1] * pixel_bytes // CHUNK % 2 == 0 else 0)
    y = Pitch(x.along(shape[1]), strides[0], 0)
    if windows_across % 8:  # 8 windows that run over the end of a row must go on as if they did not
        y = y._replace(gap=(windows_across * x.along(x.stride) - y.along(y.stride)) % _BANKS)
    return Layout(y, x, y.along(shape[0]))


def _common_stride(axes: list[ir.Taps]) -> int:
    """Gaps must fall at the same places in every window."""
    return math.gcd(*(taps.stride for taps in axes if taps.kernel > 1)) or 1


def step_bytes(itemsize: int) -> int:
    """Of each row and column, in one step of a matrix product."""
    return CHUNK if itemsize == 4 else 2 * CHUNK


def steps_over(op: ir.Conv, channels: int, float_type: str) -> int:
    """The steps of a matrix product, over so many input channels."""
    itemsize = op.inputs[0].dtype(float_type).itemsize
    pairs_of_chunks = math.ceil(op.window.taps * channels * itemsize / (2 * CHUNK))
    return pairs_of_chunks * 2 * CHUNK // step_bytes(itemsize)


def pieces_and_steps(op: ir.Conv, stream: Stream | None, float_type: str) -> tuple[int, int]:
    if stream:
        return sum(map(stream.pieces, op.inputs)), steps_over(op, stream.channels, float_type)
    return 1, sum(steps_over(op, x.channels, float_type) for x in op.inputs)


def tile_counts(chain: Chain, tile: Pair) -> Pair:
    height, width = chain.extent
    return math.ceil(height / tile[0]), math.ceil(width / tile[1])


class SharedMemory:
    """A block's tiles. The key None stands for the first slot of a stream."""

    def __init__(self, chain: Chain, tile: Pair, stream: Stream | None, float_type: str) -> None:
        self.layouts: dict[Map | None, Layout] = {}
        sizes: dict[Map | None, int] = {}
        steps: dict[Map | None, range] = {}
        for x, held in chain.held(stream is not None).items():
            main = max(held.readers, key=lambda op: (isinstance(op, ir.Conv), op.window.taps * op.channels))
            down, along_row = (_common_stride([op.window[axis] for op in held.readers]) for axis in (0, 1))
            across = chain.areas[chain.ops.index(main)].x.count(tile[1])
            self.layouts[x] = layout(held.area.shape(tile), x.pixel_bytes(float_type), (down, along_row), across)
            sizes[x] = self.layouts[x].size
            steps[x] = range(held.first_step, held.last_step + 1)
        if stream:
            op = chain.ops[0]
            area = chain.areas[0]
            assert isinstance(op, ir.Conv)
            pixel_bytes = stream.channels * op.inputs[0].dtype(float_type).itemsize
            shape = area.through(op.window).shape(tile)
            self.layouts[None] = layout(
                shape, pixel_bytes, (op.window.y.stride, op.window.x.stride), area.x.count(tile[1])
            )
            pieces, piece_steps = pieces_and_steps(op, stream, float_type)
            weight_bytes = piece_steps * stream.width * step_bytes(op.inputs[0].dtype(float_type).itemsize)
            sizes[None] = min(stream.slots, pieces) * (self.layouts[None].size + weight_bytes)
            steps[None] = range(1)
        self.starts, self.size = pack_ranges(
            sizes, lambda a, b: steps[a].start < steps[b].stop and steps[b].start < steps[a].stop
        )
