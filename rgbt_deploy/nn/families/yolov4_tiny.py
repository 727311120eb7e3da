"""YOLOv4-tiny (arXiv 2011.08036) as "YOLOv11-RGBT" has it: SiLU, and the anchor-free head."""

from torch import nn

from rgbt_deploy.nn.blocks import Bottleneck, Pool
from rgbt_deploy.nn.families.yolov4 import BottleneckCSP
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.necks import TopDownOnly
from rgbt_deploy.nn.wiring import Layer


class YOLOv4Tiny(Family):
    strides = (16, 32)

    def stages(self) -> list[nn.Module]:
        stem = self.down(32), self.down(64), self.layer(BottleneckCSP, 64)
        return [
            nn.Sequential(*stem, Layer(Pool), self.layer(BottleneckCSP, 128)),
            nn.Sequential(Layer(Pool), self.layer(BottleneckCSP, 256)),
            nn.Sequential(Layer(Pool), self.conv(512, 3)),
        ]

    def context(self) -> nn.Module:
        return self.layer(Bottleneck, 512, residual=False)

    def top_down(self) -> nn.Module:
        return TopDownOnly([self.conv(128)], [self.conv(256)], finish=[nn.Identity(), nn.Identity()])
