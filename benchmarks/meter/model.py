"""From a launch's counts to a modelled time.

estimate = launch + hypot(the busiest resource's time, the time that one warp needs alone x the waves of blocks)
"""

import math
import struct
from typing import Any

import numpy as np

from benchmarks.meter.boards import Board
from benchmarks.meter.trace import SECTOR, SPECIAL_UNIT, Trace
from rgbt_deploy.runtime.native_file import NativeFile
from tests.emulator.machine.code import Code, disassemble
from tests.emulator.machine.threads import Launch, Threads

_BASE = 0x7F0000000000  # where the engine's allocation is taken to be
# These share one pipe, which takes a warp every second cycle.
_ALU = {"IADD3", "LOP3", "LEA", "SHF", "SEL", "ISETP", "SGXT", "PRMT", "MOV", "FSEL", "FSETP", "FMNMX", "F2FP"}
_ALU |= {"I2FP", "I2IP", "F2IP"}

Row = dict[str, Any]


class L2:
    """A write-back cache that keeps the sectors of the most recent launches, in one stream's order."""

    def __init__(self, size: int, megabytes: float) -> None:
        self._last = np.full(size // SECTOR + 1, -1)  # the launch that last touched each sector
        self._capacity = megabytes * 2**20 / SECTOR
        self._launches = 0

    def missed_bytes(self, sectors: np.ndarray) -> int:
        kept = np.bincount(self._last[self._last >= 0], minlength=self._launches + 1)
        as_new_or_newer = np.cumsum(kept[::-1])[::-1]
        last = self._last[sectors]
        hits = (last >= 0) & (as_new_or_newer[last] + len(last) / 2 <= self._capacity)
        self._last[sectors] = self._launches
        self._launches += 1
        return SECTOR * int((~hits).sum())


def modelled(trace: Trace, code: Code, board: Board, shared: int, dram_bytes: int) -> Row:
    by_registers = 16384 // (math.ceil(code.registers / 8) * 256) * 4 // trace.warps
    by_shared = board.shared_kb * 1024 // (shared + 1024)
    resident = min(board.blocks, board.warps // trace.warps, by_registers, by_shared)
    busiest = math.ceil(trace.blocks / board.multiprocessors)  # the blocks of the multiprocessor that gets most
    cycles_per_us = board.ghz * 1e3
    us = busiest / trace.blocks / cycles_per_us  # on that multiprocessor, for each cycle of the grid's work
    schedulers = min(4, busiest * trace.warps)
    l2_rate = board.l2_bytes * board.multiprocessors * cycles_per_us
    limits = {
        "issue": trace.ops.total() * us / schedulers,
        "alu": 2 * sum(trace.ops[op] for op in _ALU) * us / schedulers,
        "tensor": trace.cycles["tensor"] * us / schedulers,
        "mufu": 8 * sum(trace.ops[op] for op in SPECIAL_UNIT) * us / schedulers,
        "shared": trace.cycles["shared"] * us,
        "l2": max(trace.l2_bytes / l2_rate, trace.l2_bytes * us / 64),
        "dram": dram_bytes / board.dram_gbs / 1e3,
    }
    waves = math.ceil(busiest / resident)
    alone = (trace.cold.now + (waves - 1) * trace.warm.now + waves * board.latency / 2) / cycles_per_us
    return {
        "blocks": trace.blocks,
        "warps": trace.warps,
        "registers": code.registers,
        "spilled_bytes": code.stack,
        "shared_bytes": shared,
        "waves": trace.blocks / (resident * board.multiprocessors),
        "round_trips": trace.cold.waited / board.latency,
        "instructions": trace.ops.total(),
        "multiply_adds": trace.multiply_adds,
        "conflicts": trace.conflicts,
        "l2_bytes": trace.l2_bytes,
        "dram_bytes": dram_bytes,
        "ops": dict(trace.ops),
        "limits_us": limits | {"latency": alone},
        "estimate_us": board.launch_us + math.hypot(max(limits.values()), alone),
    }


def measure(file: NativeFile, board: Board) -> list[Row]:
    """A row for each launch. No address or branch depends on a map's values, so the threads run without memory."""
    cache, traces = L2(file.weights_offset + len(file.weights), board.l2_mb), []
    for each in file.launches:
        kernel = file.kernels[each.kernel]
        code = disassemble(kernel.cubin)[kernel.name]
        arguments = [struct.pack("<Q", _BASE + offset) for offset in each.offsets]
        arguments += [bytes(8)] * (kernel.parameters - len(arguments))
        launch = Launch((*each.grid, 1), (kernel.threads, 1, 1), kernel.shared, arguments)
        trace = Trace(code, Threads(code, launch, range(math.prod(each.grid))), board)
        cache.missed_bytes(trace.sectors - _BASE // SECTOR)  # the frame before
        traces.append((trace, code, kernel))

    rows, stream_ends = list[Row](), dict[int, float]()
    for each, (trace, code, kernel) in zip(file.launches, traces):
        row = modelled(trace, code, board, kernel.shared, cache.missed_bytes(trace.sectors - _BASE // SECTOR))
        start = max([stream_ends.get(each.stream, 0), *(rows[earlier]["end_us"] for earlier in each.after)])
        stream_ends[each.stream] = start + row["estimate_us"]
        rows.append({"name": kernel.name, **row, "end_us": stream_ends[each.stream]})
    return rows


def totals(rows: list[Row]) -> dict[str, float]:
    summed = ("instructions", "multiply_adds", "conflicts", "l2_bytes", "spilled_bytes", "dram_bytes", "estimate_us")
    return {
        "launches": len(rows),
        **{key: sum(row[key] for row in rows) for key in summed},
        "longest_chain_us": max(row["end_us"] for row in rows),
    }
