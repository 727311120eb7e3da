"""The work of one step of a chain, in cycles, and the best way to deal it to a block's warps.

These count the instructions that the kernels should compile to. benchmarks/meter counts those that they do compile to,
and a test holds the two together.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from rgbt_deploy.export.native.gpus import Rates
from rgbt_deploy.export.native.tiling import CHUNK, Jobs, step_bytes

_SCHEDULERS = 4  # of a multiprocessor. Each issues one instruction a cycle, and has its own tensor core
_SPECIAL = 8  # cycles that a scheduler's special function unit takes for a warp
_NEAR = 33  # cycles until a load from shared memory, or a product, has its result
_L1_BYTES = 32 << 10  # what shared memory leaves of the cache, at least


class Work(NamedTuple):
    """Of one block. The first four are cycles of a resource that all the blocks on a multiprocessor share."""

    issue: float = 0
    tensor: float = 0
    special: float = 0
    shared: float = 0
    l2_bytes: float = 0
    alone: float = 0  # cycles that one warp needs, with nothing else running

    def plus(self, *others: "Work") -> "Work":
        return Work(*map(sum, zip(self, *others)))

    def busiest(self, rates: Rates) -> float:
        return max(self.issue, self.tensor, self.special, self.shared, self.l2_bytes / rates.l2_bytes)

    def cycles(self, rates: Rates, together: int) -> float:
        """For so many blocks at once, which hide some of each other's waits."""
        return math.hypot(together * self.busiest(rates), self.alone)


class Room(NamedTuple):
    """What a block has to work with."""

    warps: int
    registers: int
    together: int  # blocks on its multiprocessor
    rates: Rates


class Results(NamedTuple):
    """What becomes of an operation's sums."""

    pixels: int
    channels: int  # of one block
    instructions: float  # for each value
    special: int  # of those
    stored_bytes: float  # for each value


class ConvShape(NamedTuple):
    results: Results
    itemsize: int
    steps: int
    pieces: int
    slots: int  # 0 unless streamed
    widths: tuple[int, ...]  # the tiles of 8 channels that a job may have


def _registers(shape: ConvShape, jobs: Jobs, rounds: int) -> int:
    rows, columns, _, _, ahead = jobs
    kept = 0
    if rounds > 1:
        kept += 4 * columns  # the bias
    if shape.itemsize == 1:
        kept += 2 * columns  # the scales
    if shape.itemsize == 4:
        return 4 * rows * columns + 8 * max(ahead, 1) * columns + kept + 2 * rows + 8 * min(rows, 3) + 36
    return 4 * rows * columns + 2 * max(ahead, 1) * columns + kept + 5 * rows + (32 if shape.slots else 36)


def _step_cycles(shape: ConvShape, rows: int, columns: int, rates: Rates) -> float:
    if shape.itemsize == 4:
        return 18 * rows * columns + 4 * (rows + columns) + _NEAR
    return max(rows * columns * rates.product + 2 * rows, _NEAR)


def _product_cycles(shape: ConvShape, jobs: Jobs, rounds: int, rates: Rates) -> float:
    """That one warp takes for its jobs' products, with its waits for weights."""
    step = _step_cycles(shape, jobs.rows, jobs.columns, rates)
    if shape.slots:
        return rates.latency + shape.pieces * max(shape.steps * step + 100, rates.latency / (shape.slots - 1))
    # A warp has few scoreboards, so a wait for one step's weights is also a wait for some later ones.
    in_flight = jobs.ahead / 1.5 if shape.itemsize < 4 else (jobs.ahead - 0.7) / 1.3
    first_step = max(step, rates.latency / in_flight) if jobs.ahead < shape.steps else step
    return rates.latency + shape.steps * (first_step + (rounds - 1) * step)  # later jobs find them in the L1 cache


def _conv_work(shape: ConvShape, jobs: Jobs, room: Room) -> Work:
    rows, columns, down, across, ahead = jobs
    results = shape.results
    rates = room.rates
    count = math.ceil(results.pixels / (16 * rows))
    rounds = math.ceil(count / down)
    steps = shape.steps * shape.pieces
    # Warps cannot share a scheduler's work with an idle one.
    warp_jobs = math.ceil(count * across * room.together / _SCHEDULERS) * _SCHEDULERS / room.together
    weight_loads = (count if ahead < shape.steps else min(count, down)) * across * steps
    weight_bytes = across * steps * columns * 8 * step_bytes(shape.itemsize)
    values = 4 * rows * columns
    epilogue = values * results.instructions + 32 * rows + 20
    if shape.itemsize == 4:
        step = 16 * rows * columns + 2 * (rows + columns) + (2 * rows + 24) / max(ahead, 3)
        tensor = 0.0
        left = 2 * rows
        right = columns * (2 if shape.slots else 1)
    else:
        step = rows * columns + rows + columns / 2
        tensor = rows * columns * rates.product
        left = 4 * rows
        right = 2 * columns
    staged = weight_bytes if shape.slots else 0
    finishing = max(1.5 * epilogue, values * results.special * _SPECIAL + epilogue / 2) + 5 * _NEAR
    return Work(
        issue=(warp_jobs * (steps * step + epilogue) + 30 * room.warps * shape.pieces + staged / 400) / _SCHEDULERS,
        tensor=warp_jobs * steps * tensor / _SCHEDULERS,
        special=warp_jobs * values * results.special * _SPECIAL / _SCHEDULERS,
        shared=count * across * (steps * left + values * results.stored_bytes / 4)
        + weight_loads * right
        + staged / 128,
        l2_bytes=weight_bytes * (rounds if weight_bytes > _L1_BYTES else 1),
        alone=_product_cycles(shape, jobs, rounds, rates) + rounds * finishing + staged / 128 / room.warps,
    )


