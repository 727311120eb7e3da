"""The registers of many threads, and the meaning of an operand."""

import re
import struct
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.emulator.machine.code import Operand

WARP = 32
_STACK_TOP = 0xFFFC00
_STACK_POINTER_AT = 0x28  # in constant bank 0, which opens with the sides of the block and of the grid


class Fault(Exception):
    """The kernel did something that is wrong on a GPU, even where it would happen to give the right result."""


class Unknown(Exception):
    """A value depends on memory, and the threads run without any."""


class Launch(NamedTuple):
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int  # bytes of dynamic shared memory
    arguments: list[bytes]


@cache
def word(number):
    return np.full((1, 1), number & 0xFFFFFFFF, np.uint32)


@cache
def following(name, step):
    """Of a value that spans several registers or constants, the name of a later word: R4 and 1 give R5."""
    if name.startswith("c["):
        return re.sub(r"0x\w+(?=\]$)", lambda offset: hex(int(offset[0], 16) + 4 * step), name)
    return re.sub(r"\d+", lambda number: str(int(number[0]) + step), name)


@cache
def _terms(address):
    """`[R2.X4+UR4+0x10]` is 0x10 plus [("R2", "X4"), ("UR4", "")]."""
    offset, registers = 0, []
    for term in address[address.rindex("[") + 1 : -1].split("+"):
        if "0x" in term:
            offset += int(term, 16)
        else:
            registers.append(term.partition(".")[::2])
    return offset, registers


def _coordinates(prefix, numbers, sides):
    places = np.unravel_index(numbers, sides, order="F")
    return {f"{prefix}.{axis}": place.astype(np.uint32) for axis, place in zip("XYZ", places)}


def _constant_banks(code, launch):
    bank = bytearray(1024)
    struct.pack_into("<6I", bank, 0, *launch.block, *launch.grid)
    struct.pack_into("<I", bank, _STACK_POINTER_AT, _STACK_TOP)
    for (offset, size), argument in zip(code.parameters, launch.arguments, strict=True):
        bank[offset : offset + size] = argument
    return {"c[0x0]": np.frombuffer(bank, np.uint32), "c[0x2]": np.frombuffer(code.constants, np.uint32)}


class Threads:
    """The threads of some of a launch's blocks.

    A register is uint32 and a predicate is bool, in any shape that broadcasts to (blocks, threads). Most addresses are
    the same in every block, so they stay small. A register that holds None is Unknown.
    """

    def __init__(self, code, launch, blocks):
        threads = np.arange(np.prod(launch.block))[None, :]
        self.shape = len(blocks), threads.size
        self.memory = self.shared = None
        self.active = True  # the threads that the current instruction runs in
        self._banks = _constant_banks(code, launch)
        lane = (threads % WARP).astype(np.uint32)
        self.values = {"SR_LANEID": lane, "SR_LTMASK": (word(1) << lane) - 1}
        self.values |= _coordinates("SR_TID", threads, launch.block)
        self.values |= _coordinates("SR_CTAID", np.array(blocks)[:, None], launch.grid)
        self.values |= {"PT": np.ones((1, 1), bool), "UPT": np.ones((1, 1), bool)}

    def raw(self, name):
        try:
            value = self.values[name]
        except KeyError:
            return self._unwritten(name)
        if value is None:
            raise Unknown(name)
        return value

    def known_bits(self, name):
        """Zero if Unknown. For packing into part of a register, whose other part may be left from a float."""
        return word(0) if self.values.get(name, 0) is None else self.raw(name)

    def _unwritten(self, name):
        if name.startswith("c["):
            return self._banks[name[:6]][self.address(Operand(name)) // 4]
        if "0x" in name:
            self.values[name] = word(int(name, 16))
            return self.values[name]
        if name.startswith(("P", "UP")):
            return np.zeros((1, 1), bool)
        if name.startswith(("R", "UR", "SRZ", "SR_CgaCtaId")):
            return word(0)
        raise NotImplementedError(f"the operand {name}")

    def write(self, name, value):
        if name[-1] in "ZT":  # RZ and PT discard a result
            return
        if self.active is not True and (old := self.values.get(name)) is not None:
            # The other threads may still need theirs as an address, which an unknown value never is.
            value = old if value is None else np.where(self.active, value, old)
        self.values[name] = value

    def bits(self, operand):
        value = self.raw(operand.name)
        if operand.sign:
            return -value if operand.sign == "-" else ~value
        return value

    def signed(self, operand):
        return self.bits(operand).view(np.int32)

    def integer(self, operand, flags):
        return self.bits(operand) if "U32" in flags else self.signed(operand)

    def words(self, operand, count):
        return [self.raw(following(operand.name, step)) for step in range(count)]

    def long(self, name):
        return self.raw(following(name, 1)).astype(np.int64) << 32 | self.raw(name)

    def real(self, operand):
        """As float32. A part like H1_H1 names one float16 half of the register."""
        if operand.name[0] not in "RUc":
            return np.full((1, 1), float(operand.name.replace("QNAN", "NAN")), np.float32)
        if self.memory is None and operand.name != "RZ":
            raise Unknown(operand.name)
        value = self.raw(operand.name)
        if operand.part:
            value = (value >> 16 * int(operand.part[1])).astype(np.uint16).view(np.float16).astype(np.float32)
        else:
            value = value.view(np.float32)
        if operand.absolute:
            value = np.abs(value)
        return -value if operand.sign else value

    def address(self, operand, wide=False):
        """`wide` is for global memory, where a register stands for a pair unless it is marked U32."""
        offset, registers = _terms(operand.name)
        total = np.zeros((1, 1), np.int64)
        for name, suffix in registers:
            if wide and suffix != "U32":
                total = total + self.long(name)
            else:
                scale = int(suffix[1:]) if suffix.startswith("X") else 1
                total = total + self.raw(name).astype(np.int64) * scale
        return total + offset if wide else total + offset & 0xFFFFFFFF

    def by_warp(self, value):
        """As (blocks or 1, warps, lanes)."""
        return np.broadcast_to(value, (len(value), self.shape[1])).reshape(len(value), -1, WARP)

    def are_whole_warps(self, mask):
        return isinstance(mask, bool) or (self.by_warp(mask).any(2) == self.by_warp(mask).all(2)).all()

    def check_whole_warps(self):
        if not self.are_whole_warps(self.active):
            raise Fault("only part of a warp is here")
