"""The native compiler's view of a network: maps, and operations on them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass(eq=False)
class Map:
    """An NHWC map. There is no concatenation: a convolution reads a list of maps.

    Kernels move channels 16 bytes at a time, so a map may have more than the network gave it. Those have zero weights.
    """

    height: int
    width: int
    real: np.ndarray  # for each channel, whether the network has it
    first: int = 0  # the channel of its operation's result at which it starts
    scale: float = 0.0  # an int8 map's step. The others have the network's float type
    repeats: "Map | None" = None  # it is never stored, but read from this map of half its height and width

    @property
    def channels(self) -> int:
        return len(self.real)

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def stored(self) -> "Map":
        return self.repeats or self

    def dtype(self, float_type: str) -> np.dtype:
        return np.dtype("int8" if self.scale else float_type)

    def pixel_bytes(self, float_type: str) -> int:
        return self.channels * self.dtype(float_type).itemsize


class Taps(NamedTuple):
    """One axis of a window."""

    kernel: int
    stride: int
    pad: int

    def outputs(self, inputs: int) -> int:
        return (inputs + 2 * self.pad - self.kernel) // self.stride + 1


class Window(NamedTuple):
    y: Taps
    x: Taps

    @classmethod
    def square(cls, kernel: int, stride: int, pad: int) -> "Window":
        return cls(Taps(kernel, stride, pad), Taps(kernel, stride, pad))

    @property
    def taps(self) -> int:
        return self.y.kernel * self.x.kernel

    def output_size(self, x: Map) -> tuple[int, int]:
        return self.y.outputs(x.height), self.x.outputs(x.width)


POINT = Window.square(1, 1, 0)


class Decode(NamedTuple):
    """A convolution's result is logits, which go to the predictions."""

    part: str  # the `write_` function of kernels/network/decode.cuh
    cell: int  # the level's stride
    first_anchor: int  # in floats from the start of the predictions. Another output lies after them
    table: tuple[int, int]  # the rows and columns of one pair's output
    rows: tuple[int, int]  # the first that it writes, and their end

    @property
    def is_box(self) -> bool:
        return self.part in ("box", "turned_box")


@dataclass(eq=False, kw_only=True)
class Op:
    """Its result has a size and channels. Each output is some of those channels, as floats or as int8."""

    inputs: list[Map]
    size: tuple[int, int]
    channels: int
    outputs: list[Map] = field(default_factory=list)
    residual: Map | None = None  # added last

    @property
    def reads(self) -> list[Map]:
        return [*self.inputs, self.residual] if self.residual else self.inputs


@dataclass(eq=False, kw_only=True)
class Windowed(Op):
    """Each pixel of the result needs only a window of the inputs, so several of these can share a launch."""

    window: Window
    activation: str = ""


@dataclass(eq=False, kw_only=True)
class Weighted(Windowed):
    weights: np.ndarray  # (channels, input channels, y, x), float32
    bias: np.ndarray

    @property
    def prescale(self) -> float:
        """The kernels' SiLU takes half of its input, so its weights are halved."""
        return 0.5 if self.activation == "silu" else 1.0


class Conv(Weighted):
    """It multiplies in int8 if its inputs are int8."""

    decode: Decode | None = None
    residual_first: bool = False  # whether the residual is added before the activation


class Depthwise(Weighted):
    """Its weights have one input channel."""


@dataclass(eq=False, kw_only=True)
class MaxPool(Windowed):
    zero_padded: bool = False  # whether it sees zeros beyond the map, and not nothing


class Mean(Op):
    """Each pixel of the result is the mean of an equal run of the input's."""


class Gate(Op):
    """Inputs: a map, and a map of one pixel to multiply it by."""


@dataclass(eq=False, kw_only=True)
class Attention(Op):
    """Inputs: queries, keys and values, each with one head's channels after another's."""

    heads: int
    scale: float
    runs: int  # of consecutive pixels, each attending only to itself


@dataclass
class Network:
    input: Map  # both frames: visible in channels 0 to 2, thermal from 3
    float_type: str
    ops: list[Op] = field(default_factory=list)
    frame_channels: int = 0  # as preprocessing packs them. `input` may see two of those pixels as one
