"""For each instruction: the function that computes it, its sources, and the registers that it writes."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tests.emulator.machine import floats, integers, transfers, warp
from tests.emulator.machine.threads import following

# These steer the hardware's scheduling and reconvergence, which run.py does in its own way.
_NO_EFFECT = {"NOP", "YIELD", "BSSY", "BSYNC", "BREAK", "BMOV", "ENDCOLLECTIVE"}
_FUNCTIONS = integers.INSTRUCTIONS | floats.INSTRUCTIONS | warp.INSTRUCTIONS | transfers.LOADS | transfers.STORES
_TWO_OUTPUTS = {"ISETP", "FSETP", "PLOP3", "SHFL", "ATOMG"}


class Decoded(NamedTuple):
    function: Callable
    sources: tuple
    outputs: list[str]


def _width(op, flags):
    """The number of consecutive registers that the result fills."""
    if op in ("HMMA", "IMMA"):
        return warp.product_shape(flags)[0] // 4
    if op == "LDSM":
        return transfers.matrix_count(flags)
    if op in ("LD", "LDG", "LDS", "LDL", "LDC", "MOV"):
        return transfers.access_words(flags)
    return 2 if "WIDE" in flags or (op == "CS2R" and "32" not in flags) else 1


@cache
def decode(op, flags, operands):
    if op in _NO_EFFECT:
        return Decoded(lambda *_: (), (), [])
    if op not in _FUNCTIONS:
        op = op.removeprefix("U")  # on the uniform datapath, which computes once for a warp
    if op not in _FUNCTIONS:
        raise NotImplementedError(f"the instruction {op}")
    function, names = _FUNCTIONS[op], [operand.name for operand in operands]
    if op in transfers.STORES:
        return Decoded(function, operands, [])
    if op == "R2P":
        return Decoded(function, operands[1:], list(integers.predicates_in(operands[-1]).values()))
    if op in ("VOTE", "VOTEU"):
        return Decoded(function, operands[-1:], ["RZ", *names[:-1]][-2:])
    if op == "LOP3" and operands[0].is_predicate:
        return Decoded(integers.logic_and_test, operands[2:], names[:2])
    if op in _TWO_OUTPUTS:
        return Decoded(function, operands[2:], names[:2])
    outputs, sources = [following(names[0], step) for step in range(_width(op, flags))], list(operands[1:])
    while sources[0].is_predicate:  # carries
        outputs.append(sources.pop(0).name)
    return Decoded(function, tuple(sources), outputs)
