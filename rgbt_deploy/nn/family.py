"""What a detector family gives to the fusion modes."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import nn

from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.wiring import Layer


class Scale(NamedTuple):
    depth: float
    width: float
    cap: float = math.inf


class Family(ABC):
    """Each method returns fresh sketches (see wiring.py), since a fusion mode may want one per stream."""

    scales: ClassVar[dict[str, Scale]]
    strides: ClassVar[tuple[int, ...]] = (8, 16, 32)  # of the head's levels; the neck reads as many last stages

    def __init__(self, scale: str) -> None:
        self.scale = scale

    def width(self, nominal: int) -> int:
        scale = self.scales[self.scale]
        return math.ceil(min(nominal, scale.cap) * scale.width / 8) * 8

    def depth(self, nominal: int) -> int:
        return max(round(nominal * self.scales[self.scale].depth), 1) if nominal > 1 else nominal

    @abstractmethod
    def stages(self) -> list[nn.Module]:
        """The backbone, as stages that end at strides 8, 16 and 32."""

    @abstractmethod
    def context(self) -> nn.Module:
        """What follows the last stage, such as pooling and attention."""

    @abstractmethod
    def top_down(self) -> nn.Module:
        """Takes the tapped maps, finest first, and returns a list of maps."""

    @abstractmethod
    def bottom_up(self) -> nn.Module:
        """Takes the top-down maps and returns the head's inputs."""

    def reduce(self) -> nn.Module:
        """What follows mid-P3's concatenation."""
        return nn.Identity()

    def head(self, classes: int, streams: int = 1) -> Layer:
        return Layer(Detect, classes=classes, strides=self.strides * streams)
