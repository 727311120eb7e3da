"""Integer and logic instructions. Each function gives the results in the order of the instruction's outputs."""

import operator

import numpy as np

from tests.emulator.machine.threads import following, word

COMPARISONS = {name.upper(): getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
CONNECTIVES = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_WORD = 0xFFFFFFFF


def _low(value):
    return value.astype(np.uint32)


def _unsigned(threads, operand):
    """With room for a carry. A negation is ~x + 1, which carries if x is 0."""
    if operand.sign == "-":
        return (~threads.raw(operand.name)).astype(np.int64) + 1
    return threads.bits(operand).astype(np.int64)


def _with_carries(total):
    yield _low(total)
    yield total > _WORD
    yield total >> 32 > 1


def _truth_table(table, a, b, c):
    """Bit 4a + 2b + c of the table is the result."""
    result = a ^ a
    for index in range(8):
        if table >> index & 1:
            result = result | (a if index & 4 else ~a) & (b if index & 2 else ~b) & (c if index & 1 else ~c)
    return result


def _bits_of(value):
    return value[..., None] >> np.arange(32, dtype=np.uint32) & 1


def move(threads, flags, source, *_):
    return [threads.bits(source), threads.raw(following(source.name, 1))] if "64" in flags else [threads.bits(source)]


def clear_pair(threads, flags, source):
    return [threads.bits(source)] * 2


def add(threads, flags, *terms):
    """With the flag X, the last terms are carries."""
    return _with_carries(sum(_unsigned(threads, term) for term in terms))


def multiply_add(threads, flags, a, b, c, *carry):
    if "WIDE" not in flags and "HI" not in flags:
        total = threads.bits(a) * threads.bits(b) + threads.bits(c)
        return [total + threads.bits(*carry) if carry else total]
    product = threads.integer(a, flags).astype(np.int64) * threads.integer(b, flags)
    addend = -threads.long(c.name) if c.sign else threads.long(c.name)
    total = product + addend + (threads.bits(*carry) if carry else 0)
    overflow = total.view(np.uint64) < addend.view(np.uint64)
    return [_low(total >> 32), overflow] if "HI" in flags else [_low(total), _low(total >> 32), overflow]


def shift_add(threads, flags, a, b, *rest):
    """(a << n) + b. With the flag HI, b is added to the high word of the shifted pair (c, a)."""
    rest = list(rest)
    carry = threads.bits(rest.pop()) if "X" in flags else 0
    by = int(rest.pop().name, 16)
    if "HI" not in flags:
        shifted = _unsigned(threads, a) << by & _WORD
    elif "SX32" in flags:
        shifted = threads.signed(a).astype(np.int64) >> 32 - by & _WORD
    else:
        shifted = (threads.bits(rest[0]).astype(np.int64) << 32 | threads.bits(a)) >> 32 - by & _WORD
    return _with_carries(shifted + _unsigned(threads, b) + carry)


def funnel_shift(threads, flags, low, by, high):
    direction, width = flags[0], 64 if {"U64", "S64"} & set(flags) else 32
    pair = threads.bits(high).astype(np.uint64) << np.uint64(32) | threads.bits(low)
    amount = threads.bits(by) & width - 1 if "W" in flags else np.minimum(threads.bits(by), width)
    if direction == "L":
        moved = pair << amount
    elif {"S32", "S64"} & set(flags):
        moved = (pair.view(np.int64) >> amount).view(np.uint64)
    else:
        moved = pair >> amount
    return [_low(moved >> np.uint64(32) if "HI" in flags else moved)]


def logic(threads, flags, a, b, c, table, _):
    return [_truth_table(int(table.name, 16), *(threads.known_bits(each.name) for each in (a, b, c)))]


def logic_and_test(threads, flags, *operands):
    (value,) = logic(threads, flags, *operands)
    return [(value != 0) | threads.bits(operands[-1]), value]


def predicate_logic(threads, flags, a, b, c, *tables):
    return [_truth_table(int(table.name, 16), *map(threads.bits, (a, b, c))) for table in tables]


def connect(threads, flags, holds, other):
    connective = next(CONNECTIVES[flag] for flag in flags if flag in CONNECTIVES)
    return [connective(holds, threads.bits(other)), connective(~holds, threads.bits(other))]


def compare(threads, flags, a, b, other, *low_words):
    """With the flag EX, these are the high words of two pairs, and the low words' result decides a tie."""
    a, b = threads.integer(a, flags), threads.integer(b, flags)
    holds = COMPARISONS[flags[0]](a, b)
    if low_words:
        holds = np.where(a == b, threads.bits(*low_words), holds)
    return connect(threads, flags, holds, other)


def select(threads, flags, a, b, first):
    return [np.where(threads.bits(first), threads.bits(a), threads.bits(b))]


def _extreme(threads, a, b, smaller):
    return [np.where(threads.bits(smaller), np.minimum(a, b), np.maximum(a, b)).view(np.uint32)]


def extreme(threads, flags, a, b, smaller):
    return _extreme(threads, threads.integer(a, flags), threads.integer(b, flags), smaller)


def add_then_extreme(threads, flags, a, b, c, smaller):
    total = threads.integer(a, flags) + threads.integer(b, flags)
    return _extreme(threads, total, threads.integer(c, flags), smaller)


def absolute(threads, flags, a):
    return [np.abs(threads.signed(a)).view(np.uint32)]


def extend(threads, flags, a, width):
    spare = 32 - int(width.name, 16)
    return [(threads.integer(a, flags) << spare >> spare).view(np.uint32)]


def permute_bytes(threads, flags, low, picks, high):
    """Each four bits of `picks` choose one of the eight bytes, or with the fourth bit its sign."""
    pair = threads.known_bits(high.name).astype(np.int64) << 32 | threads.known_bits(low.name)
    result = 0
    for place in range(4):
        pick = threads.bits(picks) >> 4 * place & 15
        byte = pair >> 8 * (pick & 7) & 255
        result = result | np.where(pick & 8, (byte >> 7) * 255, byte) << 8 * place
    return [_low(result)]


def count_bits(threads, flags, a):
    return [_low(_bits_of(threads.bits(a)).sum(2))]


def highest_bit(threads, flags, a):
    """Its place, or with the flag SH the shift that would make it the top bit. -1 if there is none."""
    value = threads.bits(a)
    place = np.frexp(value.astype(np.float64))[1] - 1
    return [_low(np.where(value != 0, 31 - place, -1) if "SH" in flags else place)]


def reverse_bits(threads, flags, a):
    return [_low((_bits_of(threads.bits(a)) << np.arange(31, -1, -1)).sum(2))]


def dot_product(threads, flags, halves, small, addend):
    assert flags == ("2A", "LO", "U16", "U8")
    a, b = threads.bits(halves), threads.bits(small)
    return [(a & 0xFFFF) * (b & 255) + (a >> 16) * (b >> 8 & 255) + threads.bits(addend)]


def pack_int8(threads, flags, high, low, earlier):
    assert flags == ("S8", "S32", "SAT")
    return [int8_pair(threads.signed(high), threads.signed(low), threads.bits(earlier))]


def int8_pair(high, low, earlier):
    """Two saturated bytes, below the low half of `earlier`."""
    high, low = (value.clip(-128, 127).astype(np.int8).view(np.uint8).astype(np.uint32) for value in (high, low))
    return earlier << 16 | high << 8 | low


def predicates_in(mask):
    """The predicates that a mask names, by their bit."""
    return {bit: f"P{bit % 8}" for bit in range(32) if int(mask.name, 16) >> bit & 1}


def from_predicates(threads, flags, _, others, mask):
    shift = 8 * int(flags[0][1]) if flags else 0
    value = threads.known_bits(others.name) & ~(threads.bits(mask) << shift)
    for bit, name in predicates_in(mask).items():
        value = value | word(1 << bit + shift) * threads.known_bits(name)
    return [value]


def to_predicates(threads, flags, source, mask):
    shift = 8 * int(source.part[1]) if source.part else 0
    return [threads.raw(source.name) >> bit + shift & 1 != 0 for bit in predicates_in(mask)]


INSTRUCTIONS = {
    **dict.fromkeys(("MOV", "S2R", "S2UR", "R2UR", "LDC"), move),
    **dict.fromkeys(("IADD3", "VIADD"), add),
    **dict.fromkeys(("IMNMX", "VIMNMX"), extreme),
    "CS2R": clear_pair,
    "IMAD": multiply_add,
    "LEA": shift_add,
    "SHF": funnel_shift,
    "LOP3": logic,
    "PLOP3": predicate_logic,
    "ISETP": compare,
    "SEL": select,
    "VIADDMNMX": add_then_extreme,
    "IABS": absolute,
    "SGXT": extend,
    "PRMT": permute_bytes,
    "POPC": count_bits,
    "FLO": highest_bit,
    "BREV": reverse_bits,
    "IDP": dot_product,
    "I2IP": pack_int8,
    "P2R": from_predicates,
    "R2P": to_predicates,
}
