"""A chain with a given tile, as the sizes that the estimate works from."""

import math

import numpy as np

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.chains import Chain, Pair
from rgbt_deploy.export.native.estimate import ConvShape, PerChannelShape, Results, Work, copy_work
from rgbt_deploy.export.native.gpus import Rates
from rgbt_deploy.export.native.tiling import Stream, pieces_and_steps


def _job_widths(op: ir.Conv, channels: int) -> tuple[int, ...]:
    """In tiles of 8 channels: those that leave few columns unused."""
    if op.decode and op.decode.is_box:
        return (channels // 8,)  # a lane needs all the bins of a side
    whole_words = any(x.scale for x in (*op.outputs, *op.reads))  # 4 int8 channels to a lane
    widths = (2, 4, 6, 8) if whole_words else (1, 2, 3, 4, 5, 6, 8)
    unused = {width: -channels % (8 * width) for width in widths}
    return tuple(width for width in widths if unused[width] <= min(unused.values()) + channels // 8)


class Block:
    """One block's part of a chain."""

    def __init__(self, chain: Chain, tile: Pair, shares: int, float_type: str) -> None:
        self.chain = chain
        self.tile = tile
        self.shares = shares
        self.float_type = float_type
        self.float_bytes = np.dtype(float_type).itemsize

    def itemsize(self, op: ir.Op) -> int:
        return 1 if op.inputs[0].scale else self.float_bytes

    def channels(self, op: ir.Op) -> int:
        return math.ceil(op.channels / self.shares) if op is self.chain.ops[-1] else op.channels

    def pixels(self, step: int) -> int:
        return math.prod(self.chain.areas[step].shape(self.tile))

    def held_bytes(self) -> tuple[int, int]:
        """Of the tiles that are copied in, and of those that are computed."""
        copied = computed = 0
        for x, held in self.chain.held(False).items():
            size = math.prod(held.area.shape(self.tile)) * x.pixel_bytes(self.float_type)
            if x in self.chain.made:
                computed += size
            else:
                copied += size
        return copied, computed

    def direct_bytes(self) -> float:
        """That it stores in global memory, or loads from there without a tile."""
        total = 0.0
        held = self.chain.held(False)
        for op, area in zip(self.chain.ops, self.chain.areas):
            own_pixels = area.y.zoom * area.x.zoom * math.prod(self.tile)
            moved = [(y, own_pixels) for y in op.outputs if y in self.chain.stored]
            if op.residual and op.residual not in held:
                moved.append((op.residual, math.prod(area.shape(self.tile))))
            if not isinstance(op, ir.Conv) and op.inputs[0] not in held:
                moved.append((op.inputs[0], math.prod(area.through(op.window).shape(self.tile))))
            share = self.channels(op) / op.channels
            total += share * sum(pixels * x.pixel_bytes(self.float_type) for x, pixels in moved)
        return total

    def _results(self, step: int, streamed: bool) -> Results:
        op = self.chain.ops[step]
        held = self.chain.held(streamed)
        special = 0
        if op.activation == "silu":
            special = 1 if self.float_bytes == 2 else 2
        instructions = 2.0 * special
        stored_bytes = 0
        if op.inputs[0].scale:
            instructions += 2
        if op.residual:
            instructions += 3
            stored_bytes += op.residual.pixel_bytes(self.float_type)
        for y in op.outputs:
            places = (y in held) + (y in self.chain.stored)
            instructions += (1.5 if y.scale else 0.5) * y.channels / op.channels + 0.4 * places
            stored_bytes += places * y.pixel_bytes(self.float_type)
        if isinstance(op, ir.Conv) and op.decode:
            instructions = 6
            special = 1
        return Results(self.pixels(step), self.channels(op), instructions, special, stored_bytes / op.channels)

    def shape(self, step: int, stream: Stream | None) -> ConvShape | PerChannelShape:
        op = self.chain.ops[step]
        results = self._results(step, stream is not None)
        if not isinstance(op, ir.Conv):
            height = self.chain.areas[step].y.count(self.tile[0])
            kernel, stride, _ = op.window.y
            from_global = op.inputs[0] not in self.chain.held(stream is not None)
            weighted = isinstance(op, ir.Depthwise)
            return PerChannelShape(results, self.float_bytes, height, kernel, stride, weighted, from_global)
        slots = 0
        if stream and step == 0:
            results = results._replace(channels=stream.width)
            slots = stream.slots
        pieces, steps = pieces_and_steps(op, stream if slots else None, self.float_type)
        return ConvShape(results, self.itemsize(op), steps, pieces, slots, _job_widths(op, results.channels))

    def copies(self, stream: Stream | None, warps: int, rates: Rates) -> Work:
        chain = self.chain
        first = self.chain.ops[0]
        total = Work()
        for x, held in chain.held(stream is not None).items():
            if x not in chain.made:
                rows, columns = held.area.shape(self.tile)
                work = copy_work(rows, columns * x.pixel_bytes(self.float_type), warps)
                if held.readers[0] is first:  # which cannot start until its tiles have arrived
                    work = work.plus(Work(alone=work.l2_bytes / (2 * rates.l2_bytes)))
                total = total.plus(work)
        if stream:
            rows, columns = chain.areas[0].through(first.window).shape(self.tile)
            pieces = sum(map(stream.pieces, first.inputs))
            total = total.plus(copy_work(rows, columns * stream.channels * self.itemsize(first), warps, pieces))
        return total
