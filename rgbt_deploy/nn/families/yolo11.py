"""YOLO11, as used in "YOLOv11-RGBT" (arXiv 2506.14696)."""

from typing import ClassVar

from torch import Tensor, nn

from rgbt_deploy.nn.blocks import C2PSA, SPPF, C3k2, Conv
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.wiring import Layer, concat, up


class TopDown(nn.Module):
    def __init__(self, p4: nn.Module, p3: nn.Module) -> None:
        super().__init__()
        self.p4, self.p3 = p4, p3

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> list[Tensor]:
        p4 = self.p4(concat(up(p5), p4))
        return [self.p3(concat(up(p4), p3)), p4, p5]


class BottomUp(nn.Module):
    def __init__(self, down3: nn.Module, p4: nn.Module, down4: nn.Module, p5: nn.Module) -> None:
        super().__init__()
        self.down3, self.p4, self.down4, self.p5 = down3, p4, down4, p5

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> list[Tensor]:
        p4 = self.p4(concat(self.down3(p3), p4))
        return [p3, p4, self.p5(concat(self.down4(p4), p5))]


class YOLO11(Family):
    scales: ClassVar = {
        "n": Scale(0.5, 0.25, 1024),
        "s": Scale(0.5, 0.5, 1024),
        "m": Scale(0.5, 1, 512),
        "l": Scale(1, 1, 512),
        "x": Scale(1, 1.5, 512),
    }

    def down(self, width: int) -> Layer:
        return Layer(Conv, width=self.width(width), kernel=3, stride=2)

    def block(self, width: int, deep: bool = False, expansion: float = 0.5) -> Layer:
        deep = deep or self.scale in "mlx"
        return Layer(C3k2, width=self.width(width), repeats=self.depth(2), deep=deep, expansion=expansion)

    def stages(self) -> list[nn.Module]:
        down, block = self.down, self.block
        return [
            nn.Sequential(down(64), down(128), block(256, expansion=0.25), down(256), block(512, expansion=0.25)),
            nn.Sequential(down(512), block(512, deep=True)),
            nn.Sequential(down(1024), block(1024, deep=True)),
        ]

    def context(self) -> nn.Module:
        return nn.Sequential(Layer(SPPF, width=self.width(1024)), Layer(C2PSA, repeats=self.depth(2)))

    def top_down(self) -> nn.Module:
        return TopDown(self.block(512), self.block(256))

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.block(512), self.down(512), self.block(1024, deep=True))

    def reduce(self) -> nn.Module:
        return Layer(Conv, width=self.width(512))
