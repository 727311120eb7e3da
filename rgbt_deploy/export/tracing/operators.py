"""Each of PyTorch's operators that our networks use, in ONNX opset 17.

A function takes the writer and then the operator's own arguments, with the names and defaults of its ATen schema.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rgbt_deploy.errors import UnsupportedOperator
from rgbt_deploy.export.tracing.writer import Value, Writer

Sides = Sequence[int]


def _expect(supported: object, what: str) -> None:
    if not supported:
        raise UnsupportedOperator(f"The exporter has no ONNX form for {what}.")


def _plainly(op_type: str, **attributes: Any) -> Callable[..., Value]:
    """An operator that ONNX has with the same inputs."""
    return lambda writer, *inputs: writer.add(op_type, *inputs, **attributes)


def _unchanged(writer: Writer, x: Value, *_: Any) -> Value:
    return x


def _to(writer: Writer, x: Value, dtype: torch.dtype) -> Value:
    _expect(dtype == torch.float32, f"a conversion to {dtype}")
    return x


def _mul(writer: Writer, a: Any, b: Any) -> Value:
    """A constant factor comes second, where the native compiler looks for it."""
    return writer.add("Mul", a, b) if isinstance(a, Value) else writer.add("Mul", b, a)


def _silu(writer: Writer, x: Value) -> Value:
    return writer.add("Mul", x, writer.add("Sigmoid", x))


def _gelu(writer: Writer, x: Value) -> Value:
    doubled_chance = writer.add("Add", writer.add("Erf", writer.add("Div", x, math.sqrt(2))), 1)
    return writer.add("Mul", writer.add("Mul", x, doubled_chance), 0.5)


def _conv2d(
    writer: Writer,
    x: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = (1, 1),
    padding: Sides = (0, 0),
    dilation: Sides = (1, 1),
    groups: int = 1,
) -> Value:
    window = {"kernel_shape": weight.shape[2:], "strides": stride, "pads": [*padding, *padding], "dilations": dilation}
    return writer.add("Conv", x, weight, bias, group=groups, **window)


def _conv_transpose2d(writer: Writer, x: Value, weight: Tensor, bias: Tensor | None, stride: Sides) -> Value:
    return writer.add("ConvTranspose", x, weight, bias, kernel_shape=weight.shape[2:], strides=stride)


def _linear(writer: Writer, x: Value, weight: Tensor, bias: Tensor) -> Value:
    return writer.add("Add", writer.add("MatMul", x, weight.T), bias)


def _batch_norm(
    writer: Writer, x: Value, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *settings: Any
) -> Value:
    _training, _momentum, eps, _cudnn = settings
    return writer.add("BatchNormalization", x, weight, bias, mean, variance, epsilon=eps)


def _layer_norm(
    writer: Writer, x: Value, shape: Sides, weight: Tensor, bias: Tensor, eps: float = 1e-5, _cudnn: bool = True
) -> Value:
    return writer.add("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=eps)


def _attention(writer: Writer, query: Value, key: Value, value: Value, *, scale: float) -> Value:
    scaled = writer.add("Mul", query, scale)  # before the product, which can overflow float16 otherwise
    logits = writer.add("MatMul", scaled, _transpose(writer, key, -2, -1))
    return writer.add("MatMul", writer.add("Softmax", logits, axis=len(key.shape) - 1), value)


def _max_pool2d(writer: Writer, x: Value, kernel: Sides, stride: Sides = (), padding: Sides = (0, 0)) -> Value:
    return writer.add("MaxPool", x, kernel_shape=kernel, strides=stride or kernel, pads=[*padding, *padding])


def _avg_pool2d(writer: Writer, x: Value, kernel: Sides, stride: Sides = ()) -> Value:
    return writer.add("AveragePool", x, kernel_shape=kernel, strides=stride or kernel)


def _adaptive_avg_pool2d(writer: Writer, x: Value, size: Sides) -> Value:
    _expect(list(size) == [1, 1], f"adaptive pooling to {size}")
    return writer.add("GlobalAveragePool", x)


def _upsample_nearest2d(writer: Writer, x: Value, size: Sides | None, factors: Sequence[float]) -> Value:
    _expect(size is None, "enlarging to a size by repeating pixels")
    rule = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return writer.add("Resize", x, None, np.array([1, 1, *factors], np.float32), **rule)


def _upsample_bilinear2d(writer: Writer, x: Value, size: Sides, align_corners: bool, _factors: None) -> Value:
    _expect(size and not align_corners, "bilinear resizing by a factor, or with aligned corners")
    batch = writer.add("Slice", writer.add("Shape", x), [0], [2])
    sizes = writer.add("Concat", batch, list(size), axis=0)
    return writer.add("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode="half_pixel")


def _grid_sampler(writer: Writer, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    _expect(mode == padding == 0, "grid sampling that is not bilinear with zeros beyond the map")
    return writer.add("GridSample", x, grid, align_corners=int(align_corners))


def _pad(writer: Writer, x: Value, sides: Sides, mode: str = "constant", value: float | None = None) -> Value:
    _expect(mode == "constant" and len(sides) == len(x.shape) == 4, f"the padding {mode} {sides}")
    left, right, top, bottom = sides
    return writer.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right], value or None)


def _reshape(writer: Writer, x: Value, shape: Sides) -> Value:
    _expect(shape[0] == -1, f"a reshape to {shape}, which fixes the size of the batch")
    return writer.add("Reshape", x, shape)


def _transpose(writer: Writer, x: Value, first: int, second: int) -> Value:
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return writer.add("Transpose", x, perm=order)


def _cat(writer: Writer, parts: Sequence[Any], dim: int = 0) -> Value:
    return parts[0] if len(parts) == 1 else writer.add("Concat", *parts, axis=dim)


def _split(writer: Writer, x: Value, sizes: Sides, dim: int = 0) -> list[Value]:
    return writer.several(len(sizes), "Split", x, sizes, axis=dim)


def _index(writer: Writer, table: Any, indices: Sequence[Value]) -> Value:
    _expect(len(indices) == 1, "indexing along several axes")
    return writer.add("Gather", table, indices[0], axis=0)


OPERATORS: dict[str, Callable[..., Any]] = {
    # These do nothing at inference.
    "_assert_tensor_metadata": lambda *_, **__: None,
    "detach": _unchanged,
    "dropout": _unchanged,
    "to": _to,
    # Element by element.
    "add": _plainly("Add"),
    "sub": _plainly("Sub"),
    "rsub": lambda writer, x, first: writer.add("Sub", first, x),
    "mul": _mul,
    "div": _plainly("Div"),
    "cos": _plainly("Cos"),
    "sin": _plainly("Sin"),
    "log": _plainly("Log"),
    "clamp": _plainly("Clip"),
    "relu": _plainly("Relu"),
    "sigmoid": _plainly("Sigmoid"),
    "tanh": _plainly("Tanh"),
    "hardsigmoid": _plainly("HardSigmoid", alpha=1 / 6),
    "hardswish": _plainly("HardSwish"),
    "hardtanh": _plainly("Clip"),
    "leaky_relu": lambda writer, x, slope=0.01: writer.add("LeakyRelu", x, alpha=slope),
    "mish": lambda writer, x: writer.add("Mul", x, writer.add("Tanh", writer.add("Softplus", x))),
    "silu": _silu,
    "gelu": _gelu,
    # Layers.
    "conv2d": _conv2d,
    "conv_transpose2d": _conv_transpose2d,
    "linear": _linear,
    "matmul": _plainly("MatMul"),
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "scaled_dot_product_attention": _attention,
    # Pooling and sampling.
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _adaptive_avg_pool2d,
    "upsample_nearest2d": _upsample_nearest2d,
    "upsample_bilinear2d": _upsample_bilinear2d,
    "grid_sampler": _grid_sampler,
    # Along an axis.
    "softmax": lambda writer, x, dim: writer.add("Softmax", x, axis=dim),
    "sum": lambda writer, x, dims: writer.add("ReduceSum", x, dims, keepdims=0),
    "mean": lambda writer, x, dims: writer.add("ReduceMean", x, axes=dims, keepdims=0),
    "amax": lambda writer, x, dims: writer.add("ReduceMax", x, axes=dims, keepdims=0),
    "topk": lambda writer, x, count, dim=-1: writer.several(2, "TopK", x, [count], axis=dim),
    # Moving values.
    "reshape": _reshape,
    "transpose": _transpose,
    "permute": lambda writer, x, order: writer.add("Transpose", x, perm=order),
    "unsqueeze": lambda writer, x, dim: writer.add("Unsqueeze", x, [dim]),
    "expand": lambda writer, x, shape: writer.add("Expand", x, [max(side, 1) for side in shape]),
    "cat": _cat,
    "split_with_sizes": _split,
    "slice": lambda writer, x, dim, start, end: writer.add("Slice", x, [start], [end], [dim]),
    "pad": _pad,
    "gather": lambda writer, x, dim, indices: writer.add("GatherElements", x, indices, axis=dim),
    "index": _index,
}
