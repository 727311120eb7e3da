"""From ONNX nodes to operations.

Activations, residuals and constant factors fold into the convolution before them. Split, Concat, upsampling and
quantisation cost no operation: they change how a map is written or read.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import NodeProto

from rgbt_deploy.export.native import attention, ir
from rgbt_deploy.export.native.graph import attributes, unsupported
from rgbt_deploy.export.native.head import lower_head
from rgbt_deploy.export.native.ir import POINT, Map
from rgbt_deploy.export.native.values import Planes, Values, by_map, real_channels
from rgbt_deploy.export.precision import network_nodes
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.spec.model import ModelSpec

_SHAPE_ARITHMETIC = "Shape", "Slice"


def _window(node: NodeProto) -> ir.Window:
    found = attributes(node)
    kernel = found.get("kernel_shape", [1])
    stride = found.get("strides", [1])
    pad = found.get("pads", [0])
    square = all(len(set(sides)) == 1 for sides in (kernel, stride, pad))
    plain = set(found.get("dilations", [1])) == {1} and found.get("auto_pad", b"NOTSET") == b"NOTSET"
    if not plain or found.get("ceil_mode") or not square:
        raise unsupported(node, "with an uneven or dilated window")
    return ir.Window.square(kernel[0], stride[0], pad[0])


def _results(ops: list[ir.Weighted]) -> list[Map]:
    return [op.outputs[0] for op in ops]


def _alike(a: list[Map], b: list[Map]) -> bool:
    return len(a) == len(b) and all(np.array_equal(x.real, y.real) for x, y in zip(a, b))


class Lowering(Values):
    def __init__(self, graph: onnx.GraphProto, spec: ModelSpec) -> None:
        super().__init__(graph, spec)
        self._pools: dict[Map, dict[int, Map]] = {}  # of each map, by how far they reach

    def run(self, nodes: list[NodeProto]) -> None:
        known = {"Constant", *_SHAPE_ARITHMETIC, *attention.NODES[4]}
        for node in nodes:  # first, since this says more than a pattern that breaks off does
            if node.op_type not in known and not hasattr(self, f"on_{node.op_type}"):
                raise unsupported(node)
        for node in nodes:
            if node.output[0] in self.absorbed or node.output[0] in self.graph.constants:
                continue
            handler: Callable[[NodeProto], None] | None = getattr(self, f"on_{node.op_type}", None)
            if handler is None:
                raise unsupported(node)
            for image in range(max(len(self.values.get(name, [])) for name in node.input)):
                self.image = image
                handler(node)

    def _bias(self, node: NodeProto, channels: int) -> np.ndarray:
        return self.graph.constant(node, 2) if len(node.input) > 2 else np.zeros(channels)

    def on_Conv(self, node: NodeProto) -> None:
        weights = self.graph.constant(node, 1)
        groups = attributes(node).get("group", 1)
        bias = self._bias(node, len(weights))
        window = _window(node)
        if groups == 1:
            ops: list[ir.Weighted] = [self.conv(self.get(node.input[0], node), window, weights, bias)]
        elif groups == len(weights) and weights.shape[1] == 1:
            maps = self.maps(node.input[0], node)
            ops = []
            for x, own_weights, own_bias in zip(maps, by_map(weights, maps), by_map(bias, maps)):
                ops.append(self.depthwise(x, window, own_weights, own_bias))
        else:
            raise unsupported(node, f"with {groups} groups")
        self.define(node.output[0], _results(ops))

    def on_ConvTranspose(self, node: NodeProto) -> None:
        """Where windows do not overlap, it is a 1x1 convolution for each place in the window."""
        weights = self.graph.constant(node, 1)
        found = attributes(node)
        if (
            _window(node) != ir.Window.square(2, 2, 0)
            or found.get("group", 1) > 1
            or any(found.get("output_padding", ()))
        ):
            raise unsupported(node, "unless its size and its stride are 2")
        inputs, channels = weights.shape[:2]
        rows = weights.transpose(2, 3, 1, 0).reshape(-1, inputs, 1, 1)
        op = self.conv(self.get(node.input[0], node), POINT, rows, np.tile(self._bias(node, channels), 4))
        self.regroup(op, np.arange(len(rows)), [np.tile(self.padded(channels), 4)])
        self.define(node.output[0], [self.repeated(op.outputs[0], self.padded(channels))])

    def on_QuantizeLinear(self, node: NodeProto) -> None:
        value = self.get(node.input[0], node)
        scale = self.graph.constant(node, 1)
        if scale.size != 1 or self.graph.constant(node, 2).dtype != np.int8 or self.graph.constant(node, 2).any():
            raise unsupported(node, "except to symmetric int8 with one scale")
        # The frames stay float16. They have too few channels for int8 to gain anything.
        if not isinstance(value, Planes):
            value = [self.quantised(x, scale.item()) for x in value]
        self.define(node.output[0], value)

    def on_DequantizeLinear(self, node: NodeProto) -> None:
        self.define(node.output[0], self.get(node.input[0], node))

    def _activate(self, node: NodeProto, activation: str, last: NodeProto | None = None) -> None:
        ops = self.linear(node.input[0], node, readers=2 if last else 1)
        for op in ops:
            op.activation = activation
        self.define((last or node).output[0], _results(ops))

    def on_Sigmoid(self, node: NodeProto) -> None:
        product = self.graph.only_reader(node.output[0], "Mul")
        if node.input[0] not in product.input:
            raise unsupported(node, "outside SiLU")
        self.absorbed.add(product.output[0])
        self._activate(node, "silu", product)

    def on_Relu(self, node: NodeProto) -> None:
        self._activate(node, "relu")

    def on_HardSigmoid(self, node: NodeProto) -> None:
        found = attributes(node)
        if not np.allclose([found.get("alpha", 0.2), found.get("beta", 0.5)], [1 / 6, 0.5]):
            raise unsupported(node, "except as x / 6 + 0.5")
        self._activate(node, "hardsigmoid")

    def _paired(self, node: NodeProto) -> list[tuple[Map, Map]]:
        """The maps of a node's two inputs that have the same channels."""
        a, b = (self.maps(name, node) for name in node.input)
        if real_channels(a).sum() != real_channels(b).sum():
            raise unsupported(node, "of maps that differ in shape")
        if not _alike(a, b):
            plain = [Map(0, 0, self.padded(real_channels(a).sum()))]
            if not _alike(a, plain):
                a = self.gathered(a).outputs
            if not _alike(b, plain):
                b = self.gathered(b).outputs
        return list(zip(a, b))

    def _gate(self, node: NodeProto) -> None:
        results = []
        for x, factors in self._paired(node):
            if factors.pixels != 1:
                raise unsupported(node, "of two whole maps")
            results += self.emit(ir.Gate(inputs=[x, factors], size=x.size, channels=0), x.real).outputs
        self.define(node.output[0], results)

    def on_Mul(self, node: NodeProto) -> None:
        if node.input[1] in self.values:
            self._gate(node)
            return
        factor = self.graph.constant(node, 1)
        ops = self.linear(node.input[0], node)
        channels = real_channels(_results(ops)).sum()
        if factor.size != 1 and (factor.size, factor.shape[-3:]) != (channels, (channels, 1, 1)):
            raise unsupported(node, "except by one number for each channel")
        for op, factors in zip(ops, by_map(np.resize(factor, channels), _results(ops))):
            op.weights = op.weights * factors[:, None, None, None]
            op.bias = op.bias * factors
        self.define(node.output[0], _results(ops))

    def on_Add(self, node: NodeProto) -> None:
        ops = []
        for other, made in self._paired(node):
            if other.size != made.size:
                raise unsupported(node, "of maps that differ in shape")
            op = self.claim(made, node.input[1])
            if op is None:
                op = self.claim(other, node.input[0]) or self.averaged(other)
                other = made
            op.residual = other
            self.network.ops.remove(op)  # the residual may be computed later than the convolution was
            self.network.ops.append(op)
            ops.append(op)
        self.define(node.output[0], _results(ops))

    def on_Split(self, node: NodeProto) -> None:
        if attributes(node).get("axis") != 1:
            raise unsupported(node, "except of channels")
        op = self.dense(node.input[0], node)
        sizes = self.graph.constant(node, 1).tolist()
        self.regroup(op, np.arange(sum(sizes)), [self.padded(size) for size in sizes])
        for name, part in zip(node.output, op.outputs):
            self.define(name, [part])

    def on_Concat(self, node: NodeProto) -> None:
        if attributes(node)["axis"] != 1:
            raise unsupported(node, "except of channels")
        values = [self.get(name, node) for name in node.input]
        planes = [value for value in values if isinstance(value, Planes)]
        if len(planes) == len(node.input):
            self.define(node.output[0], Planes(tuple(channel for part in planes for channel in part.channels)))
        else:
            self.define(node.output[0], [x for name in node.input for x in self.maps(name, node)])

    def _max_pool(self, x: Map, window: ir.Window, size: tuple[int, int], zero_padded: bool = False) -> Map:
        op = ir.MaxPool(inputs=[x], size=size, channels=0, window=window, zero_padded=zero_padded)
        return self.emit(op, x.real).outputs[0]

    def _centred_pool(self, x: Map, reach: int) -> Map:
        """The pool of a smaller pool of the same map gives the same, from far fewer taps."""
        done = self._pools.setdefault(x, {0: x})
        nearest = max((each for each in done if each < reach), default=0)
        rest = reach - nearest
        done[reach] = self._max_pool(done[nearest], ir.Window.square(2 * rest + 1, 1, rest), x.size)
        return done[reach]

    def on_MaxPool(self, node: NodeProto) -> None:
        maps = self.maps(node.input[0], node)
        window = _window(node)
        kernel, stride, pad = window.y
        if stride == 1 and kernel == 2 * pad + 1:
            self.define(node.output[0], [self._centred_pool(x, pad) for x in maps])
        else:
            self.define(node.output[0], [self._max_pool(x, window, window.output_size(x)) for x in maps])

    def on_Pad(self, node: NodeProto) -> None:
        """Zeros below and to the right, for a max pool, whose taps beyond the map then read as zero."""
        maps = self.maps(node.input[0], node)
        pool = self.graph.only_reader(node.output[0], "MaxPool")
        *others, below, right = self.graph.constant(node, 1).tolist()
        has_filling = any(node.input[2:]) and self.graph.constant(node, 2).any()
        zeros = attributes(node).get("mode", b"constant") == b"constant" and not has_filling
        window = _window(pool)
        if any(others) or min(below, right) < 0 or not zeros or window.y.pad:
            raise unsupported(node, "except with zeros below and to the right")
        size = window.y.outputs(maps[0].height + below), window.x.outputs(maps[0].width + right)
        self.absorbed.add(pool.output[0])
        self.define(pool.output[0], [self._max_pool(x, window, size, zero_padded=True) for x in maps])

    def on_AveragePool(self, node: NodeProto) -> None:
        if (window := _window(node)).y.pad:
            raise unsupported(node, "with padding")
        self.define(node.output[0], _results([self.averaged(x, window) for x in self.maps(node.input[0], node)]))

    def _plain(self, x: Map) -> Map:
        """For the kernels that see a map in another shape, which an upsampled one cannot be."""
        return self.averaged(x).outputs[0] if x.repeats else x

    def on_GlobalAveragePool(self, node: NodeProto) -> None:
        means = []
        for x in map(self._plain, self.maps(node.input[0], node)):
            for height in (x.height, 1):  # rows first, so that a large map is read by many blocks at once
                (x,) = self.emit(ir.Mean(inputs=[x], size=(height, 1), channels=0), x.real).outputs
            means.append(x)
        self.define(node.output[0], means)

    def on_Resize(self, node: NodeProto) -> None:
        nearest = attributes(node).get("mode", b"nearest") == b"nearest"
        if not nearest or self.graph.constant(node, 2).tolist() != [1, 1, 2, 2]:
            raise unsupported(node, "except to double the size by repeating pixels")
        self.define(node.output[0], [self.repeated(x, x.real) for x in self.maps(node.input[0], node)])

    def on_Reshape(self, node: NodeProto) -> None:
        value = self.get(node.input[0], node)
        shape = self.graph.constant(node, 1).tolist()
        size = self.network.input.size if isinstance(value, Planes) else value[0].size
        images = self.values[node.input[0]]
        if tuple(shape[2:]) != size:
            attention.lower_attention(self, node, shape)
        elif isinstance(value, Planes):  # the frames of a pair become images of their own
            for start in range(0, len(value.channels), shape[1]):
                self.define(node.output[0], Planes(value.channels[start : start + shape[1]]))
        elif shape[1] != len(images) * real_channels(value).sum():
            raise unsupported(node, f"to {shape}")
        elif self.image == 0:  # and channels of one image again
            self.define(node.output[0], [x for image in images if isinstance(image, list) for x in image])


def lower(graph: onnx.GraphProto, metadata: Metadata) -> ir.Network:
    lowering = Lowering(graph, metadata.spec)
    lowering.run(network_nodes(graph))
    lower_head(lowering, metadata.spec, metadata.head)
    return lowering.network
