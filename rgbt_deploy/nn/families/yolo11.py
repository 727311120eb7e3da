"""YOLO11, as used in "YOLOv11-RGBT" (arXiv 2506.14696)."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.attention import AttentionBlock
from rgbt_deploy.nn.blocks import SPPF, C3k2, Conv
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.necks import BottomUp, Finer, TopDown
from rgbt_deploy.nn.wiring import Layer


class C2PSA(nn.Module):
    """Attention on half of the channels."""

    def __init__(self, width: int, repeats: int) -> None:
        super().__init__()
        hidden = self.hidden = width // 2
        self.cv1 = Conv(width, 2 * hidden)
        self.cv2 = Conv(2 * hidden, width)
        self.m: nn.Module = nn.Sequential(*(AttentionBlock(hidden) for _ in range(repeats)))

    def forward(self, x: Tensor) -> Tensor:
        kept, attended = self.cv1(x).split([self.hidden, self.hidden], 1)
        return self.cv2(torch.cat([kept, self.m(attended)], 1))


class YOLO11(Family):
    scales: ClassVar = {
        "n": Scale(0.5, 0.25, 1024),
        "s": Scale(0.5, 0.5, 1024),
        "m": Scale(0.5, 1, 512),
        "l": Scale(1, 1, 512),
        "x": Scale(1, 1.5, 512),
    }
    separable = True
    p2_layers = 3

    def block(self, width: int, deep: bool = False, expansion: float = 0.5) -> Layer:
        return self.layer(C3k2, width, repeats=self.depth(2), deep=deep or self.scale in "mlx", expansion=expansion)

    def stages(self) -> list[nn.Module]:
        down = self.down
        block = self.block
        return [
            nn.Sequential(down(64), down(128), block(256, expansion=0.25), down(256), block(512, expansion=0.25)),
            nn.Sequential(down(512), block(512, deep=True)),
            nn.Sequential(down(1024), block(1024, deep=True)),
        ]

    def pooling(self) -> Layer:
        return self.layer(SPPF, 1024)

    def context(self) -> nn.Module:
        return nn.Sequential(self.pooling(), Layer(C2PSA, repeats=self.depth(2)))

    def classifier_context(self) -> nn.Module:
        # The attention keeps its place, so that it finds a detector's weights by name.
        return nn.Sequential(nn.Identity(), Layer(C2PSA, repeats=self.depth(2)))

    def top_down(self) -> nn.Module:
        return TopDown(self.block(512), self.block(256))

    def finer(self) -> nn.Module:
        return Finer(self.block(128), self.down(128), self.block(256))

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.block(512), self.down(512), self.block(1024, deep=True))

    def reduce(self) -> nn.Module:
        return self.conv(512)
