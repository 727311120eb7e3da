"""YOLOv8, as used in "YOLOv11-RGBT" (arXiv 2506.14696)."""

from typing import ClassVar

from torch import nn

from rgbt_deploy.nn.blocks import SPPF, Halves, bottlenecks
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.necks import BottomUp, Finer, TopDown
from rgbt_deploy.nn.wiring import Layer


class C2f(Halves):
    def __init__(self, width_in: int, width: int, repeats: int, residual: bool) -> None:
        super().__init__(width_in, width, width // 2, repeats, bottlenecks(residual))


class YOLOv8(Family):
    scales: ClassVar = {
        "n": Scale(0.33, 0.25, 1024),
        "s": Scale(0.33, 0.5, 1024),
        "m": Scale(0.67, 0.75, 768),
        "l": Scale(1, 1, 512),
        "x": Scale(1, 1.25, 512),
    }
    p2_layers = 3

    def block(self, width: int, repeats: int = 3, residual: bool = False) -> Layer:
        return self.layer(C2f, width, repeats=self.depth(repeats), residual=residual)

    def stages(self) -> list[nn.Module]:
        down = self.down
        block = self.block
        return [
            nn.Sequential(down(64), down(128), block(128, 3, True), down(256), block(256, 6, True)),
            nn.Sequential(down(512), block(512, 6, True)),
            nn.Sequential(down(1024), block(1024, 3, True)),
        ]

    def context(self) -> nn.Module:
        return self.layer(SPPF, 1024)

    def top_down(self) -> nn.Module:
        return TopDown(self.block(512), self.block(256))

    def finer(self) -> nn.Module:
        return Finer(self.block(128), self.down(128), self.block(256))

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.block(512), self.down(512), self.block(1024))
