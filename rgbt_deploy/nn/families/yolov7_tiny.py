"""YOLOv7-tiny (arXiv 2207.02696) as "YOLOv11-RGBT" has it: SiLU, and the anchor-free head."""

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv, Pyramid
from rgbt_deploy.nn.families.yolov7 import Aggregation, PoolAndConv, top_down
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.necks import BottomUp
from rgbt_deploy.nn.wiring import Layer


class TinyELAN(Aggregation):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(width_in, width, width // 2, [width // 2] * 2, 1, "cv")


class TinySPP(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.cv1 = Conv(width_in, width)
        self.cv2 = Conv(width_in, width)
        self.m = Pyramid()
        self.cv3 = Conv(4 * width, width)
        self.cv4 = Conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv4(torch.cat([self.cv1(x), self.cv3(self.m(self.cv2(x)))], 1))


class YOLOv7Tiny(Family):
    def stage(self, width: int) -> nn.Module:
        return nn.Sequential(Layer(PoolAndConv), self.layer(TinyELAN, width))

    def stages(self) -> list[nn.Module]:
        first = nn.Sequential(self.down(32), self.down(64), self.layer(TinyELAN, 64), self.stage(128))
        return [first, self.stage(256), self.stage(512)]

    def context(self) -> nn.Module:
        return self.layer(TinySPP, 256)

    def top_down(self) -> nn.Module:
        return top_down(self, TinyELAN, 128)

    def bottom_up(self) -> nn.Module:
        finish = [self.conv(width, 3) for width in (128, 256, 512)]
        return BottomUp(self.down(128), self.layer(TinyELAN, 128), self.down(256), self.layer(TinyELAN, 256), finish)

    def reduce(self) -> nn.Module:
        return self.conv(128, 3)
