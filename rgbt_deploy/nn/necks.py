"""The two halves of a path-aggregation neck. Each takes and returns maps finest first."""

from collections.abc import Sequence

from torch import Tensor, nn

from rgbt_deploy.nn.wiring import concat, up


def _each(layers: Sequence[nn.Module], levels: int) -> nn.ModuleList:
    return nn.ModuleList(layers or [nn.Identity()] * levels)


class TopDown(nn.Module):
    """From P5 to P4 to P3, a block reads the enlarged coarser map beside the finer one.

    Optionally, one for each of the two steps: `narrow` acts on the coarser map first, `enlarge` replaces plain
    upsampling, and `lateral` acts on the finer map. `keep_narrow` hands on the narrowed maps, not the wide ones.
    """

    def __init__(
        self,
        p4: nn.Module,
        p3: nn.Module,
        *,
        narrow: Sequence[nn.Module] = (),
        enlarge: Sequence[nn.Module] = (),
        lateral: Sequence[nn.Module] = (),
        keep_narrow: bool = False,
        lateral_first: bool = False,
    ) -> None:
        super().__init__()
        self.p4 = p4
        self.p3 = p3
        self.keep_narrow = keep_narrow
        self.lateral_first = lateral_first
        self.narrow = _each(narrow, 2)
        self.enlarge = nn.ModuleList(enlarge)
        self.lateral = _each(lateral, 2)

    def forward(self, p3: Tensor, p4: Tensor, x: Tensor) -> list[Tensor]:
        maps = []
        for step, (block, finer) in enumerate(((self.p4, p4), (self.p3, p3))):
            narrowed = self.narrow[step](x)
            maps.append(narrowed if self.keep_narrow else x)
            parts = (self.enlarge[step] if self.enlarge else up)(narrowed), self.lateral[step](finer)
            x = block(concat(*(parts[::-1] if self.lateral_first else parts)))
        return [x, *maps[::-1]]


class Finer(nn.Module):
    """Between the two halves: on from P3 to P2, and back. Returns those two maps."""

    def __init__(self, p2: nn.Module, down2: nn.Module, p3: nn.Module) -> None:
        super().__init__()
        self.p2 = p2
        self.down2 = down2
        self.p3 = p3

    def forward(self, p2: Tensor, p3: Tensor) -> list[Tensor]:
        p2 = self.p2(concat(up(p3), p2))
        return [p2, self.p3(concat(self.down2(p2), p3))]


class BottomUp(nn.Module):
    """From P3 to P4 to P5, a block reads the shrunk finer map beside the coarser one. `finish` ends each level."""

    def __init__(
        self, down3: nn.Module, p4: nn.Module, down4: nn.Module, p5: nn.Module, finish: Sequence[nn.Module] = ()
    ) -> None:
        super().__init__()
        self.down3 = down3
        self.p4 = p4
        self.down4 = down4
        self.p5 = p5
        self.finish = _each(finish, 3)

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> list[Tensor]:
        p4 = self.p4(concat(self.down3(p3), p4))
        maps = p3, p4, self.p5(concat(self.down4(p4), p5))
        return [finish(x) for finish, x in zip(self.finish, maps)]


class TopDownOnly(nn.Module):
    """The whole neck of the Darknet families. Each list runs from the coarsest level.

    `finish` ends each level; before that, the level is narrowed and enlarged for the next one's block.
    """

    def __init__(self, narrow: Sequence[nn.Module], blocks: Sequence[nn.Module], finish: Sequence[nn.Module]) -> None:
        super().__init__()
        self.narrow, self.blocks, self.finish = map(nn.ModuleList, (narrow, blocks, finish))

    def forward(self, *taps: Tensor) -> list[Tensor]:
        maps = [taps[-1]]
        for narrow, block, finer in zip(self.narrow, self.blocks, taps[-2::-1]):
            maps.append(block(concat(up(narrow(maps[-1])), finer)))
        return [finish(x) for finish, x in zip(self.finish, maps)][::-1]
