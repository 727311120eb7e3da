"""PP-YOLOE s (arXiv 2203.16250), as "YOLOv11-RGBT" has it."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv, Pyramid, RepConv, TwoConvs
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import concat


class Stem(nn.Sequential):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(Conv(width_in, width // 2, 3, 2), Conv(width // 2, width // 2, 3), Conv(width // 2, width, 3))


class Unit(TwoConvs):
    def __init__(self, width: int, residual: bool) -> None:
        super().__init__(Conv(width, width, 3), RepConv(width, width, linear=True), residual)


class Gate(nn.Module):
    """Effective squeeze and excitation (arXiv 1911.06667)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc = nn.Conv2d(width, width, 1)
        self.act = nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.act(self.fc(nn.functional.adaptive_avg_pool2d(x, 1)))


class Stage(nn.Module):
    """Two paths, one through units. In the backbone it first halves the map, and its units are residual and gated."""

    def __init__(self, width_in: int, width: int, repeats: int = 1, backbone: bool = False) -> None:
        super().__init__()
        hidden = (width_in + width) // 2 if backbone else width
        self.conv_down = Conv(width_in, hidden, 3, 2) if backbone else None
        self.conv1, self.conv2 = (Conv(hidden if backbone else width_in, hidden // 2) for _ in range(2))
        self.blocks = nn.Sequential(*(Unit(hidden // 2, backbone) for _ in range(repeats)))
        self.attn = Gate(hidden) if backbone else None
        self.conv3 = Conv(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv_down(x) if self.conv_down else x
        x = torch.cat([self.conv1(x), self.blocks(self.conv2(x))], 1)
        return self.conv3(self.attn(x) if self.attn else x)


class ResSPP(nn.Sequential):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(Conv(width_in, width), Unit(width, residual=False), Pyramid(), Conv(4 * width, width))
        self.get_submodule("1.cv1").act = nn.ReLU(inplace=True)


class Beside(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return concat(*(layer(x) for layer in self))


class PPYOLOE(Family):
    scales: ClassVar = {"s": Scale()}

    def stage(self, width: int, repeats: int = 1) -> nn.Module:
        return self.layer(Stage, width, repeats=repeats, backbone=True)

    def stages(self) -> list[nn.Module]:
        stage = self.stage
        return [nn.Sequential(self.layer(Stem, 32), stage(64), stage(128, 2)), stage(256), stage(512)]

    def context(self) -> nn.Module:
        return Beside([self.layer(ResSPP, 192), self.conv(192)])

    def top_down(self) -> nn.Module:
        narrow = [nn.Sequential(self.conv(384), self.conv(192)), self.conv(96)]
        return TopDown(self.layer(Stage, 192), self.layer(Stage, 96), narrow=narrow)

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(96), self.layer(Stage, 192), self.down(192), self.layer(Stage, 384))
