"""Floating-point instructions and conversions."""

from functools import reduce

import numpy as np

from tests.emulator.machine.integers import COMPARISONS, connect, int8_pair

TANH_ERROR = 2.0**-11  # relative; the most that the PTX manual allows tanh.approx
_TO_WHOLE = {"FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}


def _result(value):
    return [value.astype(np.float32, copy=False).view(np.uint32)]


def _rounded(exact, flags):
    """From float64, to nearest unless a flag says otherwise."""
    value = exact.astype(np.float32)
    if "RZ" in flags:
        value = np.where(np.abs(value) > np.abs(exact), np.nextafter(value, np.float32(0)), value)
    elif "RM" in flags:
        value = np.where(value > exact, np.nextafter(value, np.float32(-np.inf)), value)
    elif "RP" in flags:
        value = np.where(value < exact, np.nextafter(value, np.float32(np.inf)), value)
    return _saturated(value, flags)


def _saturated(value, flags):
    return _result(np.fmin(np.fmax(value, 0), 1) if "SAT" in flags else value)


def _whole(value, flags):
    return next((_TO_WHOLE[flag] for flag in flags if flag in _TO_WHOLE), np.rint)(value)


def _packed(low, high):
    low, high = (half.astype(np.float16).view(np.uint16).astype(np.uint32) for half in (low, high))
    return [high << 16 | low]


def _halves(threads, operands):
    """Each operand's low and high float16. A constant is written as two numbers, the high one first."""
    found, rest = [], list(operands)
    while rest:
        first = rest.pop(0)
        if first.part == "F32":
            found.append([threads.real(first._replace(part=""))] * 2)
        elif first.name[0] in "RUc":
            parts = (first.part or "H1_H0").split("_")
            found.append([threads.real(first._replace(part=part)) for part in reversed(parts)])
        else:
            found.append([threads.real(rest.pop(0)), threads.real(first)])
    return found


def add(threads, flags, a, b):
    if {"RZ", "RM", "RP"} & set(flags):
        return _rounded(threads.real(a).astype(np.float64) + threads.real(b), flags)
    return _saturated(threads.real(a) + threads.real(b), flags)


def multiply(threads, flags, a, b):
    factor = {"D2": 0.5, "D4": 0.25, "D8": 0.125, "M2": 2, "M4": 4, "M8": 8}.get(flags[-1] if flags else "", 1)
    return _rounded(threads.real(a).astype(np.float64) * threads.real(b) * factor, flags)


def multiply_add(threads, flags, a, b, c):
    return _rounded(threads.real(a).astype(np.float64) * threads.real(b) + threads.real(c), flags)


def extreme(threads, flags, a, b, smaller):
    a, b = threads.real(a), threads.real(b)
    return _result(np.where(threads.bits(smaller), np.fmin(a, b), np.fmax(a, b)))


def select(threads, flags, a, b, first):
    return _result(np.where(threads.bits(first), threads.real(a), threads.real(b)))


def compare(threads, flags, a, b, other):
    """A comparison that ends in U also holds if either side is NaN."""
    a, b = threads.real(a), threads.real(b)
    unordered = np.isnan(a) | np.isnan(b)
    if flags[0] in ("NAN", "NUM"):
        return connect(threads, flags, unordered == (flags[0] == "NAN"), other)
    return connect(threads, flags, np.where(unordered, flags[0].endswith("U"), COMPARISONS[flags[0][:2]](a, b)), other)


def check_division(threads, flags, a, b):
    """Whether a quotient needs the slow path. The hardware's bounds are wider, and both paths round alike."""
    a, b = np.abs(threads.real(a)), np.abs(threads.real(b))
    return [~((a > 2.0**-60) & (a < 2.0**60) & (b > 2.0**-60) & (b < 2.0**60))]


def _worst_tanh(x):
    """Always off by the most that is allowed. Like a table's error, its sign is the same for neighbouring inputs."""
    interval = x.view(np.uint32) >> 17
    sign = (interval * np.uint32(2654435761) >> 31).astype(np.float32) * 2 - 1
    return np.tanh(x) * (1 + np.float32(TANH_ERROR) * sign)


def special(threads, flags, a):
    functions = {"RCP": np.reciprocal, "RSQ": lambda x: x**-0.5, "EX2": np.exp2, "TANH": _worst_tanh}
    functions |= {"SIN": lambda turns: np.sin(2 * np.pi * turns), "COS": lambda turns: np.cos(2 * np.pi * turns)}
    return _result(functions[flags[0]](threads.real(a)))


def round_to_whole(threads, flags, a):
    return _result(_whole(threads.real(a), flags))


def to_integer(threads, flags, a):
    kind = {"U32": np.uint32, "S8": np.int8}.get(next((flag for flag in flags if flag[0] in "US"), ""), np.int32)
    whole = np.nan_to_num(_whole(threads.real(a), flags).astype(np.float64))
    return [whole.clip(np.iinfo(kind).min, np.iinfo(kind).max).astype(np.int64).astype(np.uint32)]


def from_integer(threads, flags, a):
    kinds = {"U32": np.uint32, "U16": np.uint16, "S16": np.int16, "U8": np.uint8, "S8": np.int8}
    shift = int(a.part[1]) * (8 if a.part[0] == "B" else 16) if a.part else 0
    value = (threads.bits(a) >> shift).astype(next((kinds[flag] for flag in flags if flag in kinds), np.int32))
    return _rounded(value.astype(np.float64), flags)


def pack_halves(threads, flags, high, low):
    assert "PACK_AB" in flags and "BF16" not in flags
    values = threads.real(low), threads.real(high)
    return _packed(*(np.maximum(value, 0) if "RELU" in flags else value for value in values))


def narrow(threads, flags, a):
    assert flags == ("F16", "F32")
    return _packed(threads.real(a), np.zeros((1, 1)))


def pack_int8(threads, flags, high, low, earlier):
    assert flags[:2] == ("S8", "F32")
    return [int8_pair(*(np.nan_to_num(np.rint(threads.real(each))) for each in (high, low)), threads.bits(earlier))]


def half_add(threads, flags, *operands):
    a, b = _halves(threads, operands)
    if "F32" in flags:  # how a float16 is widened
        return _result(a[0] + b[0])
    return _packed(a[0] + b[0], a[1] + b[1])


def half_multiply(threads, flags, *operands):
    return _packed(*(a * b for a, b in zip(*_halves(threads, operands))))


def half_multiply_add(threads, flags, *operands):
    """With two zero factors, this is how a constant is loaded on an idle pipe."""
    return _packed(*(a.astype(np.float64) * b + c for a, b, c in zip(*_halves(threads, operands))))


def half_extreme(threads, flags, *operands):
    smaller = threads.bits(operands[-1])
    sides = zip(*_halves(threads, operands[:-1]))
    return _packed(*(np.where(smaller, reduce(np.fmin, side), reduce(np.fmax, side)) for side in sides))


INSTRUCTIONS = {
    "FADD": add,
    "FMUL": multiply,
    "FFMA": multiply_add,
    "FMNMX": extreme,
    "FSEL": select,
    "FSETP": compare,
    "FCHK": check_division,
    "MUFU": special,
    "FRND": round_to_whole,
    "F2I": to_integer,
    "I2F": from_integer,
    "I2FP": from_integer,
    "F2FP": pack_halves,
    "F2F": narrow,
    "F2IP": pack_int8,
    "HADD2": half_add,
    "HMUL2": half_multiply,
    "HFMA2": half_multiply_add,
    "HMNMX2": half_extreme,
    "VHMNMX": half_extreme,
}
