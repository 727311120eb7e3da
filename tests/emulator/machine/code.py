"""A cubin's kernels as instructions, read from NVIDIA's disassembler."""

import io
import re
import struct
import subprocess
import tempfile
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

# A label, or an instruction and the two halves of its encoding.
_LINE = re.compile(r"^(\S+):$|/\*[0-9a-f]+\*/ +(?:@(\S+) +)?([\w.]+) *([^;]*);\s*/\* \w+ \*/\s*/\* (\w+) \*/", re.M)
_OPERAND = re.compile(r"([-~!]?)(\|?)(U?R(?:\d+|Z)|U?P[\dT]|c\[.*\])\|?(?:\.(\w+))?")
_PARAMETER_BANK, _STACK, _PARAMETER, _REGISTERS = 0x0A, 0x12, 0x17, 0x2F  # attributes in the .nv.info sections


class Operand(NamedTuple):
    """In `-|R4|.H1_H1`, the name is R4, the sign is `-` and the part is H1_H1."""

    name: str  # or, of a number, an address or a label, its whole text
    sign: str = ""
    absolute: bool = False
    part: str = ""

    @property
    def is_predicate(self):
        return self.name.startswith(("P", "UP")) and self.name != "PR"


class Instruction(NamedTuple):
    """In `@!P0 LDG.E.128 R4, [R2.64]`, the guard is !P0 and the flags are E and 128."""

    guard: Operand | None
    op: str
    flags: tuple[str, ...]
    operands: tuple[Operand, ...]
    control: int  # the compiler's stall count and scoreboards

    def __str__(self):
        operands = ", ".join(operand.sign + operand.name for operand in self.operands)
        return f"{'.'.join([self.op, *self.flags])} {operands}"


class Code(NamedTuple):
    instructions: list[Instruction]
    labels: dict[str, int]
    parameters: list[tuple[int, int]]  # each one's offset in constant bank 0, and its size
    constants: bytes  # bank 2: the compiler's own
    registers: int
    stack: int  # bytes; more than 0 means that registers spilled
    shared: int  # bytes of static shared memory


@cache
def _disassembler():
    return next(file.locate() for file in metadata.files("nvidia-cuda-nvdisasm") if file.stem == "nvdisasm")


@cache
def _operand(text):
    if found := _OPERAND.fullmatch(text):
        return Operand(found[3], found[1], bool(found[2]), found[4] or "")
    return Operand(text)


def _listings(cubin):
    """Each kernel's instructions and labels."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(cubin)
        text = subprocess.run([_disassembler(), "-c", "-ndf", "-hex", path], capture_output=True, text=True, check=True)
    listings = {}
    instructions, labels = [], {}
    for label, guard, name, operands, encoding in _LINE.findall(text.stdout):
        if label.startswith(".text."):
            instructions, labels = listings[label.removeprefix(".text.")] = [], {}
        elif label:
            labels[label] = len(instructions)
        else:
            op, *flags = name.split(".")
            parsed = [_operand(each.strip()) for each in operands.replace(".reuse", "").split(",") if each]
            control = int(encoding, 16) >> 41
            instructions.append(Instruction(_operand(guard) if guard else None, op, tuple(flags), (*parsed,), control))
    return listings


def _attributes(section, wanted):
    """The payloads of one kind of record. Each record has a form, a kind and, in form 4, that many bytes more."""
    data, at = section.data(), 0
    while at < len(data):
        form, kind, size = struct.unpack_from("<BBH", data, at)
        end = at + 4 + (size if form == 4 else 0)
        if kind == wanted:
            yield data[at + 4 : end]
        at = end


def _describe(elf, name, instructions, labels):
    symbols = elf.get_section_by_name(".symtab")

    def figure(kind):
        records = (struct.unpack("<2I", each) for each in _attributes(elf.get_section_by_name(".nv.info"), kind))
        return next(value for symbol, value in records if symbols.get_symbol(symbol).name == name)

    info = elf.get_section_by_name(f".nv.info.{name}")
    (first,) = struct.unpack("<4xH2x", next(_attributes(info, _PARAMETER_BANK)))
    records = sorted(struct.unpack("<4x2HI", each) for each in _attributes(info, _PARAMETER))
    parameters = [(first + offset, bits >> 18) for _, offset, bits in records]
    bank, shared = (elf.get_section_by_name(f".nv.{kind}.{name}") for kind in ("constant2", "shared"))
    constants = bank.data() if bank else b""
    shared_bytes = shared.data_size if shared else 0
    return Code(instructions, labels, parameters, constants, figure(_REGISTERS), figure(_STACK), shared_bytes)


def image_size(header):
    """Of a cubin, from its first 64 bytes. Its two tables of headers come last."""
    assert header.startswith(b"\x7fELF")
    programs, sections, program_bytes, program_count, section_bytes, section_count = struct.unpack(
        "<32x2Q6x4H2x", header
    )
    return max(programs + program_bytes * program_count, sections + section_bytes * section_count)


@lru_cache(maxsize=512)
def disassemble(cubin):
    """Each kernel's Code, by name."""
    elf = ELFFile(io.BytesIO(cubin))
    return {name: _describe(elf, name, *listing) for name, listing in _listings(cubin).items()}
