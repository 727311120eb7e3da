"""The hardware rates of the model. Changing one makes every earlier figure incomparable."""

from typing import NamedTuple


class Board(NamedTuple):
    arch: int
    multiprocessors: int
    ghz: float
    tensor: int  # float16 multiply-adds per cycle and multiprocessor, accumulating in float32
    warps: int  # resident on a multiprocessor, at most
    blocks: int
    shared_kb: int
    l2_mb: float
    l2_bytes: int  # per cycle and multiprocessor; assumed
    dram_gbs: float  # peak
    latency: int  # cycles of a global load; assumed
    launch_us: float  # an empty kernel in a graph; measured on the H100 only


BOARDS = {
    "orin-nano": Board(87, 8, 1.02, 1024, 48, 16, 164, 2, 32, 102, 500, 2.5),  # Super
    "agx-orin": Board(87, 16, 1.3, 1024, 48, 16, 164, 4, 32, 204, 500, 2.5),
    "rtx-3060": Board(86, 28, 1.78, 256, 48, 16, 100, 3, 24, 360, 400, 1.1),
    "rtx-4060": Board(89, 24, 2.46, 256, 48, 24, 100, 24, 24, 272, 350, 1.1),
    "rtx-4090": Board(89, 128, 2.52, 256, 48, 24, 100, 72, 16, 1008, 350, 1.1),
    "h100": Board(90, 132, 1.98, 2048, 64, 32, 228, 50, 22, 3350, 350, 1.1),
}
