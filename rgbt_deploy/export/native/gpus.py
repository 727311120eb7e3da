"""What the compiler assumes of a GPU. The rates only rank one plan against another."""

from typing import NamedTuple

from rgbt_deploy.runtime.cuda.device import GPU

# A modest member of each family, for when the GPU is not at hand.
KNOWN_GPUS = {
    gpu.arch: gpu
    for gpu in (
        GPU("Turing", 75, 30, 64 << 10),
        GPU("A100", 80, 108, 163 << 10),
        GPU("RTX 30", 86, 28, 99 << 10),
        GPU("Jetson Orin", 87, 8, 163 << 10, True),
        GPU("RTX 40", 89, 24, 99 << 10),
        GPU("H100", 90, 132, 227 << 10),
        GPU("B200", 100, 148, 227 << 10),
        GPU("Jetson Thor", 110, 20, 227 << 10, True),
        GPU("RTX 50", 120, 30, 99 << 10),
    )
}


class Rates(NamedTuple):
    """In cycles, and for one multiprocessor."""

    product: float  # of one of its four tensor cores, for 16 x 16 by 16 x 8 in float16
    latency: int  # of a global load
    launch: int
    l2_bytes: int  # in a cycle, while all multiprocessors read
    dram_bytes: float
    l2_size: int  # of the whole cache
    warps: int  # the most that are resident


_GEFORCE = Rates(32, 400, 2000, 24, 7, 3 << 20, 48)
_NEWER_GEFORCE = Rates(32, 350, 2700, 24, 4.6, 24 << 20, 48)
_JETSON = Rates(8, 500, 2550, 32, 12.5, 2 << 20, 48)
_DATA_CENTRE = Rates(6.4, 350, 2200, 22, 12.8, 40 << 20, 64)
_RATES = {
    75: _GEFORCE._replace(warps=32),
    80: _DATA_CENTRE._replace(product=8),
    86: _GEFORCE,
    87: _JETSON,
    89: _NEWER_GEFORCE,
    90: _DATA_CENTRE,
    110: _JETSON._replace(l2_size=32 << 20),
    120: _NEWER_GEFORCE,
}


def rates_of(gpu: GPU) -> Rates:
    """A GPU that is not listed is taken to be like the one before it."""
    return _RATES[max(arch for arch in _RATES if arch <= gpu.arch)]


def launch_in_multiply_adds(gpu: GPU) -> float:
    """What the tensor cores could do in the time that a launch takes."""
    rates = rates_of(gpu)
    return rates.launch / rates.product * (16 * 16 * 8) * 4 * gpu.multiprocessors
