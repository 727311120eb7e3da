"""Counting one launch's work. Instructions are counted once for each warp that runs them."""

import math
from collections import Counter
from typing import Any

import numpy as np

from benchmarks.meter.boards import Board
from benchmarks.meter.timeline import Timeline
from tests.emulator.machine.code import Code, Instruction
from tests.emulator.machine.run import Walk
from tests.emulator.machine.threads import WARP, Threads
from tests.emulator.machine.transfers import access_bytes, matrix_count
from tests.emulator.machine.warp import product_shape

SECTOR = 32  # bytes: the unit in which caches move data
SPECIAL_UNIT = {"MUFU", "F2I", "I2F", "F2F", "FRND", "POPC", "FLO", "BREV"}
_GLOBAL_WRITES = {"STG", "ST", "RED", "REDG", "ATOMG"}
_GLOBAL = {"LDG", "LD", "LDGSTS", *_GLOBAL_WRITES}
_SHARED = {"LDS", "STS", "LDSM", "LDGSTS", "ATOMS"}
_NOWHERE = -1

Mask = Any  # of threads: an array, or True for all


def _wavefronts(addresses: np.ndarray, size: int) -> tuple[int, int]:
    """The fewest cycles of shared memory that one warp's access can take, and the same without bank conflicts."""
    width = max(size, 4)
    items, banks = set((addresses // width).tolist()), 128 // width
    return max(Counter(item % banks for item in items).values()), math.ceil(len(items) / banks)


def _unique(parts: list[np.ndarray]) -> np.ndarray:
    values = np.sort(np.concatenate([np.zeros(0, np.int64), *parts]))
    return values[np.diff(values, prepend=_NOWHERE) > 0]


class Trace:
    """`cycles` has the tensor cores' and the shared memory's, summed over the grid."""

    def __init__(self, code: Code, threads: Threads, board: Board) -> None:
        self._threads, self._board = threads, board
        self.blocks, self.warps = threads.shape[0], threads.shape[1] // WARP
        self.ops, self.cycles = Counter[str](), Counter[str]()
        self.multiply_adds = self.conflicts = self.l2_bytes = 0
        self.cold, self.warm = Timeline(board.latency), Timeline(board.latency)  # later waves find the weights in L1
        self._in_l1 = False, False  # for each of those, whether the last load hit
        self._seen: set[int] = set()  # sectors that one block in the middle of the grid has loaded
        self._touched: list[np.ndarray] = []
        self._cached: list[np.ndarray] = []  # block and sector of each load that passes through L1
        with np.errstate(all="ignore"):
            for instruction, active, on in Walk(code, threads):
                self._count(instruction, active, on)
        self.sectors = _unique(self._touched)
        self.l2_bytes += SECTOR * len(_unique(self._cached))  # L1 serves a block's second read
        del self._threads, self._touched, self._cached

    def _count(self, instruction: Instruction, active: Mask, on: Mask) -> None:
        op, warps = instruction.op, self.blocks * self.warps
        if active is not True:
            warps = int(np.broadcast_to(active, self._threads.shape).reshape(-1, WARP).any(1).sum())
        self.ops[op] += warps
        pipe, cycles = "", 0.0
        if on is not False:
            if op in ("HMMA", "IMMA"):
                pipe, cycles = "tensor", self._product(instruction, warps)
            if op in SPECIAL_UNIT:
                pipe, cycles = "special", 8
            if op in _GLOBAL:
                self._global_access(instruction, on)
            if op in _SHARED:
                self._shared_access(instruction, warps)
            if op in ("SHFL", "LDL", "STL"):
                self.cycles["shared"] += warps
        for timeline, in_l1 in zip((self.cold, self.warm), self._in_l1):
            timeline.issue(instruction, in_l1, pipe, cycles)

    def _product(self, instruction: Instruction, warps: int) -> float:
        work = math.prod(product_shape(instruction.flags))
        cycles = work / (self._board.tensor / 4)  # each of four schedulers has its own tensor core
        if instruction.op == "IMMA":
            cycles /= 2
        if self._board.arch == 90:  # only its warpgroup instructions reach the full rate
            cycles *= 1.6
        self.multiply_adds += warps * work
        self.cycles["tensor"] += warps * cycles
        return cycles

    def _shared_access(self, instruction: Instruction, warps: int) -> None:
        """The first warp's bank conflicts stand for those of all."""
        operand = next(each for each in instruction.operands if each.name.startswith("["))
        addresses = np.broadcast_to(self._threads.address(operand), self._threads.shape)[0, :WARP]
        if instruction.op == "LDSM":
            parts = [_wavefronts(rows, 16) for rows in addresses.reshape(-1, 8)[: matrix_count(instruction.flags)]]
        else:
            parts = [_wavefronts(addresses, access_bytes(instruction.flags))]
        cycles, least = map(sum, zip(*parts))
        self.cycles["shared"] += warps * cycles
        self.conflicts += warps * (cycles - least)

    def _global_access(self, instruction: Instruction, on: Mask) -> None:
        threads, (_, op, flags, operands, _) = self._threads, instruction
        if operands[-1].is_predicate:  # of an asynchronous copy, whose other threads write zeros
            on = on & threads.bits(operands[-1])
        operand = [each for each in operands if "[" in each.name][-1]
        wanted = np.broadcast_to(np.where(on, threads.address(operand, True) // SECTOR, _NOWHERE), threads.shape)
        by_warp = np.sort(wanted.reshape(-1, WARP), 1)
        fresh = np.diff(by_warp, axis=1, prepend=_NOWHERE) > 0
        sectors = by_warp[fresh]
        self._touched.append(_unique([sectors]))
        if op != "LDGSTS":
            self.cycles["shared"] += len(sectors) / 4  # L1 and shared memory are one pipe
        if op in _GLOBAL_WRITES or "BYPASS" in flags:
            self.l2_bytes += SECTOR * len(sectors)
            self._in_l1 = False, False
            return
        middle = self.blocks // 2
        mine, neighbours = set(wanted[middle].tolist()), set(wanted[middle - 1].tolist())
        self._in_l1 = mine <= self._seen, mine <= self._seen or mine == neighbours
        self._seen |= mine
        self._cached.append(_unique([np.nonzero(fresh)[0] // self.warps << 43 | sectors]))
