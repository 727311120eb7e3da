"""YOLOv7 (arXiv 2207.02696) with the anchor-free head."""

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv, Pyramid, RepConv, chained
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import Layer


class Aggregation(nn.Module):
    """Two 1x1 convolutions of the input, and every `step`-th of a chain from the second, concatenated."""

    def __init__(self, width_in: int, width: int, hidden: int, chain: list[int], step: int, prefix: str) -> None:
        super().__init__()
        self.step = step
        self.names = [f"{prefix}{number + 1}" for number in range(len(chain) + 3)]
        convs = [Conv(width_in, hidden), Conv(width_in, hidden)]
        convs += [Conv(before, after, 3) for before, after in zip([hidden, *chain], chain)]
        for name, conv in zip(self.names, [*convs, Conv(2 * hidden + sum(chain[step - 1 :: step]), width)]):
            self.add_module(name, conv)

    def forward(self, x: Tensor) -> Tensor:
        first, second, *chain, last = map(self.get_submodule, self.names)
        return last(torch.cat([first(x), *chained([second(x)], chain)[:: self.step]], 1))


class ELAN(Aggregation):
    def __init__(self, width_in: int, width: int, narrow: bool = False) -> None:
        hidden = width_in // (4 if narrow else 2)
        super().__init__(width_in, width, hidden, [hidden] * 4, 2, "conv")


class NeckELAN(Aggregation):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(width_in, width, width, [width // 2] * 4, 1, "conv")


class PoolAndConv(nn.Module):
    """Halves a map's size both ways, and keeps or doubles its width."""

    def __init__(self, width: int, widen: bool = False) -> None:
        super().__init__()
        half = width if widen else width // 2
        self.m = nn.MaxPool2d(2, 2)
        self.conv1 = Conv(width, half)
        self.conv2 = Conv(width, half)
        self.conv3 = Conv(half, half, 3, 2)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.conv1(self.m(x)), self.conv3(self.conv2(x))], 1)


class SPPCSPC(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.cv1 = Conv(width_in, width)
        self.cv2 = Conv(width_in, width)
        self.cv3 = Conv(width, width, 3)
        self.cv4 = Conv(width, width)
        self.m = Pyramid()
        self.cv5 = Conv(4 * width, width)
        self.cv6 = Conv(width, width, 3)
        self.cv7 = Conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.m(self.cv4(self.cv3(self.cv1(x))))
        return self.cv7(torch.cat([self.cv6(self.cv5(pooled)), self.cv2(x)], 1))


def top_down(family: Family, block: type[nn.Module], width: int) -> TopDown:
    narrow, lateral = ([family.conv(width), family.conv(width // 2)] for _ in range(2))
    blocks = family.layer(block, width), family.layer(block, width // 2)
    return TopDown(*blocks, narrow=narrow, lateral=lateral, lateral_first=True)


class YOLOv7(Family):
    def stage(self, width: int, narrow: bool = False) -> nn.Module:
        return nn.Sequential(Layer(PoolAndConv), self.layer(ELAN, width, narrow=narrow))

    def stages(self) -> list[nn.Module]:
        stem = self.conv(32, 3), self.down(64), self.conv(64, 3), self.down(128), self.layer(ELAN, 256)
        return [nn.Sequential(*stem, self.stage(512)), self.stage(1024), self.stage(1024, narrow=True)]

    def context(self) -> nn.Module:
        return self.layer(SPPCSPC, 512)

    def top_down(self) -> nn.Module:
        return top_down(self, NeckELAN, 256)

    def bottom_up(self) -> nn.Module:
        down3 = Layer(PoolAndConv, widen=True)
        down4 = Layer(PoolAndConv, widen=True)
        finish = [self.layer(RepConv, width) for width in (256, 512, 1024)]
        return BottomUp(down3, self.layer(NeckELAN, 256), down4, self.layer(NeckELAN, 512), finish)

    def reduce(self) -> nn.Module:
        return self.conv(512, 3)
