"""One launch as CUDA C: a kernel that only names the templates of kernels/network and gives them their sizes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.export.native.schedule import aligned
from rgbt_deploy.export.native.tiling import Layout

_C_TYPES = {"float32": "float", "float16": "half", "int8": "int8"}


class Span(NamedTuple):
    """See regions.cuh."""

    size: int
    tiles: int
    step: int
    first: int
    length: int


Region = tuple[Span, Span]


class KernelSource(NamedTuple):
    """All that decides one compiled kernel."""

    name: str
    text: str
    threads: int
    shared: int
    parameters: int


@dataclass
class Call:
    """The kernel's parameters are its constants, its maps, and then the columns of the predictions that it writes."""

    source: KernelSource
    grid: tuple[int, int]
    constants: bytes
    reads: list[Map]
    writes: list[Map]
    first_anchors: list[int]


def literal(value: object) -> str:
    """A number, or nested tuples as the braces of an aggregate."""
    if isinstance(value, tuple):
        return "{" + ", ".join(map(literal, value)) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{np.float32(value)!s}f" if isinstance(value, float) else str(value)


def tile_layout(region: Region, channels: int, scale: float, layout: Layout, zero_padded: bool = False) -> tuple:
    return region, channels, scale or 1.0, layout.y, layout.x, zero_padded


@dataclass
class Writer:
    """Collects a kernel's statements, and declares each map that they name."""

    float_type: str
    body: list[str] = field(default_factory=list)
    _declarations: list[str] = field(default_factory=list)
    _names: dict[object, str] = field(default_factory=dict)
    _constants: bytearray = field(default_factory=bytearray)
    _reads: list[Map] = field(default_factory=list)
    _writes: list[Map] = field(default_factory=list)
    _first_anchors: list[int] = field(default_factory=list)

    @property
    def real(self) -> str:
        return _C_TYPES[self.float_type]

    def type_of(self, x: Map) -> str:
        return _C_TYPES[x.dtype(self.float_type).name]

    def constant(self, data: bytes) -> str:
        offset = len(self._constants)
        self._constants += data.ljust(aligned(len(data)), b"\0")
        return f"constants + {offset}"

    def _declare(self, key: object, kind: str, c_type: str, argument: object) -> str:
        if key not in self._names:
            self._names[key] = f"{kind}{len(self._names)}"
            self._declarations.append(f"const {c_type} {self._names[key]}{{{argument}}};")
        return self._names[key]

    def _map(self, x: Map, parameters: list[Map], role: str, size: tuple[int, int] | None) -> str:
        if x.stored not in parameters:
            parameters.append(x.stored)
        factor = x.height // x.stored.height
        phases = x.stored.channels // x.channels
        layout = *(size or x.stored.size), x.channels, x.scale or 1.0, factor, phases
        return self._declare(
            x, "map", f"Map<{self.type_of(x)}, MapLayout{literal(layout)}>", f"{role}{parameters.index(x.stored)}"
        )

    def input(self, x: Map, size: tuple[int, int] | None = None) -> str:
        """With a size, the map's pixels are seen in that shape."""
        return self._map(x, self._reads, "input", size)

    def output(self, y: Map, size: tuple[int, int] | None = None) -> str:
        return self._map(y, self._writes, "output", size)

    def tile(self, key: Map | None, like: Map, layout: tuple, start: int) -> str:
        return self._declare(("tile", key), "tile", f"Tile<{self.type_of(like)}, TileLayout{literal(layout)}>", start)

    def level(self, decode: ir.Decode) -> str:
        if decode.first_anchor not in self._first_anchors:
            self._first_anchors.append(decode.first_anchor)
        c_type = f"Level<LevelLayout{literal((decode.cell, *decode.table, *decode.rows))}>"
        return self._declare(decode, "level", c_type, f"columns{self._first_anchors.index(decode.first_anchor)}")

    def call(self, name: str, grid: tuple[int, int], warps: int, blocks: int, shared: int) -> Call:
        """`blocks` must fit a multiprocessor at once."""
        counts = {"input": len(self._reads), "output": len(self._writes), "columns": len(self._first_anchors)}
        pointers = ["constants", *(f"{role}{number}" for role, count in counts.items() for number in range(count))]
        lines = [
            f"constexpr int THREADS = {32 * warps};",
            "__builtin_assume(threadIdx.x < THREADS);",
            *self._declarations,
            *self.body,
        ]
        parameters = ", ".join(f"char* __restrict__ {pointer}" for pointer in pointers)
        text = f'extern "C" __global__ void __launch_bounds__({32 * warps}, {blocks}) {name}({parameters}) {{\n'
        text += "".join(f"    {line}\n" for line in lines) + "}\n"
        source = KernelSource(name, text, 32 * warps, shared, len(pointers))
        return Call(source, grid, bytes(self._constants), self._reads, self._writes, self._first_anchors)


def each_run(statements: list[str]) -> str:
    """A function for a kernel to call with each run of a pixel's channels."""
    return f"[&](auto pixel, int channel, auto&& values) {{ {' '.join(statements)} }}"


def write_to(place: str, y: Map) -> str:
    return f"{place}.write(pixel, channel - {y.first}, values);"
