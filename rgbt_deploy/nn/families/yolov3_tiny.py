"""YOLOv3-tiny (arXiv 1804.02767) with the anchor-free head."""

from torch import nn

from rgbt_deploy.nn.blocks import Pool
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.necks import TopDownOnly
from rgbt_deploy.nn.wiring import Layer


class PadEnd(nn.ZeroPad2d):
    def __init__(self, _width: int) -> None:
        super().__init__((0, 1, 0, 1))


class YOLOv3Tiny(Family):
    strides = (16, 32)

    def stage(self, width: int) -> nn.Module:
        return nn.Sequential(Layer(Pool), self.conv(width, 3))

    def stages(self) -> list[nn.Module]:
        return [
            nn.Sequential(self.conv(16, 3), self.stage(32), self.stage(64), self.stage(128)),
            self.stage(256),
            nn.Sequential(self.stage(512), Layer(PadEnd), Layer(Pool, stride=1)),
        ]

    def context(self) -> nn.Module:
        return nn.Sequential(self.conv(1024, 3), self.conv(256))

    def top_down(self) -> nn.Module:
        return TopDownOnly([self.conv(128)], [self.conv(256, 3)], finish=[self.conv(512, 3), nn.Identity()])
