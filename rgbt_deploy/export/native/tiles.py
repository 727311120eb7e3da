"""The tile shapes worth trying for a call, likeliest first. Without a GPU to time them, the first is used."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.export.native.program import Call
from rgbt_deploy.runtime.cuda.device import GPU

# What is assumed of a GPU that is not at hand: a modest member of each family.
KNOWN_GPUS = {
    gpu.arch: gpu
    for gpu in (
        GPU("Turing", 75, 30, 64 << 10),
        GPU("A100", 80, 108, 163 << 10),
        GPU("RTX 30", 86, 28, 99 << 10),
        GPU("Jetson Orin", 87, 8, 163 << 10, True),
        GPU("RTX 40", 89, 24, 99 << 10),
        GPU("H100", 90, 132, 227 << 10),
        GPU("B200", 100, 148, 227 << 10),
        GPU("Jetson Thor", 110, 20, 227 << 10, True),
        GPU("RTX 50", 120, 30, 99 << 10),
    )
}


class Variant(NamedTuple):
    """All that decides one compiled kernel."""

    kernel: str
    constants: tuple[tuple[str, Any], ...]
    pointers: tuple[tuple[str, int], ...]  # each one's type and alignment in bytes
    warps: int
    stages: int
    grid: tuple[int, int]


def _power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def _side(value: int) -> int:
    """Of the smallest matrix tile that spans so many elements."""
    return max(_power_of_two(value), 16)


def _variant(call: Call, blocks: dict[str, int], columns: int, warps: int, stages: int = 1, pixels: int = 0) -> Variant:
    # Without the alignment Triton loads one element at a time, which is several times slower.
    pointers = tuple((argument.dtype, math.gcd(argument.offset, 16)) for argument in call.arguments)
    grid = math.ceil((pixels or call.constants["PIXELS"]) / blocks.get("BLOCK_M", 1)), columns
    return Variant(call.kernel, tuple(sorted((call.constants | blocks).items())), pointers, warps, stages, grid)


def _conv(call: Call, gpu: GPU, batch: int) -> list[Variant]:
    c, itemsize = call.constants, np.dtype(call.arguments[0].dtype).itemsize
    pixels, channels, depth = c["PIXELS"], c["CHANNELS"], c["DEPTH"]
    sides = (16, 32, 64, 128) if itemsize == 2 else (16, 32, 64)  # float32 has no matrix unit, and needs registers
    depths = (16, 32, 64, 128, 256) if itemsize == 2 else (16, 32)
    tail = _side(c["TAIL_CHANNELS"]) if c["TAIL_CHANNELS"] else 0
    whole = tail or c["FIRST_KERNEL"] or c["DECODE"] == "boxes"  # what is fused needs every channel in one tile
    taps = max(c["FIRST_KERNEL"] ** 2, 1)  # loaded for each input
    shapes = []
    for rows, columns in product(sides, [_side(channels)] if whole else sides):
        if rows > _side(pixels) or columns > _side(channels):
            continue
        across, options = math.ceil(channels / columns), []
        for step in depths:
            steps = math.ceil(depth / step)
            stages = min(steps, 3) if taps == 1 else 1  # computed inputs cannot be fetched ahead
            shared = (stages * (rows + columns) * step + columns * tail) * itemsize
            too_large = shared > gpu.shared_memory * 3 // 4 or (rows * taps + columns) * step > 24576
            gathered = rows * step * (taps > 1)  # each needs a register per tap; more than 8 a thread spill
            if gathered > 2048 or step > _side(depth) or c["COARSE_CHANNELS"] % step or too_large:
                continue
            # A rough count of cycles: loads through the L2 cache, multiplications, a wait per step that blocks
            # sharing a multiprocessor hide from each other, and the epilogue.
            waves = math.ceil(batch * math.ceil(pixels / rows) * across / gpu.multiprocessors)
            together = min(waves, gpu.shared_memory // shared, 4)
            work = step * ((rows * taps + columns) * itemsize / 48 + rows * columns / 1024)
            cycles = waves * (steps * work + (steps * 200 + 1000) / together + rows * (columns + tail) / 8)
            held = rows * (columns + tail)  # in registers
            warps = 8 if held > 64 * 128 or gathered > 1024 else 4 if held > 16 * 16 else 2
            tile = {"BLOCK_M": rows, "BLOCK_N": columns, "BLOCK_K": step, "BLOCK_TAIL": tail}
            options.append((cycles, _variant(call, tile, across, warps, stages)))
        shapes.append(sorted(options)[:2])
    # Two depths each of five shapes, since the estimate is too rough to trust a narrow choice.
    return [variant for _, variant in sorted(option for shape in sorted(filter(None, shapes))[:5] for option in shape)]


def _per_pixel(call: Call, gpu: GPU, batch: int) -> list[Variant]:
    """Kernels bound by memory. A thread takes 8 channels of a pixel or two: one 16-byte load per tap."""
    pixels, channels = call.constants["PIXELS"], call.constants["CHANNELS"]
    columns = min(_power_of_two(channels), 64)
    small = batch * pixels * channels < gpu.multiprocessors * 1024
    shapes = [(256, 1), (1024, 4)] if small else [(1024, 4), (2048, 4)]
    return [
        _variant(call, {"BLOCK_M": elements // columns, "BLOCK_N": columns}, math.ceil(channels / columns), warps)
        for elements, warps in shapes
    ]


def _attention(call: Call, gpu: GPU, batch: int) -> list[Variant]:
    constants = call.constants
    blocks = {f"BLOCK_{name}": _side(constants[name]) for name in ("KEY", "VALUE")}
    few = batch * constants["HEADS"] * constants["PIXELS"] < 64 * gpu.multiprocessors
    depths = (64, 128) if call.arguments[0].dtype == "float16" else (32,)
    columns = constants["HEADS"] * constants["PIXELS"] // constants["RUN"]
    return [
        _variant(call, blocks | {"BLOCK_M": rows, "BLOCK_K": depth}, columns, 4, 2, constants["RUN"])
        for rows, depth in product((16, 64) if few else (64, 32), depths)
    ]


def _mean(call: Call, _gpu: GPU, _batch: int) -> list[Variant]:
    run, channels = call.constants["RUN"], call.constants["CHANNELS"]
    columns = min(_power_of_two(channels), 64)
    tile = {"BLOCK_K": min(_power_of_two(run), 64), "BLOCK_N": columns}
    return [_variant(call, tile, math.ceil(channels / columns), 4)]


def _decode(call: Call, _gpu: GPU, _batch: int) -> list[Variant]:
    columns = min(_power_of_two(call.constants["ROWS"] - 4), 32)
    return [_variant(call, {"BLOCK_M": rows, "BLOCK_N": columns}, 1, rows // 16) for rows in (64, 16)]


def candidates(call: Call, gpu: GPU, batch: int) -> list[Variant]:
    kinds = {"conv": _conv, "attention": _attention, "mean": _mean, "decode": _decode}
    return kinds.get(call.kernel, _per_pixel)(call, gpu, batch)
