"""Writing the kernels' parameter block. The layout is that of kernels/params.cuh."""

import struct
from typing import NamedTuple

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.formats import PixelFormat
from rgbt_deploy.frames.geometry import Placement, Rect, uses_area
from rgbt_deploy.spec.model import MAX_CLASSES, ModelSpec
from rgbt_deploy.spec.thermal import ThermalMapping
from rgbt_deploy.tasks.selection import Selection

HEADER = struct.Struct(f"<Q2f4i{MAX_CLASSES // 8}s")
FRAME_VIEW = struct.Struct("<2Qq11i3fifi2I2i2I4x")
GEOMETRY = struct.Struct("<4i6f")
CHROMA = struct.Struct("<Q3i4f4x")
ITEM_BYTES = 2 * FRAME_VIEW.size + CHROMA.size + GEOMETRY.size

_COPY, _LINEAR, _AREA, _WARP = range(4)
_NO_HISTOGRAM = (0,) * 7  # min_range and the tails
_EVERY_CLASS = b"\xff" * (MAX_CLASSES // 8)

# A frame where the kernels can read it: its address, shape and strides, and whether it is 16-bit.
# This and Staged are plain tuples, since every call makes them and a named one takes five times as long.
Pixels = tuple[int, tuple[int, ...], tuple[int, ...], bool]
# A pair: the visible and thermal frames, their placement, the thermal mapping, whether colours are B, G, R, and the
# visible frame's format if it is in a camera's.
Staged = tuple[Pixels | None, Pixels | None, Placement, ThermalMapping, bool, PixelFormat | None]


class Item(NamedTuple):
    data: bytes
    percentiles: bool  # whether the thermal frame's range is to be found


def header(selection: Selection, results: int, result_floats: int) -> bytes:
    wanted = _EVERY_CLASS
    if selection.classes is not None:
        wanted = sum(1 << index for index in set(selection.classes)).to_bytes(len(wanted), "little")
    flags = bool(selection.agnostic), bool(selection.multi_label)
    return HEADER.pack(results, selection.conf, selection.iou, selection.max_det, *flags, result_floats, wanted)


def _levels(mapping: ThermalMapping) -> tuple[float, ...]:
    if mapping.mode == "percentile":
        tails = mapping.tails()
        return 0, 0, mapping.min_counts, *tails.beside_core, *tails.reach, *tails.clipped
    mapping.check_is_for_counts()
    return int(mapping.low), 255 / (mapping.high - mapping.low), *_NO_HISTOGRAM


def _window(placement: Placement, name: str) -> Rect | None:
    """The part of a frame that is resized. None if the frame is warped."""
    return placement.window_of(name) if name == placement.camera or placement.warp is None else None


def _luma_and_chroma(pixels: Pixels, format: PixelFormat, placement: Placement) -> tuple[Pixels, bytes]:
    """A YUV frame as a plane of Y, and where its colour is. In each format, V is one pixel after U."""
    luma, shape, strides, _ = pixels
    rows, width = shape[:2]
    row_shift = int(format.layout == "nv12")
    if format.layout == "nv12":
        rows = rows * 2 // 3
        chroma = luma + rows * strides[0]
    elif format.layout == "yuyv":
        chroma = luma + strides[2]
    else:
        chroma = luma
        luma += strides[2]
    left, top = (_window(placement, "rgb") or (0, 0))[:2]
    return (luma, (rows, width), strides[:2], False), CHROMA.pack(chroma, left, top, row_shift, *format.weights)


def _frame_view(spec: ModelSpec, pair: Staged, name: str, grid: int) -> bytes:
    rgb, ir, placement, mapping, bgr, _ = pair
    thermal = name == "ir"
    pixels = ir if thermal else rgb
    if pixels is None:
        return bytes(FRAME_VIEW.size)
    address, shape, strides, wide = pixels
    height, width = shape[:2]
    row, pixel = (stride if side > 1 else 0 for side, stride in zip(shape[:2], strides))
    if max(abs(row), abs(pixel)) >= 1 << 31:
        raise InputError(f"{name} has strides of {strides} bytes, and the limit is 2 GiB. Pass a copy.")
    if window := _window(placement, name):
        left, top, width, height = window
        address += top * row + left * pixel
    colour = len(shape) == 3
    channel = strides[2] if colour else 0
    if bgr:
        address = address + 2 * channel
        channel = -channel

    inner = placement.inner.height, placement.inner.width
    shrink_x = width / inner[1]
    shrink_y = height / inner[0]
    method = (_LINEAR, 0, 0)
    share = 1 / (shrink_x * shrink_y)
    if placement.warp and name != placement.camera:
        method = (_WARP, placement.warp.taps, placement.warp.grid.shape[1])
        share = 1 / placement.warp.taps
    elif (height, width) == inner:
        method = _COPY, 0, 0
    elif uses_area(spec.resize, (height, width), inner):
        method = _AREA, 0, 0

    kind = colour, thermal and (wide or spec.channels("ir") == 1), wide
    sampling = *method, thermal and mapping.invert, shrink_x, shrink_y, share
    levels = _levels(mapping) if wide else (0, 1, *_NO_HISTOGRAM)
    return FRAME_VIEW.pack(address, grid, channel, row, pixel, width, height, *kind, *sampling, *levels)


def item(spec: ModelSpec, pair: Staged, grid: int) -> Item:
    """One pair's part of the block. `grid` is the device address of the placement's warp, if it has one."""
    rgb, ir, placement, mapping, bgr, format = pair
    chroma = bytes(CHROMA.size)
    if rgb and format and format.is_yuv:
        luma, chroma = _luma_and_chroma(rgb, format, placement)
        pair = luma, ir, placement, mapping, bgr, format
    data = _frame_view(spec, pair, "rgb", grid) + _frame_view(spec, pair, "ir", grid) + chroma
    data += GEOMETRY.pack(*placement.inner, *placement.scale, *placement.window)
    return Item(data, ir is not None and ir[3] and mapping.mode == "percentile")
