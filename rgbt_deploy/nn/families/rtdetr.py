"""RT-DETR with ResNet-50 (arXiv 2304.08069), as "YOLOv11-RGBT" has it."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.attention import SelfAttention, angles, to_map, to_tokens
from rgbt_deploy.nn.blocks import Conv, RepConv
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.query_head import QueryHead
from rgbt_deploy.nn.wiring import Layer


class Stem(nn.Sequential):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(Conv(width_in, width, 7, 2), nn.MaxPool2d(3, 2, 1))


class ResNetBlock(nn.Module):
    def __init__(self, width_in: int, width: int, stride: int = 1, first: bool = False) -> None:
        super().__init__()
        self.cv1 = Conv(width_in, width)
        self.cv2 = Conv(width, width, 3, stride)
        self.cv3 = Conv(width, 4 * width, linear=True)
        self.shortcut = nn.Sequential(Conv(width_in, 4 * width, 1, stride, linear=True)) if first else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.shortcut(x) + self.cv3(self.cv2(self.cv1(x)))).relu()


class ResNetStage(nn.Module):
    def __init__(self, width_in: int, width: int, repeats: int, stride: int = 2) -> None:
        super().__init__()
        first = ResNetBlock(width_in, width, stride, first=True)
        self.layer = nn.Sequential(first, *(ResNetBlock(4 * width, width) for _ in range(repeats - 1)))

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)


class AIFI(nn.Module):
    """One transformer layer over the coarsest map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ma = SelfAttention(width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, 4 * width)
        self.act = nn.GELU()
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        channels, height, width = x.shape[1:]
        # Counted by the height, as trained weights expect. On a square input these are the rows and columns.
        outer = torch.arange(width, device=x.device)
        inner = torch.arange(height, device=x.device)
        u, v = (angles(at, channels // 4) for at in (outer[:, None].repeat(1, height).flatten(), inner.repeat(width)))
        x = to_tokens(x)
        x = self.norm1(x + self.ma(x, torch.cat([u.sin(), u.cos(), v.sin(), v.cos()], 1)))
        return to_map(self.norm2(x + self.fc2(self.act(self.fc1(x)))), height, width)


class RepC3(nn.Module):
    def __init__(self, width_in: int, width: int, repeats: int = 3) -> None:
        super().__init__()
        self.cv1 = Conv(width_in, width)
        self.cv2 = Conv(width_in, width)
        self.m = nn.Sequential(*(RepConv(width, width) for _ in range(repeats)))

    def forward(self, x: Tensor) -> Tensor:
        return self.m(self.cv1(x)) + self.cv2(x)


class RTDETR(Family):
    scales: ClassVar = {"r50": Scale()}
    resize = "stretch"

    def stage(self, width: int, repeats: int, stride: int = 2) -> Layer:
        return self.layer(ResNetStage, width, repeats=repeats, stride=stride)

    def project(self) -> Layer:
        return self.layer(Conv, 256, linear=True)

    def stages(self) -> list[nn.Module]:
        stage = self.stage
        return [nn.Sequential(self.layer(Stem, 64), stage(64, 3, 1), stage(128, 4)), stage(256, 6), stage(512, 3)]

    def context(self) -> nn.Module:
        return nn.Sequential(self.project(), Layer(AIFI))

    def top_down(self) -> nn.Module:
        narrow = [self.conv(256), self.conv(256)]
        lateral = [self.project(), self.project()]
        return TopDown(self.layer(RepC3, 256), self.layer(RepC3, 256), narrow=narrow, lateral=lateral, keep_narrow=True)

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.layer(RepC3, 256), self.down(256), self.layer(RepC3, 256))

    def head(self, classes: int, streams: int = 1) -> Layer:
        return self.layer(QueryHead, 256, classes=classes, strides=self.strides * streams)
