"""What each ONNX tensor has become while a graph is lowered, and the operations so far."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import NodeProto

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import Graph, unsupported
from rgbt_deploy.export.native.ir import POINT, Map
from rgbt_deploy.frames.geometry import round_up
from rgbt_deploy.spec.model import ModelSpec

INPUT_CHANNELS = 8
AnyOp = TypeVar("AnyOp", bound=ir.Op)


class Planes(NamedTuple):
    """Channels of the packed input, in any order. A convolution reads them all, with zero weights for the others."""

    channels: tuple[int, ...]


Value = list[Map] | Planes  # a list stands for its maps' real channels, one map after another


def real_channels(maps: list[Map]) -> np.ndarray:
    return np.concatenate([x.real for x in maps])


def spread(values: np.ndarray, real: np.ndarray, axis: int = 0) -> np.ndarray:
    """With zeros for the channels that are not real."""
    result = np.zeros((*values.shape[:axis], len(real), *values.shape[axis + 1 :]), np.float32)
    np.moveaxis(result, axis, 0)[real] = np.moveaxis(values, axis, 0)
    return result


def by_map(values: np.ndarray, maps: list[Map]) -> list[np.ndarray]:
    """From a row for each real channel, the rows for each map's channels."""
    ends = np.cumsum([x.real.sum() for x in maps])
    return [spread(part, x.real) for part, x in zip(np.split(values, ends[:-1]), maps)]


