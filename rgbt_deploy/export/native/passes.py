"""Rewrites of a lowered network."""

import math

import numpy as np

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.gpus import launch_in_multiply_adds
from rgbt_deploy.runtime.cuda.device import GPU

_LAUNCHES_SAVED = 3  # by a rewrite that adds one, and a map's trip through memory


def _drop_unread_outputs(network: ir.Network) -> None:
    """Such as the floats of a map that is read only as int8."""
    read = {x.stored for op in network.ops for x in op.reads}
    for op in network.ops:
        op.outputs = [y for y in op.outputs if y in read]


def _merge_siblings(network: ir.Network) -> None:
    """Two convolutions of the same inputs become one, which reads them once.

    Not those of the frames: each sensor's first layers then stay a chain of their own, which can share a launch.
    """
    waiting: dict[tuple, ir.Conv] = {}
    for op in list(network.ops):
        if not isinstance(op, ir.Conv) or op.residual or op.decode or op.inputs == [network.input]:
            continue
        key = tuple(op.inputs), op.window, op.activation
        first = waiting.pop(key, None)
        if first is None:
            waiting[key] = op
            continue
        for y in op.outputs:
            y.first += first.channels
        first.weights = np.concatenate([first.weights, op.weights])
        first.bias = np.concatenate([first.bias, op.bias])
        first.outputs = [*first.outputs, *op.outputs]
        first.channels += op.channels
        network.ops.remove(op)


def _multiply_before_upsampling(network: ir.Network, least_saving: float) -> None:
    """A 1x1 convolution gives the same for each repeat of a pixel, so an upsampled input's share is computed once.

    That takes one more operation, so it is done only where it saves `least_saving` multiply-adds.
    """
    for op in list(network.ops):
        if not isinstance(op, ir.Conv) or op.window != ir.POINT or op.residual or op.inputs[0].scale:
            continue
        repeated = [x for x in op.inputs if x.repeats and x.repeats.channels == x.channels]
        columns = np.concatenate([np.full(x.channels, x in repeated) for x in op.inputs])
        if columns.all() or 0.75 * math.prod(op.size) * columns.sum() * op.channels < least_saving:
            continue
        size = repeated[0].stored.size
        share = ir.Map(*size, np.ones(op.channels, bool))
        early = ir.Conv(
            inputs=[x.stored for x in repeated],
            size=size,
            channels=op.channels,
            outputs=[share],
            window=ir.POINT,
            weights=op.weights[:, columns] * op.prescale,
            bias=np.zeros_like(op.bias),
        )
        network.ops.insert(network.ops.index(op), early)
        op.inputs = [x for x in op.inputs if x not in repeated]
        op.weights = op.weights[:, ~columns]
        op.residual = ir.Map(*op.size, share.real, repeats=share)
        op.residual_first = True


def _read_in_pairs(op: ir.Conv) -> None:
    """Rewrites a convolution of 4 channels for a map half as wide, each of whose pixels is two neighbours."""
    kernel, stride, pad = op.window.x
    before = pad % 2
    after = (before + kernel) % 2
    weights = np.pad(op.weights, ((0, 0), (0, 0), (0, 0), (before, after)))
    outputs, _, height, width = weights.shape
    op.weights = weights.reshape(outputs, 4, height, -1, 2).transpose(0, 4, 1, 2, 3).reshape(outputs, 8, height, -1)
    op.window = op.window._replace(x=ir.Taps(width // 2, stride // 2, (pad + before) // 2))


def _narrow_input(network: ir.Network) -> int:
    """Halves the packed frames unless thermal has three channels. Returns the channels of a frame's pixel."""
    frames = network.input
    readers = [op for op in network.ops if isinstance(op, ir.Conv) and op.inputs == [frames]]
    in_pairs = network.float_type == "float16"  # where 4 channels are less than the 16 bytes that kernels move
    if any(op.weights[:, 4:].any() or (in_pairs and op.window.x.stride % 2) for op in readers):
        return frames.channels
    for op in readers:
        op.weights = op.weights[:, :4]
        if in_pairs:
            _read_in_pairs(op)
    if in_pairs:
        frames.width //= 2
    else:
        frames.real = frames.real[:4]
    return 4


def simplify(network: ir.Network, gpu: GPU, batch: int) -> None:
    _drop_unread_outputs(network)
    _merge_siblings(network)
    _multiply_before_upsampling(network, _LAUNCHES_SAVED * launch_in_multiply_adds(gpu) / batch)
    network.frame_channels = _narrow_input(network)
