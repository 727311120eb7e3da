"""The likeliest tilings of a chain, by the estimate."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.chains import Chain, Pair
from rgbt_deploy.export.native.estimate import Room, Work, best_jobs
from rgbt_deploy.export.native.gpus import rates_of
from rgbt_deploy.export.native.shapes import Block
from rgbt_deploy.export.native.tiling import SharedMemory, Stream, Tiling, pieces_and_steps, tile_counts
from rgbt_deploy.frames.geometry import round_up
from rgbt_deploy.runtime.cuda.device import GPU
from rgbt_deploy.spec.model import ModelSpec

_REGISTERS = 1 << 16  # of a multiprocessor
_RESERVED_BYTES = 1 << 10  # of shared memory, for each block
_BLOCKS_AT_ONCE = {4: (1, 2, 3, 4, 6), 8: (1, 2, 3), 12: (1, 2), 16: (1,), 20: (1,), 24: (1,)}  # by their warps
_SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20, 24, 28, 32, 40, 48, 64)
_SHARES = (2, 3, 4, 6, 8, 12, 16)
_MOST_UNROLLED = 100  # steps. Longer products are streamed, which makes them a loop
_FEWEST_TILES, _MOST_TILES = 6, 80  # that are looked at closely: more where the launch is longer
_ROUGH_ERROR = 0.7  # the least that an estimate is, as a share of the rough one
# Work that is done twice over can shorten a launch, but it takes power, and time from the branches that run beside it.
_WORK_WEIGHT = 0.15
_KEPT = 4


class Candidate(NamedTuple):
    cost: float  # its cycles, and a charge for its work
    cycles: float
    tiling: Tiling


def _even_sides(size: int) -> list[int]:
    """Sides of a tile that leave little over."""
    even = {math.ceil(size / math.ceil(size / side)) for side in _SIDES}
    return sorted(even | {side for side in (4, 8, 16, 32) if side < size})


def _unlike(candidates: list[Candidate]) -> list[Candidate]:
    """The best, then others for the tuner. They differ in what the estimate is least sure of."""
    best_of_kind: dict[tuple, Candidate] = {}
    for each in sorted(candidates, key=lambda each: each.cost):
        best_of_kind.setdefault((each.tiling.tile, each.tiling.shares, each.tiling.stream is None), each)
    return list(best_of_kind.values())[:_KEPT]


class Search:
    def __init__(self, chain: Chain, gpu: GPU, spec: ModelSpec, spare_registers: int = 0) -> None:
        self._chain = chain
        self._gpu = gpu
        self._spare_registers = spare_registers
        self._float_type = spec.dtype
        self._batch = spec.batch
        self._rates = rates_of(gpu)
        self._dram_cycles = self._dram_bytes() / self._rates.dram_bytes / gpu.multiprocessors

    def _dram_bytes(self) -> int:
        """The weights, and the maps too unless they are small enough to stay in the L2 cache."""
        chain = self._chain
        float_type = self._float_type
        reads = {x.stored for op in chain.ops for x in op.reads if x not in chain.made}
        maps = self._batch * sum(x.pixels * x.pixel_bytes(float_type) for x in (*reads, *chain.stored))
        weighted = [op for op in chain.ops if isinstance(op, ir.Weighted)]
        weights = sum(op.weights.size * op.inputs[0].dtype(float_type).itemsize for op in weighted)
        return weights if maps + weights < self._rates.l2_size // 2 else weights + maps

    def shares(self) -> list[int]:
        last = self._chain.ops[-1]
        if not isinstance(last, ir.Conv):
            return [1, *(shares for shares in _SHARES if last.channels % (16 * shares) == 0)]
        if last.decode and last.decode.is_box:
            return [1]
        return [1, *(shares for shares in _SHARES if last.channels >= 16 * shares)]

    def _load(self, block: Block) -> float:
        """Blocks for each multiprocessor."""
        return math.prod(tile_counts(self._chain, block.tile)) * block.shares * self._batch / self._gpu.multiprocessors

    def _rough_cycles(self, tile: Pair, shares: int) -> float:
        """From products and bytes alone, to pick the tiles that are worth a closer look."""
        block = Block(self._chain, tile, shares, self._float_type)
        ops = self._chain.ops
        room = self._gpu.shared_memory
        copied, computed = block.held_bytes()
        can_stream = block.pixels(0) * block.channels(ops[0]) <= _REGISTERS // 2
        if computed > 1.5 * room or (copied + computed > room and not can_stream):
            return math.inf
        product_cycles = 32 if block.float_bytes == 4 else max(self._rates.product, 10)
        computing = 0.0
        moved = copied + block.direct_bytes()
        serial = len(ops) * self._rates.latency
        for step, op in enumerate(ops):
            if isinstance(op, ir.Conv):
                depth_bytes = op.weights[0].size * block.itemsize(op)
                tiles_of_sums = math.ceil(block.pixels(step) / 16) * block.channels(op) / 8
                computing += tiles_of_sums * (depth_bytes / 32 + 4) * product_cycles / 4
                moved += block.channels(op) * depth_bytes
                serial += depth_bytes
            else:
                computing += block.pixels(step) * block.channels(op) * op.window.taps / 64
        lesser, greater = sorted((computing, moved / self._rates.l2_bytes))
        cycles = greater + 0.2 * lesser
        blocks = math.ceil(self._load(block))
        together = min(max(room // max(computed + min(copied, 1 << 15), 1), 1), 4)
        return math.hypot(blocks * cycles, math.ceil(blocks / together) * (serial + cycles / 3))

    def _can_hold(self, op: ir.Op) -> bool:
        if not isinstance(op, ir.Conv) or self._float_type == "float32":
            return True
        return pieces_and_steps(op, None, self._float_type)[1] <= _MOST_UNROLLED

    def _streams(self, block: Block) -> Iterator[Stream | None]:
        first = self._chain.ops[0]
        if self._can_hold(first):
            yield None
        if not isinstance(first, ir.Conv):
            return
        width = round_up(block.channels(first), min(first.channels, 16))
        widest = max(x.pixel_bytes(self._float_type) for x in first.inputs)
        piece_sizes = (64, 128, 256, 512) if first.window.taps == 1 else (32, 64, 128)
        for piece_bytes, slots in product(piece_sizes, (2, 3)):
            stream = Stream(piece_bytes // block.itemsize(first), width, slots)
            if piece_bytes <= widest and (slots == 2 or pieces_and_steps(first, stream, self._float_type)[0] > 2):
                yield stream

    def _rooms(self, shared_bytes: int, blocks: int) -> Iterator[Room]:
        fit = min((self._gpu.shared_memory + _RESERVED_BYTES) // (shared_bytes + _RESERVED_BYTES), blocks)
        for warps, counts in _BLOCKS_AT_ONCE.items():
            for together in counts:
                if together <= fit and warps * together <= self._rates.warps:
                    registers = min(_REGISTERS // (32 * warps * together) // 8 * 8, 255)
                    yield Room(warps, registers - self._spare_registers, together, self._rates)

    def tilings(self, tile: Pair, shares: int) -> Iterator[Candidate]:
        block = Block(self._chain, tile, shares, self._float_type)
        rates = self._rates
        load = self._load(block)
        direct = Work(l2_bytes=block.direct_bytes())
        blocks = math.ceil(load)  # of the multiprocessor that gets most
        for stream in self._streams(block):
            shapes = [block.shape(step, stream) for step in range(len(self._chain.ops))]
            for room in self._rooms(SharedMemory(self._chain, tile, stream, self._float_type).size, blocks):
                steps = list(filter(None, (best_jobs(shape, room) for shape in shapes)))
                if len(steps) < len(shapes):
                    continue
                work = direct.plus(block.copies(stream, room.warps, rates), *(each for _, each in steps))
                waits = math.ceil(blocks / room.together) * (work.alone + rates.latency / 2)
                cycles = rates.launch + math.hypot(max(blocks * work.busiest(rates), self._dram_cycles), waits)
                tiling = Tiling(tile, shares, room.warps, room.together, stream, tuple(jobs for jobs, _ in steps))
                yield Candidate(cycles + _WORK_WEIGHT * load * work.busiest(rates), cycles, tiling)

    def candidates(self, to_beat: float = math.inf) -> list[Candidate]:
        """Best first. Tiles that clearly cost more than `to_beat` are not looked at."""
        if not all(map(self._can_hold, self._chain.ops[1:])):
            return []
        heights, widths = map(_even_sides, self._chain.extent)
        choices = product(product(heights, widths), self.shares())
        found: list[Candidate] = []
        ranked = sorted((self._rough_cycles(*each), each) for each in choices)
        worthwhile = min(_FEWEST_TILES + 3 * ranked[0][0] / self._rates.launch, _MOST_TILES)
        for rank, (rough, choice) in enumerate(ranked):
            if _ROUGH_ERROR * rough >= to_beat or (rank >= worthwhile and found):
                break
            found += self.tilings(*choice)
        return _unlike(found)
