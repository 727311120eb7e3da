"""YOLOv3 (arXiv 1804.02767) with the anchor-free head."""

from torch import nn

from rgbt_deploy.nn.blocks import Bottleneck
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.necks import TopDownOnly
from rgbt_deploy.nn.wiring import Layer


class Bottlenecks(nn.Sequential):
    def __init__(self, width_in: int, width: int, repeats: int, residual: bool) -> None:
        super().__init__(*(Bottleneck(width if index else width_in, width, residual) for index in range(repeats)))


class YOLOv3(Family):
    def block(self, width: int, repeats: int = 1, residual: bool = False) -> Layer:
        if repeats == 1:
            return self.layer(Bottleneck, width, residual=residual)
        return self.layer(Bottlenecks, width, repeats=repeats, residual=residual)

    def stage(self, width: int, repeats: int) -> nn.Module:
        return nn.Sequential(self.down(width), self.block(width, repeats, residual=True))

    def stages(self) -> list[nn.Module]:
        stage = self.stage
        first = nn.Sequential(self.conv(32, 3), stage(64, 1), stage(128, 2), stage(256, 8))
        return [first, stage(512, 8), stage(1024, 4)]

    def context(self) -> nn.Module:
        return nn.Sequential(self.block(1024), self.conv(512), self.conv(1024, 3), self.conv(512))

    def top_down(self) -> nn.Module:
        conv = self.conv
        block = self.block
        return TopDownOnly(
            narrow=[conv(256), conv(128)],
            blocks=[nn.Sequential(block(512), block(512), conv(256)), block(256)],
            finish=[conv(1024, 3), conv(512, 3), block(256, 2)],
        )
