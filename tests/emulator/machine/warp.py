"""Instructions that a warp's 32 lanes compute together.

A matrix is held as 8 rows of 16 bytes to a register: lane 4r + q has bytes 4q to 4q + 3 of row r. See the PTX manual,
"Matrix fragments for mma".
"""

import numpy as np

from tests.emulator.machine.threads import WARP, Unknown

_FLOAT_OF_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)  # faster than converting


def product_shape(flags):
    """The flag 16816 means a product of 16 x 16 by 16 x 8."""
    rows = 16 if flags[0].startswith("16") else 8
    return rows, 8, int(flags[0].removeprefix(f"{rows}8"))


def _matrix(threads, operand, rows, row_bytes):
    """As uint32 (blocks, warps, rows, words). Registers go down the rows first, then along them."""
    if threads.memory is None:
        raise Unknown(operand.name)
    registers = [threads.by_warp(each) for each in threads.words(operand, rows // 8 * row_bytes // 16)]
    blocks, warps = max(map(len, registers)), registers[0].shape[1]
    matrix = np.empty((blocks, warps, rows, row_bytes // 4), np.uint32)
    for index, register in enumerate(registers):
        across, down = divmod(index, rows // 8)
        matrix[:, :, 8 * down : 8 * down + 8, 4 * across : 4 * across + 4] = register.reshape(-1, warps, 8, 4)
    return matrix


def _sums(threads, product, addend, kind):
    """Each lane has two neighbouring columns of a row, and of the row 8 below it."""
    for index, register in enumerate(threads.words(addend, product.shape[2] // 4)):
        down, column = divmod(index, 2)
        part = product[:, :, 8 * down : 8 * down + 8, column::2].reshape(len(product), -1)
        yield (part.astype(kind, copy=False) + register.view(kind)).view(np.uint32)


def half_product(threads, flags, a, b, c):
    assert flags[1:] == ("F32",)
    threads.check_whole_warps()
    rows, columns, depth = product_shape(flags)
    left = _FLOAT_OF_HALF.take(_matrix(threads, a, rows, 2 * depth).view(np.uint16))
    right = _FLOAT_OF_HALF.take(_matrix(threads, b, columns, 2 * depth).view(np.uint16))
    return _sums(threads, left @ right.swapaxes(2, 3), c, np.float32)


def int8_product(threads, flags, a, b, c):
    assert flags[1:3] == ("S8", "S8")
    threads.check_whole_warps()
    rows, columns, depth = product_shape(flags)
    left = _matrix(threads, a, rows, depth).view(np.int8).astype(np.float32)  # exact: the sums stay under 2^24
    right = _matrix(threads, b, columns, depth).view(np.int8).astype(np.float32)
    return _sums(threads, left @ right.swapaxes(2, 3), c, np.int32)


def shuffle(threads, flags, source, other, limit):
    assert int(limit.name.replace("RZ", "0"), 16) == (0 if flags[0] == "UP" else WARP - 1), "across the whole warp"
    lane, other = threads.raw("SR_LANEID").view(np.int32), threads.signed(other) & WARP - 1
    chosen = {"IDX": other + 0 * lane, "UP": lane - other, "DOWN": lane + other, "BFLY": lane ^ other}[flags[0]]
    exists = (chosen >= 0) & (chosen < WARP)
    values, lanes = np.broadcast_arrays(threads.bits(source), np.where(exists, chosen, lane))
    return [exists, np.take_along_axis(threads.by_warp(values), threads.by_warp(lanes), 2).reshape(len(values), -1)]


def vote(threads, flags, predicate):
    """The lanes' votes as bits, then whether any or all of those that are here voted yes."""
    here = np.atleast_2d(threads.active)
    ayes, noes = (threads.by_warp(here & side) for side in (threads.bits(predicate), ~threads.bits(predicate)))
    ballot = np.packbits(ayes, 2, bitorder="little").view(np.uint32)[..., 0]
    verdict = {"ANY": ayes.any(2), "ALL": ~noes.any(2)}[flags[0]]
    return [ballot.repeat(WARP, 1), verdict.repeat(WARP, 1)]


INSTRUCTIONS = {"HMMA": half_product, "IMMA": int8_product, "SHFL": shuffle, "VOTE": vote, "VOTEU": vote}
