"""YOLOv9 (arXiv 2402.13616), without its auxiliary branch."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbt_deploy.nn.blocks import CSP, SPPF, Conv, RepConv, TwoConvs, chained
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import Layer

# Of the first convolution; at P3, P4 and P5; and of the neck's two steps down.
_WIDTHS = {"t": (16, 64, 96, 128, 48, 64), "s": (32, 128, 192, 256, 96, 128), "m": (32, 240, 360, 480, 184, 240)}


def _unit(width: int) -> nn.Module:
    return TwoConvs(RepConv(width, width), Conv(width, width, 3), residual=True)


class GELAN(nn.Module):
    """Two halves and two steps from the second, all concatenated. With no repeats, a step is one convolution."""

    def __init__(self, width_in: int, width: int, repeats: int) -> None:
        super().__init__()
        half = self.hidden = width // 2
        self.cv1 = Conv(width_in, 2 * half)
        self.cv4 = Conv(4 * half, width)
        self.cv2, self.cv3 = (
            nn.Sequential(CSP(half, half, repeats, _unit), Conv(half, half, 3)) if repeats else Conv(half, half, 3)
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        halves = list(self.cv1(x).split([self.hidden, self.hidden], 1))
        return self.cv4(torch.cat(chained(halves, [self.cv2, self.cv3]), 1))


class AConv(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.cv1 = Conv(width_in, width, 3, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv1(functional.avg_pool2d(x, 2, 1))


class SPPELAN(SPPF):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(width_in, width, width // 2)


class YOLOv9(Family):
    scales: ClassVar = {"t": Scale(), "s": Scale(), "m": Scale(depth=1 / 3)}

    def __init__(self, scale: str, fusion: str = "rgb", p2: bool = False) -> None:
        super().__init__(scale, fusion, p2)
        self.stem, self.p3, self.p4, self.p5, self.down3, self.down4 = _WIDTHS[scale]

    def block(self, width: int) -> Layer:
        return self.layer(GELAN, width, repeats=self.depth(3))

    def stage(self, width: int) -> nn.Module:
        return nn.Sequential(self.layer(AConv, width), self.block(width))

    def stages(self) -> list[nn.Module]:
        p2 = self.block(128) if self.scale == "m" else self.layer(GELAN, 2 * self.stem, repeats=0)
        first = nn.Sequential(self.down(self.stem), self.down(2 * self.stem), p2, self.stage(self.p3))
        return [first, self.stage(self.p4), self.stage(self.p5)]

    def context(self) -> nn.Module:
        return self.layer(SPPELAN, self.p5)

    def top_down(self) -> nn.Module:
        return TopDown(self.block(self.p4), self.block(self.p3))

    def bottom_up(self) -> nn.Module:
        down3 = self.layer(AConv, self.down3)
        down4 = self.layer(AConv, self.down4)
        return BottomUp(down3, self.block(self.p4), down4, self.block(self.p5))
