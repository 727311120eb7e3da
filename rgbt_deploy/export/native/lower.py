"""From ONNX nodes to fused operations.

Activations, residuals and constant factors fold into the convolution before them. Split and Concat disappear: their
producers write straight into channel slices.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import Graph, attributes, unsupported
from rgbt_deploy.export.native.head import lower_head
from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.export.precision import network_nodes
from rgbt_deploy.spec import ModelSpec


class Planes(NamedTuple):
    """Channels of the packed input, in any order. A convolution reads them all, with zero weights for the others."""

    channels: tuple[int, ...]


Value = Map | Planes


def _window(node: NodeProto) -> ir.Window:
    found = attributes(node)
    sides = [set(found.get(name, [default])) for name, default in (("kernel_shape", 1), ("strides", 1), ("pads", 0))]
    plain = set(found.get("dilations", [1])) == {1} and found.get("auto_pad", b"NOTSET") == b"NOTSET"
    if not plain or found.get("ceil_mode") or any(len(side) != 1 for side in sides):
        raise unsupported(node, "with an uneven or dilated window")
    return ir.Window(*(side.pop() for side in sides))


class Lowering:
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
        self.absorbed: set[str] = set()  # the first outputs of nodes that a pattern has covered
        self.image = 0  # which entry of each value is being lowered

    def run(self, nodes: list[NodeProto]) -> None:
        for node in nodes:
            if node.output[0] in self.absorbed or node.op_type == "Constant":
                continue
            handler: Callable[[NodeProto], None] | None = getattr(self, f"on_{node.op_type}", None)
            if handler is None:
                raise unsupported(node)
            for self.image in range(max(len(self.values.get(name, [])) for name in node.input)):
                handler(node)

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

    def foldable(self, node: NodeProto, readers: int = 1) -> ir.Conv:
        op = self.open_conv(node.input[0], node, readers)
        if op is None or op.activation:
            raise unsupported(node, "unless it directly follows a convolution")
        return op

    def on_Conv(self, node: NodeProto) -> None:
        weights, groups = self.graph.constant(node, 1).astype(np.float32), attributes(node).get("group", 1)
        bias = self.graph.constant(node, 2) if len(node.input) > 2 else np.zeros(len(weights))
        if groups not in (1, len(weights)) or (groups > 1 and weights.shape[1] > 1):
            raise unsupported(node, f"with {groups} groups")
        if isinstance(value := self.get(node.input[0], node), Planes) and groups == 1:
            x = self.network.input
            weights = np.einsum("oihw,ip->ophw", weights, np.eye(x.channels, dtype=np.float32)[list(value.channels)])
        else:
            x = self.map(node.input[0], node)
        window = _window(node)
        op = ir.Conv([x], [window.output(x, len(weights))], window, weights, bias.astype(np.float32), groups > 1)
        self.define(node.output[0], self.emit(op))

    def on_Sigmoid(self, node: NodeProto) -> None:
        product = self.graph.only_reader(node.output[0], "Mul")
        if node.input[0] not in product.input:
            raise unsupported(node, "outside SiLU")
        op = self.foldable(node, readers=2)
        op.activation = "silu"
        self.absorbed.add(product.output[0])
        self.define(product.output[0], op.outputs[0])

    def on_Relu(self, node: NodeProto) -> None:
        op = self.foldable(node)
        op.activation = "relu"
        self.define(node.output[0], op.outputs[0])

    def on_Mul(self, node: NodeProto) -> None:
        factor, op = self.graph.constant(node, 1), self.foldable(node)
        if factor.size != 1:
            raise unsupported(node, "by more than one number")
        op.weights, op.bias = op.weights * factor.item(), op.bias * factor.item()
        self.define(node.output[0], op.outputs[0])

    def on_Add(self, node: NodeProto) -> None:
        for made, other in (node.input[::-1], node.input):
            if op := self.open_conv(made, node):
                op.inputs.append(self.map(other, node))
                self.network.ops.remove(op)  # the residual may be computed later than the convolution was
                self.define(node.output[0], self.emit(op))
                return
        raise unsupported(node, "unless it directly follows a convolution")

    def on_Split(self, node: NodeProto) -> None:
        op, sizes = self.open_conv(node.input[0], node), self.graph.constant(node, 1).tolist()
        if op is None or op.depthwise or len(sizes) != 2 or attributes(node).get("axis") != 1:
            raise unsupported(node, "unless it halves the channels of a convolution")
        op.outputs = [Map(op.outputs[0].height, op.outputs[0].width, size) for size in sizes]
        for name, part in zip(node.output, op.outputs):
            self.define(name, part)

    def concat(self, parts: list[Map]) -> Map:
        whole, offset = Map(parts[0].height, parts[0].width, sum(part.channels for part in parts)), 0
        for part in parts:
            if part.within is None:
                part.within, part.offset = whole, offset
            else:  # it already lives in another buffer
                self.emit(ir.Repeat([part], [whole.part(offset, part.channels)], 1))
            offset += part.channels
        return whole

    def on_Concat(self, node: NodeProto) -> None:
        if attributes(node)["axis"] != 1:
            raise unsupported(node, "except of channels")
        planes = [value for name in node.input if isinstance(value := self.get(name, node), Planes)]
        if len(planes) == len(node.input):
            self.define(node.output[0], Planes(tuple(channel for part in planes for channel in part.channels)))
        else:
            self.define(node.output[0], self.concat([self.map(name, node) for name in node.input]))

    def on_MaxPool(self, node: NodeProto) -> None:
        x, window = self.map(node.input[0], node), _window(node)
        self.define(node.output[0], self.emit(ir.MaxPool([x], [window.output(x, x.channels)], window)))

    def on_Resize(self, node: NodeProto) -> None:
        x = self.map(node.input[0], node)
        if attributes(node).get("mode", b"nearest") != b"nearest" or self.graph.constant(node, 2).tolist() != [
            1,
            1,
            2,
            2,
        ]:
            raise unsupported(node, "except to double the size by repeating pixels")
        self.define(node.output[0], self.emit(ir.Repeat([x], [Map(2 * x.height, 2 * x.width, x.channels)], 2)))

    def on_Reshape(self, node: NodeProto) -> None:
        value, shape = self.get(node.input[0], node), self.graph.constant(node, 1).tolist()
        x = value if isinstance(value, Map) else self.network.input
        images = self.values[node.input[0]]
        if shape[2:] != [x.height, x.width]:
            self.attention(node, shape)
        elif isinstance(value, Planes):  # the frames of a pair become images of their own
            for start in range(0, len(value.channels), shape[1]):
                self.define(node.output[0], Planes(value.channels[start : start + shape[1]]))
        elif shape[1] != len(images) * x.channels:
            raise unsupported(node, f"to {shape}")
        elif self.image == 0:  # and channels of one image again
            self.define(node.output[0], self.concat([image for image in images if isinstance(image, Map)]))

    def attention(self, node: NodeProto, shape: list[int]) -> None:
        """The nodes of nn.blocks.Attention, from the reshape of its qkv convolution on."""
        graph, qkv = self.graph, self.foldable(node)
        split = graph.only_reader(node.output[0], "Split")
        if len(shape) != 4 or len(split.output) != 3:
            raise unsupported(node, f"to {shape}")
        steps = graph.chain(split.output[0], "Mul", "Transpose", "MatMul", "Softmax", "Transpose", "MatMul", "Reshape")
        heads, (key, _, value) = shape[1], graph.constant(split, 1).tolist()

        # From query, key and value within each head to all queries, all keys, all values: the values are then a map.
        rows = np.split(np.arange(len(qkv.bias)).reshape(heads, -1), [key, 2 * key], 1)
        order = np.concatenate([part.ravel() for part in rows])
        qkv.weights, qkv.bias = qkv.weights[order], qkv.bias[order]
        x, scale = qkv.outputs[0], float(graph.constant(steps[0], 1).item())
        attended = self.emit(ir.Attention([x], [Map(x.height, x.width, heads * value)], heads, key, value, scale))
        self.define(steps[-1].output[0], attended)
        for reader in graph.readers[split.output[2]]:
            if reader.op_type == "Reshape":
                steps.append(reader)
                self.define(reader.output[0], x.part(2 * heads * key, heads * value))
        self.absorbed.update(step.output[0] for step in (split, *steps))


def _merge_siblings(ops: list[ir.Op]) -> list[ir.Op]:
    """Two convolutions of the same input become one launch, which reads that input once."""
    waiting: dict[tuple, ir.Conv] = {}
    merged = []
    for op in ops:
        if isinstance(op, ir.Conv) and op.bare and not op.depthwise:
            key = op.inputs[0], op.window, op.activation
            if first := waiting.pop(key, None):
                first.weights, first.bias = (
                    np.concatenate([first.weights, op.weights]),
                    np.concatenate([first.bias, op.bias]),
                )
                first.outputs += op.outputs
                continue
            waiting[key] = op
        merged.append(op)
    return merged


def lower(graph: onnx.GraphProto, spec: ModelSpec) -> ir.Network:
    lowering = Lowering(graph, spec)
    lowering.run(network_nodes(graph))
    lowering.image = 0
    head = lower_head(lowering.graph, graph.output[0].name, lowering.map)
    return ir.Network(lowering.network.input, _merge_siblings(lowering.network.ops) + head)
