"""From ONNX nodes to fused operations.

Activations, residuals and constant factors fold into the convolution before them. Split and Concat disappear: their
producers write straight into channel slices.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import NodeProto

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.graph import attributes, unsupported
from rgbt_deploy.export.native.head import lower_head
from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.export.native.values import POINT, Planes, Values
from rgbt_deploy.export.precision import network_nodes
from rgbt_deploy.spec import ModelSpec

# The nodes of nn.attention.Attention from its queries on, over all pixels and over runs of them.
_ATTENTION = {
    4: ("Mul", "Transpose", "MatMul", "Softmax", "Transpose", "MatMul", "Reshape"),
    5: ("Mul", "Transpose", "MatMul", "Softmax", "MatMul", "Transpose", "Reshape"),
}
_SHAPE_ARITHMETIC = "Shape", "Slice"


def _window(node: NodeProto) -> ir.Window:
    found = attributes(node)
    sides = [set(found.get(name, [default])) for name, default in (("kernel_shape", 1), ("strides", 1), ("pads", 0))]
    plain = set(found.get("dilations", [1])) == {1} and found.get("auto_pad", b"NOTSET") == b"NOTSET"
    if not plain or found.get("ceil_mode") or any(len(side) != 1 for side in sides):
        raise unsupported(node, "with an uneven or dilated window")
    return ir.Window(*(side.pop() for side in sides))


class Lowering(Values):
    def run(self, nodes: list[NodeProto]) -> None:
        known = {"Constant", *_SHAPE_ARITHMETIC, *_ATTENTION[4]}
        for node in nodes:  # first, since this says more than a pattern that breaks off does
            if node.op_type not in known and not hasattr(self, f"on_{node.op_type}"):
                raise unsupported(node)
        for node in nodes:
            if node.output[0] in self.absorbed or node.op_type == "Constant":
                continue
            handler: Callable[[NodeProto], None] | None = getattr(self, f"on_{node.op_type}", None)
            if handler is None:
                raise unsupported(node)
            for self.image in range(max(len(self.values.get(name, [])) for name in node.input)):
                handler(node)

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

    def on_ConvTranspose(self, node: NodeProto) -> None:
        """Where windows do not overlap, it is a 1x1 convolution for each place in the window."""
        x, window, weights = self.map(node.input[0], node), _window(node), self.graph.constant(node, 1)
        found, side, channels = attributes(node), window.kernel, weights.shape[1]
        if window != (side, side, 0) or found.get("group", 1) > 1 or any(found.get("output_padding", ())):
            raise unsupported(node, "unless its stride is its size")
        bias = np.tile(self.graph.constant(node, 2) if len(node.input) > 2 else np.zeros(channels), side * side)
        rows = weights.transpose(2, 3, 1, 0).reshape(-1, x.channels, 1, 1).astype(np.float32)
        deep = self.emit(ir.Conv([x], [POINT.output(x, len(rows))], POINT, rows, bias.astype(np.float32), False))
        self.define(
            node.output[0], self.emit(ir.Repeat([deep], [Map(side * x.height, side * x.width, channels)], side))
        )

    def activate(self, node: NodeProto, activation: str, last: NodeProto | None = None) -> None:
        op = self.linear(node.input[0], node, readers=2 if last else 1)
        op.activation = activation
        self.define((last or node).output[0], op.outputs[0])

    def on_Sigmoid(self, node: NodeProto) -> None:
        product = self.graph.only_reader(node.output[0], "Mul")
        if node.input[0] not in product.input:
            raise unsupported(node, "outside SiLU")
        self.absorbed.add(product.output[0])
        self.activate(node, "silu", product)

    def on_Relu(self, node: NodeProto) -> None:
        self.activate(node, "relu")

    def on_HardSigmoid(self, node: NodeProto) -> None:
        found = attributes(node)
        if not np.allclose([found.get("alpha", 0.2), found.get("beta", 0.5)], [1 / 6, 0.5]):
            raise unsupported(node, "except as x / 6 + 0.5")
        self.activate(node, "hardsigmoid")

    def on_Mul(self, node: NodeProto) -> None:
        x = self.map(node.input[0], node)
        if node.input[1] in self.values:
            factors = self.map(node.input[1], node)
            if (factors.pixels, factors.channels) != (1, x.channels):
                raise unsupported(node, "of two whole maps")
            self.define(node.output[0], self.emit(ir.Gate([x, factors], [POINT.output(x, x.channels)])))
            return
        factor = self.graph.constant(node, 1).astype(np.float32)
        if factor.size != 1 and (factor.size, factor.shape[-3:]) != (x.channels, (x.channels, 1, 1)):
            raise unsupported(node, "except by one number for each channel")
        op = self.linear(node.input[0], node)
        op.weights, op.bias = op.weights * factor.reshape(-1, 1, 1, 1), op.bias * factor.ravel()
        self.define(node.output[0], op.outputs[0])

    def on_Add(self, node: NodeProto) -> None:
        other, made = node.input
        if len({(x.height, x.width, x.channels) for x in (self.map(other, node), self.map(made, node))}) > 1:
            raise unsupported(node, "of maps that differ in shape")
        if not self.open_conv(made, node):
            made, other = other, made
        op = self.open_conv(made, node) or self.per_channel(self.map(made, node))
        op.inputs.append(self.map(other, node))
        self.network.ops.remove(op)  # the residual may be computed later than the convolution was
        self.define(node.output[0], self.emit(op))

    def on_Split(self, node: NodeProto) -> None:
        op, sizes = self.open_conv(node.input[0], node), self.graph.constant(node, 1).tolist()
        if op is None or op.depthwise or len(sizes) != 2 or attributes(node).get("axis") != 1:
            raise unsupported(node, "unless it halves the channels of a convolution")
        op.outputs = [Map(op.outputs[0].height, op.outputs[0].width, size) for size in sizes]
        for name, part in zip(node.output, op.outputs):
            self.define(name, part)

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
        if window.stride == 1 and window.kernel == 2 * window.pad + 1:
            # The pool of a smaller pool of the same map gives the same, from far fewer taps.
            done = self.pools.setdefault(x, {0: x})
            reach = max((pad for pad in done if pad < window.pad), default=0)
            x, rest = done[reach], window.pad - reach
            done[window.pad] = y = POINT.output(x, x.channels)
            window = ir.Window(2 * rest + 1, 1, rest)
        else:
            y = window.output(x, x.channels)
        self.define(node.output[0], self.emit(ir.MaxPool([x], [y], window)))

    def on_Pad(self, node: NodeProto) -> None:
        """Zeros below and to the right, for a max pool, whose taps beyond the map then read as zero."""
        x, pool = self.map(node.input[0], node), self.graph.only_reader(node.output[0], "MaxPool")
        *others, below, right = self.graph.constant(node, 1).tolist()
        zeros = attributes(node).get("mode", b"constant") == b"constant" and not (
            any(node.input[2:]) and self.graph.constant(node, 2).any()
        )
        if any(others) or min(below, right) < 0 or not zeros or (window := _window(pool)).pad:
            raise unsupported(node, "except with zeros below and to the right")
        y = window.output(Map(x.height + below, x.width + right, x.channels), x.channels)
        self.absorbed.add(pool.output[0])
        self.define(pool.output[0], self.emit(ir.MaxPool([x], [y], window, zero_padded=True)))

    def on_AveragePool(self, node: NodeProto) -> None:
        if (window := _window(node)).pad:
            raise unsupported(node, "with padding")
        self.define(node.output[0], self.per_channel(self.map(node.input[0], node), window).outputs[0])

    def on_GlobalAveragePool(self, node: NodeProto) -> None:
        x = self.map(node.input[0], node)
        for height in (x.height, 1):  # rows first, so that a large map is read by many programs at once
            x = self.emit(ir.Mean([x], [Map(height, 1, x.channels)]))
        self.define(node.output[0], x)

    def on_Resize(self, node: NodeProto) -> None:
        x = self.map(node.input[0], node)
        nearest = attributes(node).get("mode", b"nearest") == b"nearest"
        if not nearest or self.graph.constant(node, 2).tolist() != [1, 1, 2, 2]:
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
        """The nodes of nn.attention.Attention, from the reshape of its qkv convolution on."""
        graph, qkv = self.graph, self.open_conv(node.input[0], node)
        if qkv is None or qkv.depthwise or len(shape) not in _ATTENTION:
            raise unsupported(node, f"to {shape}, as attention over tokens needs")
        split = graph.only_reader(node.output[0], "Split")
        if len(split.output) != 3:
            raise unsupported(node, f"to {shape}")
        steps = graph.chain(split.output[0], *_ATTENTION[len(shape)])
        heads, (key, _, value) = shape[1], graph.constant(split, 1).tolist()

        # From query, key and value within each head to all queries, all keys, all values: the values are then a map.
        rows = np.split(np.arange(len(qkv.bias)).reshape(heads, -1), [key, 2 * key], 1)
        order = np.concatenate([part.ravel() for part in rows])
        qkv.weights, qkv.bias = qkv.weights[order], qkv.bias[order]
        x, scale = qkv.outputs[0], float(graph.constant(steps[0], 1).item())
        attended = POINT.output(x, heads * value)
        self.emit(ir.Attention([x], [attended], heads, key, value, scale, runs=x.pixels // shape[-1]))
        self.define(steps[-1].output[0], attended)
        for reader in (*graph.readers[split.output[1]], *graph.readers[split.output[2]]):
            steps.append(reader)
            if reader.op_type == "Reshape":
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
