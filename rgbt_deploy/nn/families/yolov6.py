"""YOLOv6 (arXiv 2209.02976) as "YOLOv11-RGBT" has it: stacks of plain convolutions, with ReLU."""

from torch import nn

from rgbt_deploy.nn.blocks import SPPF, Conv
from rgbt_deploy.nn.families.yolov8 import YOLOv8
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import Layer


class Convs(nn.Sequential):
    def __init__(self, width_in: int, width: int, repeats: int) -> None:
        super().__init__(*(Conv(width if index else width_in, width, 3) for index in range(repeats)))


class Enlarge(nn.ConvTranspose2d):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(width_in, width, 2, 2)


class YOLOv6(Family):
    scales = YOLOv8.scales
    activation = nn.ReLU

    def stack(self, first: Layer, width: int, repeats: int) -> nn.Sequential:
        return nn.Sequential(first, self.layer(Convs, width, repeats=self.depth(repeats)))

    def stage(self, width: int, repeats: int) -> nn.Module:
        return self.stack(self.down(width), width, repeats)

    def block(self, width: int) -> nn.Module:
        return self.stack(self.conv(width, 3), width, 9)

    def stages(self) -> list[nn.Module]:
        stage = self.stage
        return [nn.Sequential(self.down(64), stage(128, 6), stage(256, 12)), stage(512, 18), stage(1024, 6)]

    def context(self) -> nn.Module:
        return self.layer(SPPF, 1024)

    def top_down(self) -> nn.Module:
        narrow = [self.conv(256), self.conv(128)]
        enlarge = [self.layer(Enlarge, 256), self.layer(Enlarge, 128)]
        return TopDown(self.block(256), self.block(128), narrow=narrow, enlarge=enlarge, keep_narrow=True)

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(128), self.block(256), self.down(256), self.block(512))
