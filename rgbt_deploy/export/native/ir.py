"""The native compiler's view of a network: maps, and the operations that will each be one kernel launch."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass(eq=False)
class Map:
    """An NHWC map. One that is `within` another is a slice of that one's channels, so concatenation costs nothing."""

    height: int
    width: int
    channels: int
    within: "Map | None" = None
    offset: int = 0

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def buffer(self) -> "Map":
        return self.within.buffer if self.within else self

    @property
    def start(self) -> int:
        """Its first channel in its buffer."""
        return self.offset + self.within.start if self.within else 0

    def part(self, offset: int, channels: int) -> "Map":
        return Map(self.height, self.width, channels, self, offset)

    def overlaps(self, other: "Map") -> bool:
        return self.buffer is other.buffer and -self.channels < self.start - other.start < other.channels


class Window(NamedTuple):
    kernel: int
    stride: int
    pad: int

    def output(self, x: Map, channels: int) -> Map:
        height, width = ((side + 2 * self.pad - self.kernel) // self.stride + 1 for side in (x.height, x.width))
        return Map(height, width, channels)


@dataclass(eq=False)
class Op:
    inputs: list[Map]
    outputs: list[Map]


@dataclass(eq=False)
class Conv(Op):
    """Inputs: the map, then the residual if any. Its output channels are dealt in order to one or two outputs."""

    window: Window
    weights: np.ndarray  # (out, in or 1, kernel, kernel) float32
    bias: np.ndarray
    depthwise: bool
    activation: str = ""

    @property
    def bare(self) -> bool:
        """Whether it has one output and no residual, so that more can be folded into it."""
        return len(self.inputs) == len(self.outputs) == 1


@dataclass(eq=False)
class MaxPool(Op):
    window: Window
    zero_padded: bool = False  # whether it sees zeros beyond the map, and not nothing


@dataclass(eq=False)
class Repeat(Op):
    """An input with factor x factor times the output's channels gives each repeat its own: depth to space."""

    factor: int


@dataclass(eq=False)
class Mean(Op):
    """Each output pixel is the mean of an equal run of input pixels."""


@dataclass(eq=False)
class Gate(Op):
    """Inputs: a map, and a map of one pixel to multiply it by."""


@dataclass(eq=False)
class Attention(Op):
    heads: int
    key: int
    value: int
    scale: float
    runs: int  # of consecutive pixels, each attending only to itself


@dataclass(eq=False)
class Decode(Op):
    """Inputs: one level's box and class logits. It writes the predictions, which are not a Map."""

    stride: int
    first_anchor: int


@dataclass(eq=False)
class Fused(Op):
    """A convolution and its neighbours in one launch. The parts keep their own maps, though some are never stored."""

    main: Conv
    coarse: Map | None = None  # upsampled, it stands for the first channels of `main`'s input
    first: Conv | None = None  # depthwise
    tail: Conv | None = None  # 1x1
    decode: Decode | None = None


@dataclass
class Network:
    input: Map  # both frames: visible in channels 0 to 2, thermal from 3
    ops: list[Op] = field(default_factory=list)
