"""YOLOv4 (arXiv 2004.10934) as "YOLOv11-RGBT" has it: SiLU, and the anchor-free head."""

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv, Pyramid, batch_norm, bottlenecks
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import Layer


class BottleneckCSP(nn.Module):
    """Two half-width paths that end in plain convolutions and share one BatchNorm."""

    def __init__(self, width_in: int, width: int, repeats: int = 1, residual: bool = True) -> None:
        super().__init__()
        half = width // 2
        self.cv1 = Conv(width_in, half)
        self.cv4 = Conv(2 * half, width)
        self.cv2 = nn.Conv2d(width_in, half, 1, bias=False)
        self.cv3 = nn.Conv2d(half, half, 1, bias=False)
        self.m = nn.Sequential(*(bottlenecks(residual)(half) for _ in range(repeats)))
        self.bn: nn.BatchNorm2d | None = batch_norm(2 * half)
        self.act = nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        paths = [self.cv3(self.m(self.cv1(x))), self.cv2(x)]
        if self.bn is None:  # each activation can now fuse with its convolution
            return self.cv4(torch.cat([self.act(path) for path in paths], 1))
        return self.cv4(self.act(self.bn(torch.cat(paths, 1))))

    def fold(self) -> None:
        if self.bn is not None:
            norm = self.bn
            self.bn = None
            tensors = (norm.get_buffer("running_mean"), norm.get_buffer("running_var"), norm.weight, norm.bias)
            for conv, mean, variance, gain, bias in zip((self.cv3, self.cv2), *(each.chunk(2) for each in tensors)):
                conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
                    conv.weight, None, mean, variance, norm.eps, gain, bias
                )


class SPP(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.cv1 = Conv(width_in, width_in // 2)
        self.m = Pyramid()
        self.cv2 = Conv(width_in // 2 * 4, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv2(self.m(self.cv1(x)))


class YOLOv4(Family):
    def block(self, width: int) -> Layer:
        return self.layer(BottleneckCSP, width, repeats=3, residual=False)

    def stage(self, width: int, repeats: int) -> nn.Module:
        return nn.Sequential(self.down(width), self.layer(BottleneckCSP, width, repeats=repeats), self.conv(width))

    def mix(self) -> nn.Module:
        return nn.Sequential(self.conv(512), self.conv(1024, 3), self.conv(512))

    def stages(self) -> list[nn.Module]:
        stage = self.stage
        first = nn.Sequential(self.conv(32, 3), stage(64, 1), stage(128, 2), stage(256, 8))
        return [first, stage(512, 8), nn.Sequential(stage(1024, 4), self.mix())]

    def context(self) -> nn.Module:
        return nn.Sequential(self.layer(SPP, 1024), self.mix(), self.conv(512))

    def top_down(self) -> nn.Module:
        return TopDown(self.block(512), self.block(256), narrow=[nn.Identity(), self.conv(256)], keep_narrow=True)

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.block(512), self.down(512), self.block(1024))
