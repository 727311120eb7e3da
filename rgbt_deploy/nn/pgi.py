"""Programmable gradient information (arXiv 2402.13616): a third backbone and a second head, for training only."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from rgbt_deploy.nn.blocks import C3k2
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.heads import TwinDetect
from rgbt_deploy.nn.wiring import Layer

_WIDTHS = 256, 512, 1024


class Pieces(nn.Module):
    """A map of the main network, projected to one piece for each level up to its own, finest first."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width_in, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class AddPieces(nn.Module):
    """The last input, plus its level's piece of each other input."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.piece = slice(min(widths[:-1]) - widths[-1], min(widths[:-1]))  # the narrowest source ends with it

    def forward(self, *maps: Tensor) -> Tensor:
        return sum((functional.interpolate(x[:, self.piece], maps[-1].shape[2:]) for x in maps[:-1]), maps[-1])


class PGIDetect(TwinDetect):
    """In training, the auxiliary backbone's maps follow the neck's."""


class PGI(nn.Module):
    """`pieces` has, for each source, the number of levels that it feeds."""

    def __init__(self, family: Family, pieces: Sequence[int]) -> None:
        super().__init__()

        def block(width: int) -> Layer:
            return family.layer(C3k2, width, repeats=family.depth(2), deep=width == 1024 or family.scale in [*"mlx"])

        self.pieces = tuple(pieces)
        self.project = nn.ModuleList(Layer(Pieces, width=sum(map(family.width, _WIDTHS[:count]))) for count in pieces)
        self.stem = nn.Sequential(family.down(64), family.down(128), block(128))
        self.down = nn.ModuleList(map(family.down, _WIDTHS))
        self.blocks = nn.ModuleList(map(block, _WIDTHS))
        self.add = nn.ModuleList(Layer(AddPieces) for _ in range(3))

    def forward(self, frames: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
        projected = [project(x) for project, x in zip(self.project, sources)]
        maps = [self.stem(frames)]
        for level, (down, add, block) in enumerate(zip(self.down, self.add, self.blocks)):
            feeding = [x for x, count in zip(projected, self.pieces) if count > level]
            maps.append(block(add(*feeding, down(maps[-1]))))
        return maps[1:]
