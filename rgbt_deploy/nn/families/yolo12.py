"""YOLO12 (arXiv 2502.12524): YOLO11's first stage, then area attention."""

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.attention import Attention, AttentionBlock
from rgbt_deploy.nn.blocks import Conv, c3k, chained
from rgbt_deploy.nn.families.yolo11 import YOLO11
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import Layer


class AreaBlock(AttentionBlock):
    def __init__(self, width: int, areas: int, ratio: float) -> None:
        super().__init__(width, Attention(width, head=32, key_share=1, kernel=7, area=areas), int(ratio * width))


class A2C2f(nn.Module):
    """A chain of units, all concatenated. With no `areas` they have no attention; with `gain` it is a residual."""

    def __init__(
        self, width_in: int, width: int, repeats: int, areas: int = 0, ratio: float = 2, gain: bool = False
    ) -> None:
        super().__init__()
        half = width // 2
        self.cv1 = Conv(width_in, half)
        self.cv2 = Conv((1 + repeats) * half, width)
        self.m = nn.ModuleList(
            nn.Sequential(AreaBlock(half, areas, ratio), AreaBlock(half, areas, ratio)) if areas else c3k(half)
            for _ in range(repeats)
        )
        self.gamma = nn.Parameter(torch.full((width,), 0.01)) if gain else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(torch.cat(chained([self.cv1(x)], self.m), 1))
        return y if self.gamma is None else x + y * self.gamma[:, None, None]


class YOLO12(YOLO11):
    def attention(self, width: int, areas: int) -> nn.Module:
        large = self.scale in "lx"
        block = self.layer(A2C2f, width, repeats=self.depth(4), areas=areas, ratio=1.2 if large else 2, gain=large)
        return nn.Sequential(self.down(width), block)

    def plain(self, width: int) -> Layer:
        return self.layer(A2C2f, width, repeats=self.depth(2))

    def stages(self) -> list[nn.Module]:
        return [super().stages()[0], self.attention(512, areas=4), self.attention(1024, areas=1)]

    def context(self) -> nn.Module:
        return nn.Identity()

    def classifier_context(self) -> nn.Module:
        return nn.Identity()

    def top_down(self) -> nn.Module:
        return TopDown(self.plain(512), self.plain(256))

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.plain(512), self.down(512), self.block(1024, deep=True))

    def reduce(self) -> nn.Module:
        return nn.Identity()