class Values:
    """A tensor has a value for each image of a pair: two where both frames share a backbone."""

    def __init__(self, graph: onnx.GraphProto, spec: ModelSpec) -> None:
        assert spec.size is not None
        self.graph = Graph(graph)
        self.network = ir.Network(Map(*spec.size, np.ones(INPUT_CHANNELS, bool)), spec.dtype)
        self.granule = 16 if spec.int8 else 8  # channels: at least 16 bytes, and whole columns of a matrix product
        self.image = 0  # whose values are being lowered
        self.absorbed: set[str] = set()  # the first outputs of nodes that a pattern has covered
        self.values: dict[str, list[Value]] = {}
        for port in spec.inputs:
            first = 3 if port.name == "ir" else 0
            self.values[port.name] = [Planes(tuple(range(first, first + port.channels)))]
        self._writers: dict[Map, ir.Op] = {}
        self._names: dict[Map, set[str]] = {}  # the tensors that a map is part of, and that are still to be read

    def padded(self, channels: int, multiple: int = 0) -> np.ndarray:
        """Which channels are real, once there are a whole number of granules or of `multiple`."""
        return np.arange(round_up(channels, multiple or self.granule)) < channels

    def get(self, name: str, node: NodeProto) -> Value:
        if name not in self.values:
            raise unsupported(node, "with a constant operand")
        return self.values[name][self.image]

    def maps(self, name: str, node: NodeProto) -> list[Map]:
        value = self.get(name, node)
        return self.gathered(value).outputs if isinstance(value, Planes) else value

    def define(self, name: str, value: Value) -> None:
        self.values.setdefault(name, []).append(value)
        if not isinstance(value, Planes):
            for x in value:
                self._names.setdefault(x.stored, set()).add(name)

    def emit(self, op: AnyOp, real: np.ndarray) -> AnyOp:
        self.network.ops.append(op)
        self.set_outputs(op, [real])
        return op

    def set_outputs(self, op: ir.Op, parts: list[np.ndarray]) -> None:
        """`parts` are the real channels of each."""
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        op.outputs = [Map(*op.size, real, first) for real, first in zip(parts, starts)]
        op.channels = starts[-1]
        self._writers |= dict.fromkeys(op.outputs, op)

    def conv(self, value: Value, window: ir.Window, weights: np.ndarray, bias: np.ndarray) -> ir.Conv:
        if isinstance(value, Planes):
            inputs = [self.network.input]
            weights = np.einsum("oihw,ip->ophw", weights, np.eye(INPUT_CHANNELS)[list(value.channels)])
        else:
            inputs = value
            weights = spread(weights, real_channels(value), 1)
        real = self.padded(len(bias))
        size = window.output_size(inputs[0])
        weights = spread(weights, real)
        bias = spread(bias, real)
        return self.emit(ir.Conv(inputs=inputs, size=size, channels=0, window=window, weights=weights, bias=bias), real)

    def regroup(self, op: ir.Conv, order: np.ndarray, parts: list[np.ndarray]) -> None:
        """Gives a convolution new outputs, whose real channels are its old ones in this order."""
        old = op.outputs[0].real
        new = np.concatenate(parts)
        op.weights = spread(op.weights[old][order], new)
        op.bias = spread(op.bias[old][order], new)
        self.set_outputs(op, parts)

    def depthwise(self, x: Map, window: ir.Window, weights: np.ndarray, bias: np.ndarray) -> ir.Depthwise:
        size = window.output_size(x)
        return self.emit(
            ir.Depthwise(inputs=[x], size=size, channels=0, window=window, weights=weights, bias=bias), x.real
        )

    def averaged(self, x: Map, window: ir.Window = POINT) -> ir.Depthwise:
        """The mean of each window: for one pixel, a copy."""
        weights = np.full((x.channels, 1, window.y.kernel, window.x.kernel), 1 / window.taps, np.float32)
        return self.depthwise(x, window, weights, np.zeros(x.channels, np.float32))

    def gathered(self, value: Value) -> ir.Conv:
        """A convolution that copies any value into one map."""
        channels = len(value.channels) if isinstance(value, Planes) else real_channels(value).sum()
        return self.conv(value, POINT, np.eye(channels)[:, :, None, None], np.zeros(channels))

    def claim(self, x: Map, name: str, readers: int = 1) -> ir.Weighted | None:
        """The operation that makes `x`, if it may still be changed because only this node sees it, as tensor `name`."""
        op = self._writers.get(x)
        alone = self._names.get(x, {name}) == {name} and len(self.graph.readers[name]) == readers
        if isinstance(op, ir.Weighted) and alone and op.outputs == [x] and not op.residual:
            self._names[x] = set()
            return op
        return None

    def linear(self, name: str, node: NodeProto, readers: int = 1) -> list[ir.Weighted]:
        """For each map of a tensor, an operation with room for an activation: the one that made it, or else a copy."""
        ops = []
        for x in self.maps(name, node):
            op = self.claim(x, name, readers)
            ops.append(op if op and not op.activation else self.averaged(x))
        return ops

    def dense(self, name: str, node: NodeProto) -> ir.Conv:
        """A convolution that gives a whole tensor, and whose outputs may be changed."""
        value = self.get(name, node)
        if isinstance(value, list) and len(value) == 1:
            op = self.claim(value[0], name)
            if isinstance(op, ir.Conv):
                return op
        return self.gathered(value)

    def repeated(self, x: Map, real: np.ndarray) -> Map:
        """Twice as high and wide."""
        if x.repeats:
            x = self.averaged(x).outputs[0]
        return Map(2 * x.height, 2 * x.width, real, scale=x.scale, repeats=x)

    def quantised(self, x: Map, scale: float) -> Map:
        """The same values as int8. The operation that makes them writes them once more."""
        if x.repeats:
            return replace(x, scale=scale, repeats=self.quantised(x.repeats, scale))
        op = self._writers[x]
        if isinstance(op, ir.Attention):  # whose threads have too few neighbouring channels to fill a word
            return self.quantised(self.averaged(x).outputs[0], scale)
        twin = next((y for y in op.outputs if (y.first, y.scale) == (x.first, scale)), None)
        if twin is None:
            twin = replace(x, scale=scale)
            op.outputs = [*op.outputs, twin]
            self._writers[twin] = op
        return twin
