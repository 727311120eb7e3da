"""What each ONNX tensor has become while a graph is lowered, and the operations so far."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import Graph, unsupported
from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.spec import ModelSpec

POINT = ir.Window(1, 1, 0)


class Planes(NamedTuple):
    """Channels of the packed input, in any order. A convolution reads them all, with zero weights for the others."""

    channels: tuple[int, ...]


Value = Map | Planes


class Values:
    """A tensor's value is a list with one entry per image of a pair: two where both frames share a backbone."""

    def __init__(self, graph: onnx.GraphProto, spec: ModelSpec) -> None:
        assert spec.size is not None
        self.graph = Graph(graph)
        self.network = ir.Network(Map(*spec.size, 8 if spec.channels("ir") == 3 else 4))
        self.values: dict[str, list[Value]] = {
            port.name: [Planes(tuple(range(first, first + port.channels)))]
            for port in spec.inputs
            for first in [3 if port.name == "ir" else 0]
        }
        self.writer: dict[Map, ir.Op] = {}
        self.pools: dict[Map, dict[int, Map]] = {}  # of each map, by how far they reach
        self.absorbed: set[str] = set()  # the first outputs of nodes that a pattern has covered
        self.image = 0  # which entry of each value is being lowered

    def get(self, name: str, node: NodeProto) -> Value:
        if name not in self.values:
            raise unsupported(node, "with a constant operand")
        return self.values[name][self.image]

    def map(self, name: str, node: NodeProto) -> Map:
        value = self.get(name, node)
        if isinstance(value, Map):
            return value
        if set(np.diff(value.channels)) - {1}:
            raise unsupported(node, "on rearranged input channels")
        return self.network.input.part(value.channels[0], len(value.channels))

    def define(self, name: str, value: Value) -> None:
        self.values.setdefault(name, []).append(value)

    def emit(self, op: ir.Op) -> Map:
        self.network.ops.append(op)
        self.writer[op.outputs[0]] = op
        return op.outputs[0]

    def open_conv(self, name: str, node: NodeProto, readers: int = 1) -> ir.Conv | None:
        """The convolution that makes a tensor, if nothing else reads the tensor so that it may still be changed."""
        value = self.get(name, node)
        op = self.writer.get(value) if isinstance(value, Map) else None
        if isinstance(op, ir.Conv) and op.bare and len(self.graph.readers[name]) == readers:
            return op
        return None

    def per_channel(self, x: Map, window: ir.Window = POINT) -> ir.Conv:
        """A depthwise convolution that averages its window: for one pixel, a copy."""
        weights = np.full((x.channels, 1, window.kernel, window.kernel), window.kernel**-2, np.float32)
        op = ir.Conv([x], [window.output(x, x.channels)], window, weights, np.zeros(x.channels, np.float32), True)
        self.emit(op)
        return op

    def linear(self, name: str, node: NodeProto, readers: int = 1) -> ir.Conv:
        """A convolution that gives a tensor and has room for an activation: the one that made it, or else a copy."""
        op = self.open_conv(name, node, readers)
        return op if op and not op.activation else self.per_channel(self.map(name, node))

    def concat(self, parts: list[Map]) -> Map:
        whole, offset = Map(parts[0].height, parts[0].width, sum(part.channels for part in parts)), 0
        for part in parts:
            if part.within is None:
                part.within, part.offset = whole, offset
            else:  # it already lives in another buffer
                self.emit(ir.Repeat([part], [whole.part(offset, part.channels)], 1))
            offset += part.channels
        return whole