def _depths(shape: ConvShape, rows: int, columns: int, rates: Rates) -> list[int]:
    """How many steps of weights a job might keep in registers, the most useful first."""
    if shape.slots:
        return [0]
    enough = max(min(math.ceil(2 * rates.latency / _step_cycles(shape, rows, columns, rates)), shape.steps), 2)
    if shape.itemsize == 4:
        return [depth for depth in (8, 6, 4, 3, 2) if depth <= enough and shape.steps % depth == 0]
    return [depth for depth in (shape.steps, *range(enough, 1, -1)) if depth <= min(shape.steps, 24)]


def _conv_options(shape: ConvShape, room: Room) -> Iterator[Jobs]:
    results = shape.results
    for rows, columns in product((1, 2, 3, 4, 5, 6, 8), shape.widths):
        across = math.ceil(results.channels / (8 * columns))
        count = math.ceil(results.pixels / (16 * rows))
        down = min(room.warps // across, count)
        if not down or (shape.slots and (down < count or 8 * columns * across != results.channels)):
            continue
        for ahead in _depths(shape, rows, columns, room.rates):
            jobs = Jobs(rows, columns, down, across, ahead)
            if _registers(shape, jobs, math.ceil(count / down)) <= room.registers:
                yield jobs
                break


class PerChannelShape(NamedTuple):
    results: Results
    itemsize: int
    height: int  # of the block's pixels
    kernel: int
    stride: int
    weighted: bool
    from_global: bool


def _per_channel_work(shape: PerChannelShape, rows: int, room: Room) -> Work:
    results = shape.results
    run = CHUNK // shape.itemsize
    taps = shape.kernel**2
    threads = math.ceil(shape.height / rows) * results.pixels // shape.height * results.channels // run
    warp_jobs = math.ceil(threads / 32)
    rounds = math.ceil(threads / (32 * room.warps))
    loads = shape.kernel * ((rows - 1) * shape.stride + shape.kernel)
    job = rows * (run * results.instructions + 10) + 30  # instructions
    shared = 4 * loads + rows * run * results.stored_bytes / 4
    waits = room.rates.latency * math.ceil(loads / 10) if shape.from_global else 0
    weight_bytes = first_wait = 0
    if shape.weighted:
        per_load = 1 + run if shape.itemsize == 2 else 1  # float16 is widened
        job += (loads + taps + 2) * per_load + rows * run * taps + (6 * loads if shape.from_global else 0)
        shared += (taps + 2) * min(results.channels / run / 8, 4)
        weight_bytes = (4 + shape.itemsize * taps) * results.channels
        first_wait = room.rates.latency
    else:
        job += loads * (11 if shape.from_global else 8) + 8 * rows * shape.kernel
    return Work(
        issue=warp_jobs * job / _SCHEDULERS,
        special=warp_jobs * rows * run * results.special * _SPECIAL / _SCHEDULERS,
        shared=warp_jobs * shared,
        l2_bytes=weight_bytes,
        alone=first_wait + rounds * (1.6 * job + waits + 3 * _NEAR),
    )


@lru_cache(maxsize=1 << 16)
def best_jobs(shape: ConvShape | PerChannelShape, room: Room) -> tuple[Jobs, Work] | None:
    """None if no job fits the block's warps and registers."""
    if isinstance(shape, ConvShape):
        options = [(jobs, _conv_work(shape, jobs, room)) for jobs in _conv_options(shape, room)]
    else:
        most_rows = min(shape.height, 6, (room.registers - 40) // (CHUNK // shape.itemsize) - shape.kernel)
        options = [(Jobs(rows), _per_channel_work(shape, rows, room)) for rows in range(1, most_rows + 1)]
    return min(options, key=lambda option: option[1].cycles(room.rates, room.together), default=None)


def copy_work(rows: int, row_bytes: int, warps: int, times: int = 1) -> Work:
    """Of filling a tile, so many times."""
    threads = 32 * warps
    chunks = row_bytes // CHUNK
    together = max(threads // chunks, 1)
    sweeps = math.ceil(chunks / threads)
    each = 25 + 4 * math.ceil(rows / together)
    return Work(
        issue=times * math.ceil(together * chunks / 32) * each / _SCHEDULERS,
        shared=times * rows * row_bytes / 128,
        l2_bytes=times * rows * row_bytes,
        alone=times * sweeps * each * 2.5,
    )
