"""Chains: consecutive operations that one launch computes, a tile at a time.

A block keeps its part of the maps between them in shared memory. Where a later window reaches past the tile, the block
computes that margin too, as its neighbours do. The margin is called a halo.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.ir import POINT, Map

Pair = tuple[int, int]  # y, x


class Extent(NamedTuple):
    """Along one axis: a block's own pixels, as a multiple of the tile's, and its halo."""

    zoom: int
    before: int = 0
    after: int = 0

    def count(self, tile: int) -> int:
        return self.before + self.zoom * tile + self.after

    def through(self, taps: ir.Taps) -> "Extent":
        """What a window needs of its input."""
        kernel, stride, pad = taps
        return Extent(self.zoom * stride, self.before * stride + pad, (self.after - 1) * stride + kernel - pad)

    def joined(self, other: "Extent") -> "Extent":
        return Extent(self.zoom, max(self.before, other.before), max(self.after, other.after))


class Area(NamedTuple):
    y: Extent
    x: Extent

    def shape(self, tile: Pair) -> Pair:
        return self.y.count(tile[0]), self.x.count(tile[1])

    def through(self, window: ir.Window) -> "Area":
        return Area(self.y.through(window.y), self.x.through(window.x))

    def joined(self, other: "Area") -> "Area":
        return Area(self.y.joined(other.y), self.x.joined(other.x))


class Held(NamedTuple):
    """A map that a block holds in shared memory."""

    area: Area
    first_step: int  # at which it is written, or starts to be copied in
    last_step: int
    readers: list[ir.Windowed]


def _windows(op: ir.Windowed) -> list[tuple[Map, ir.Window]]:
    windows = [(x, op.window) for x in op.inputs]
    if op.residual:
        windows.append((op.residual, POINT))
    return windows


def _zooms(ops: list[ir.Windowed], axis: int) -> list[int] | None:
    """Each result's pixels for one of the coarsest's. None unless every operation shares a map with an earlier one."""
    of_maps: dict[Map, Fraction] = {}
    zooms: list[Fraction] = []
    for op in ops:
        implied = {of_maps[x] / window[axis].stride for x, window in _windows(op) if x in of_maps}
        if zooms and len(implied) != 1:
            return None
        zoom = implied.pop() if zooms else Fraction(1)
        zooms.append(zoom)
        of_maps |= {x: zoom * window[axis].stride for x, window in _windows(op)}
        of_maps |= dict.fromkeys(op.outputs, zoom)
    unit = math.lcm(*(zoom.denominator for zoom in zooms))
    return [int(zoom * unit) for zoom in zooms]


def _extent(op: ir.Op, area: Area) -> Pair:
    """The size of a result, in the pixels of the chain's coarsest."""
    return math.ceil(op.size[0] / area.y.zoom), math.ceil(op.size[1] / area.x.zoom)


class Chain:
    def __init__(self, ops: list[ir.Windowed], zooms: list[Pair], read_later: set[Map]) -> None:
        self.ops = ops
        self.made = {y: step for step, op in enumerate(ops) for y in op.outputs}
        self.stored = [y for y in self.made if y in read_later]
        self.areas = self._areas(zooms)
        heights, widths = zip(*map(_extent, ops, self.areas))
        self.extent: Pair = max(heights), max(widths)  # what the tiles must cover
        self._held = {streamed: self._find_held(streamed) for streamed in (False, True)}

    @classmethod
    def of(cls, ops: list[ir.Op], read_later: set[Map]) -> "Chain | None":
        """None if these cannot share a launch."""
        windowed = [op for op in ops if isinstance(op, ir.Windowed)]
        made = {y for op in ops for y in op.outputs}
        if len(windowed) < len(ops) or any(x.repeats in made for op in ops for x in op.reads):
            return None
        down = _zooms(windowed, 0)
        across = _zooms(windowed, 1)
        if not (down and across):
            return None
        chain = cls(windowed, list(zip(down, across)), read_later)
        # A pool reads its map's edge in place of what lies beyond, so each block must reach into that map.
        pools = [(op, area) for op, area in zip(windowed, chain.areas) if isinstance(op, ir.MaxPool)]
        return chain if all(_extent(op, area) == chain.extent for op, area in pools) else None

    def _areas(self, zooms: list[Pair]) -> list[Area]:
        """What each operation computes: its own pixels, and the halo that its readers need."""
        areas = [Area(Extent(y), Extent(x)) for y, x in zooms]
        for step, op in reversed(list(enumerate(self.ops))):
            for x, window in _windows(op):
                if x in self.made:
                    areas[self.made[x]] = areas[self.made[x]].joined(areas[step].through(window))
        return areas

    def _find_held(self, streamed: bool) -> dict[Map, Held]:
        held: dict[Map, Held] = {}
        for step, op in enumerate(self.ops):
            for x, window in _windows(op):
                area = self.areas[step].through(window)
                multiplied = isinstance(op, ir.Conv) and x in op.inputs and not (streamed and step == 0)
                if x in held:
                    held[x] = Held(area.joined(held[x].area), held[x].first_step, step, [*held[x].readers, op])
                elif x in self.made or multiplied:  # a copy starts one step early, to be there in time
                    held[x] = Held(area, self.made.get(x, max(step - 1, 0)), step, [op])
        return held

    def held(self, streamed: bool) -> dict[Map, Held]:
        """If `streamed`, the first convolution's inputs pass through shared memory in pieces."""
        return self._held[streamed]
