"""What a detector family gives to the fusion modes."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import nn

from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.wiring import Layer


class Scale(NamedTuple):
    depth: float = 1
    width: float = 1
    cap: float = math.inf


class Family(ABC):
    """Each method returns fresh sketches (see wiring.py), since a fusion mode may want one per stream.

    Scales may differ only in their layers' options, not in their wiring.
    """

    scales: ClassVar[dict[str, Scale]] = {"": Scale()}
    strides: tuple[int, ...] = (8, 16, 32)  # of the head's levels; the neck reads as many last stages
    activation: ClassVar[type[nn.Module]] = nn.SiLU  # wherever a block has SiLU
    separable: ClassVar[bool] = False  # whether the head's class branch is depthwise
    resize: ClassVar[str] = "antialias"
    p2_layers: ClassVar[int] = 0  # of the first stage, up to its last map at stride 4; 0 if it can have no such level

    def __init__(self, scale: str, fusion: str = "rgb", p2: bool = False) -> None:
        self.p2 = p2
        if p2:
            self.strides = (4, *self.strides)
        self.scale = scale
        self.fusion = fusion
        self.has_neck = True  # a classifier has none

    def width(self, nominal: int) -> int:
        scale = self.scales[self.scale]
        return math.ceil(min(nominal, scale.cap) * scale.width / 8) * 8

    def depth(self, nominal: int) -> int:
        return max(round(nominal * self.scales[self.scale].depth), 1) if nominal > 1 else nominal

    def layer(self, block: type[nn.Module], width: int, **options: object) -> Layer:
        """A block of a nominal width."""
        return Layer(block, width=self.width(width), **options)

    def conv(self, width: int, kernel: int = 1, stride: int = 1) -> Layer:
        return self.layer(Conv, width, kernel=kernel, stride=stride)

    def down(self, width: int) -> Layer:
        return self.conv(width, 3, 2)

    @abstractmethod
    def stages(self) -> list[nn.Module]:
        """The backbone, as stages that end at strides 8, 16 and 32."""

    def context(self) -> nn.Module:
        """What follows the last stage, such as pooling and attention."""
        return nn.Identity()

    def classifier_context(self) -> nn.Module:
        """What follows it in a network with no neck."""
        return nn.Identity()

    @abstractmethod
    def top_down(self) -> nn.Module:
        """Takes the tapped maps, finest first, and returns a list of maps."""

    def finer(self) -> nn.Module:
        """With `p2`: takes the backbone's map at stride 4 and the top-down one at 8, and returns those two levels."""
        raise NotImplementedError

    def bottom_up(self) -> nn.Module | None:
        """Takes the top-down maps and returns the head's inputs."""
        return None

    def reduce(self) -> nn.Module:
        """What follows mid-P3's concatenation."""
        return nn.Identity()

    def head(self, classes: int, streams: int = 1) -> Layer:
        return Layer(Detect, classes=classes, strides=self.strides * streams, separable=self.separable)
