"""The kernels of operations that see whole maps, and so have a launch to themselves."""

import math

import numpy as np

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.calls import Call, Span, Writer, each_run, literal, tile_layout, write_to
from rgbt_deploy.export.native.tiling import CHUNK, layout
from rgbt_deploy.frames.geometry import round_up
from rgbt_deploy.runtime.cuda.device import GPU

_WARPS = 4


def _rows(count: int) -> Span:
    """A block for each row."""
    return Span(count, count, 1, 0, 1)


def _write(writer: Writer, op: ir.Op, size: tuple[int, int]) -> str:
    return each_run([write_to(writer.output(y, size), y) for y in op.outputs])


def _attention(op: ir.Attention, writer: Writer, gpu: GPU, batch: int) -> Call:
    itemsize = np.dtype(writer.float_type).itemsize
    positions = op.inputs[0].pixels // op.runs
    key, _, value = (x.channels // op.heads for x in op.inputs)
    if itemsize == 2:
        at_once = 64  # keys in a slot of shared memory
        slots = 3
        most_warps = 2 * _WARPS
    else:
        at_once = 32
        slots = 2
        most_warps = _WARPS
    warp_count = batch * op.heads * op.runs * math.ceil(positions / 16)
    warps = min(max(math.ceil(warp_count / gpu.multiprocessors), _WARPS), most_warps)
    queries = 16 * warps
    tiles = math.ceil(positions / queries)
    own = Span(positions, tiles, queries, 0, queries)
    shared_by_all = Span(positions, tiles, 0, 0, at_once)

    layouts = []
    sizes = []
    for span, channels in ((own, key), (shared_by_all, key), (shared_by_all, value), (own, at_once)):
        found = layout((1, span.length), channels * itemsize)
        layouts.append(tile_layout((_rows(op.runs), span), channels, 0.0, found))
        sizes.append(found.size)
    shape = op.runs, positions
    function = f"attention<{writer.real}, THREADS, {slots}, AttentionLayout{literal((*layouts, positions, op.scale))}>"
    inputs = ", ".join(writer.input(x, shape) for x in op.inputs)
    writer.body.append(f"{function}({inputs}, {_write(writer, op, shape)});")
    shared = sizes[0] + slots * (sizes[1] + sizes[2]) + sizes[3]
    blocks = 2 if itemsize == 2 and value <= 64 else 1  # wider sums would spill from half of the registers
    return writer.call("attention", (op.runs * tiles, op.heads), warps, blocks, shared)


def _mean(op: ir.Mean, writer: Writer) -> Call:
    (x,) = op.inputs
    rows = op.size[0]
    run = x.pixels // rows
    row = (_rows(rows), Span(run, 1, 0, 0, round_up(run, 32)))
    mean = (_rows(rows), _rows(1))
    function = f"row_means<{writer.real}, THREADS, Region{literal(row)}, Region{literal(mean)}>"
    writer.body.append(f"{function}({writer.input(x, (rows, run))}, {_write(writer, op, op.size)});")
    chunks = op.channels * np.dtype(writer.float_type).itemsize // CHUNK
    return writer.call("mean", (rows, math.ceil(chunks / _WARPS)), _WARPS, 1, 0)


def _gate(op: ir.Gate, writer: Writer) -> Call:
    height, width = op.size
    chunks = op.channels * np.dtype(writer.float_type).itemsize // CHUNK
    shares = math.ceil(width * chunks / (32 * _WARPS))
    row = _rows(height), Span(width, 1, width, 0, math.ceil(shares * 32 * _WARPS / chunks))
    function = f"gate<{writer.real}, THREADS, Region{literal(row)}, {op.channels}>"
    writer.body.append(f"{function}({', '.join(map(writer.input, op.inputs))}, {_write(writer, op, op.size)});")
    return writer.call("gate", (height, shares), _WARPS, 1, 0)


def single_call(op: ir.Op, float_type: str, gpu: GPU, batch: int) -> Call:
    writer = Writer(float_type)
    if isinstance(op, ir.Attention):
        return _attention(op, writer, gpu, batch)
    if isinstance(op, ir.Mean):
        return _mean(op, writer)
    assert isinstance(op, ir.Gate)
    return _gate(op, writer)
