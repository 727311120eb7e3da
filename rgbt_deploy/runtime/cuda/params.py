"""Writing the kernels' parameter block. The layout is that of kernels/params.cuh."""

import struct
from typing import NamedTuple

from rgbt_deploy.frames.geometry import Placement, uses_area
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.runtime.nms import Selection
from rgbt_deploy.spec import MAX_CLASSES, ModelSpec

HEADER = struct.Struct(f"<Q2f4i{MAX_CLASSES // 8}s")
SOURCE = struct.Struct("<2Q3q12i2I")
GEOMETRY = struct.Struct("<4i6f")
ITEM_BYTES = 2 * SOURCE.size + GEOMETRY.size

_COPY, _LINEAR, _AREA, _WARP = range(4)
_EVERY_CLASS = b"\xff" * (MAX_CLASSES // 8)
MISSING_SOURCE = bytes(SOURCE.size)


class Pixels(NamedTuple):
    """A frame where the kernels can read it."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    wide: bool  # 16-bit


def header(selection: Selection, results: int, result_floats: int) -> bytes:
    wanted = _EVERY_CLASS
    if selection.classes is not None:
        wanted = sum(1 << index for index in set(selection.classes)).to_bytes(len(wanted), "little")
    flags = bool(selection.agnostic), bool(selection.multi_label)
    return HEADER.pack(results, selection.conf, selection.iou, selection.max_det, *flags, result_floats, wanted)


def needs_percentiles(pair: Pair) -> bool:
    return pair.ir is not None and pair.ir.dtype.itemsize == 2 and pair.thermal.mode == "percentile"


def source(spec: ModelSpec, pair: Pair, name: str, pixels: Pixels, grid: int) -> bytes:
    """`grid` is the device address of the placement's warp, if it has one."""
    placement, mapping = pair.placement, pair.thermal
    address, (height, width), (row, pixel) = pixels.address, pixels.shape[:2], pixels.strides[:2]
    if name == placement.camera:
        left, top, width, height = placement.window
        address += top * row + left * pixel
    colour = len(pixels.shape) == 3
    channel = pixels.strides[2] if colour else 0
    if pair.bgr:
        address, channel = address + 2 * channel, -channel

    inner = placement.inner.height, placement.inner.width
    if placement.warp and name != placement.camera:
        method = _WARP, placement.warp.taps, placement.warp.grid.shape[1]
    elif (height, width) == inner:
        method = _COPY, 0, 0
    else:
        method = _AREA if uses_area(spec.resize, (height, width), inner) else _LINEAR, 0, 0

    thermal = name == "ir"
    if thermal and needs_percentiles(pair):
        levels = 0, 0, mapping.min_range, *mapping.ranks(height * width)
    else:
        levels = int(mapping.low), int(mapping.high), 0, 0, 0
    flags = colour, thermal and (pixels.wide or spec.channels("ir") == 1), pixels.wide
    return SOURCE.pack(
        address, grid, row, pixel, channel, width, height, *flags, *method, thermal and mapping.invert, *levels
    )


def geometry(placement: Placement) -> bytes:
    return GEOMETRY.pack(*placement.inner, *placement.scale, *placement.window)
