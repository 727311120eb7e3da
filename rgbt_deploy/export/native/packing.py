"""Weights, in the order in which the kernels load them. A lane is one of a warp's 32 threads."""

import math

import numpy as np

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.tiling import CHUNK, Jobs, Stream, pieces_and_steps

_LEVELS = 127
_LARGEST_BIAS = 1 << 30  # as an int32 sum, which leaves as much room for the products


def run_length(op: ir.Conv, jobs: Jobs, float_type: str) -> int:
    """The neighbouring channels that a lane ends with: a whole side of a box, or as many as make one wide store."""
    if op.decode and op.decode.is_box:
        return op.channels // 4
    return math.gcd(2 * jobs.columns, CHUNK // np.dtype(float_type).itemsize)


def _depths(op: ir.Conv, weights: np.ndarray, stream: Stream | None, per_step: int) -> np.ndarray:
    """As (channels, depth): tile by tile, and in a tile tap by tap, each tile padded to whole steps."""
    tiles = np.split(weights, np.cumsum([x.channels for x in op.inputs])[:-1], 1)
    if stream:
        whole = (np.pad(each, ((0, 0), (0, -each.shape[1] % stream.channels), (0, 0), (0, 0))) for each in tiles)
        tiles = [piece for each in whole for piece in np.split(each, each.shape[1] // stream.channels, 1)]
    rows = [each.transpose(0, 2, 3, 1).reshape(len(each), -1) for each in tiles]
    return np.concatenate([np.pad(each, ((0, 0), (0, -each.shape[1] % per_step))) for each in rows], 1)


def _column_channels(columns: int, run: int) -> np.ndarray:
    """The channel that each of a warp's columns computes, by tile. Lane q holds columns 2q and 2q + 1 of every tile."""
    tile, lane, second = np.indices((columns, 4, 2))
    place = 2 * tile + second  # among the lane's sums
    return (place // run * 4 * run + lane * run + place % run).ravel()


def _for_lanes(rows: np.ndarray, columns: int) -> np.ndarray:
    """From (groups, columns x 8, depth), for right_of_weights in matrix.cuh."""
    words = np.ascontiguousarray(rows).view(np.uint32)
    if rows.dtype == np.float32:  # group, tile, lane, second column, step, word
        return words.reshape(len(rows), columns, 4, 2, -1, 4).transpose(0, 4, 1, 3, 2, 5)
    together = 1 if columns % 2 else 2
    # group, load, tile in that load, column, step, chunk, word
    return words.reshape(len(rows), columns // together, together, 8, -1, 2, 4).transpose(0, 4, 1, 3, 6, 2, 5)


def pack_conv(op: ir.Conv, jobs: Jobs, shares: int, stream: Stream | None, float_type: str) -> bytes:
    """The bias, the scales of int8 sums, and then the weights of each group of a warp's channels."""
    dtype = op.inputs[0].dtype(float_type)
    groups = shares * jobs.across
    weights = op.weights * op.prescale
    bias = op.bias * op.prescale
    spare = groups * jobs.columns * 8 - op.channels
    rows = np.pad(_depths(op, weights, stream, 2 * CHUNK // dtype.itemsize), ((0, spare), (0, 0)))
    bias = np.pad(bias, (0, spare)).astype(np.float32)
    scales = np.ones_like(bias)
    if dtype == np.int8:
        rows = rows * np.float64(op.inputs[0].scale)
        scales = np.maximum(np.abs(rows).max(1) / _LEVELS, np.abs(bias) / _LARGEST_BIAS).clip(1e-30)
        rows = np.rint(rows / scales[:, None])
        bias = np.rint(bias / scales).astype(np.int32)
    order = _column_channels(jobs.columns, run_length(op, jobs, float_type))
    rows = rows.astype(dtype).reshape(groups, jobs.columns * 8, -1)[:, order]
    # A lane's two columns, for both its rows.
    first_sums = np.tile(bias.reshape(groups, -1)[:, order].reshape(-1, 2), 2)
    pieces, _ = pieces_and_steps(op, stream, float_type)
    by_piece = _for_lanes(rows, jobs.columns).reshape(shares, jobs.across, pieces, -1).swapaxes(1, 2)
    return first_sums.tobytes() + scales.astype(np.float32).tobytes() + by_piece.tobytes()


def pack_depthwise(op: ir.Depthwise, float_type: str) -> bytes:
    weights = op.weights * op.prescale
    bias = op.bias * op.prescale
    return bias.astype(np.float32).tobytes() + weights.reshape(op.channels, -1).T.astype(float_type).tobytes()
