"""YOLOv5 with the anchor-free head, as used in "YOLOv11-RGBT" (arXiv 2506.14696)."""

from typing import ClassVar

from torch import nn

from rgbt_deploy.nn.blocks import CSP, SPPF, bottlenecks
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import Layer


class C3(CSP):
    def __init__(self, width_in: int, width: int, repeats: int, residual: bool) -> None:
        super().__init__(width_in, width, repeats, bottlenecks(residual, kernel=1))


class YOLOv5(Family):
    scales: ClassVar = {
        "n": Scale(0.33, 0.25),
        "s": Scale(0.33, 0.5),
        "m": Scale(0.67, 0.75),
        "l": Scale(1, 1),
        "x": Scale(1.33, 1.25),
    }

    def block(self, width: int, repeats: int = 3, residual: bool = False) -> Layer:
        return self.layer(C3, width, repeats=self.depth(repeats), residual=residual)

    def stages(self) -> list[nn.Module]:
        down = self.down
        block = self.block
        return [
            nn.Sequential(self.conv(64, 6, 2), down(128), block(128, 3, True), down(256), block(256, 6, True)),
            nn.Sequential(down(512), block(512, 9, True)),
            nn.Sequential(down(1024), block(1024, 3, True)),
        ]

    def context(self) -> nn.Module:
        return self.layer(SPPF, 1024)

    def top_down(self) -> nn.Module:
        wide = self.fusion in ("mid", "mid-p3")  # as the paper's two fused models are wired
        return TopDown(self.block(512), self.block(256), narrow=[self.conv(512), self.conv(256)], keep_narrow=not wide)

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.block(512), self.down(512), self.block(1024))
