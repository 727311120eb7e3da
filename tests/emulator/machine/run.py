"""Stepping threads through a kernel: branches, barriers and calls."""

import math

import numpy as np

from tests.emulator.machine.decode import decode
from tests.emulator.machine.memory import SharedMemory
from tests.emulator.machine.threads import Fault, Threads, Unknown

CONTROL = {"BRA", "CALL", "RET", "EXIT", "BAR", "WARPSYNC"}
_THREADS_AT_ONCE = 1 << 15  # so that the registers stay in the CPU's cache


def _simplest(mask):
    """True for all threads, False for none, or else the mask."""
    if isinstance(mask, bool):
        return mask
    count = np.count_nonzero(mask)
    return mask if 0 < count < mask.size else bool(count)


def _both(a, b):
    return _simplest(b if a is True else a & b)


def _without(mask, taken):
    return False if taken is mask else _both(mask, ~taken)


def _join(groups, at, mask):
    if mask is not False:
        groups[at] = _simplest(groups[at] | mask) if at in groups else mask


def _execute(threads, instruction, on):
    function, sources, outputs = decode(instruction.op, instruction.flags, instruction.operands)
    threads.active = on
    try:
        results = list(zip(outputs, function(threads, instruction.flags, *sources) or ()))
    except Unknown:
        results = [(name, None) for name in outputs]
    for name, value in results:
        threads.write(name, value)


def _guarded(threads, instruction, active):
    """The active threads that the instruction's predicates let through."""
    on = _both(active, threads.bits(instruction.guard)) if instruction.guard else active
    if instruction.op in CONTROL and instruction.operands and instruction.operands[0].is_predicate:
        return _both(on, threads.bits(instruction.operands[0]))
    # BRA.DIV is taken by a warp that has split, and here none has where it matters.
    return False if "DIV" in instruction.flags else on


class Walk:
    """Threads that take different sides of a branch form groups, and the group that is furthest behind runs first.

    Groups join when they reach the same instruction. At a barrier they stop until no other group can run.
    """

    def __init__(self, code, threads):
        self._code, self._threads = code, threads
        self._exited = np.zeros((1, 1), bool)

    def __iter__(self):
        """Before each instruction runs: the instruction, the threads that reach it, and those that it runs in."""
        return self._from(0, True)

    def _from(self, start, mask):
        ready, at_warp_barrier, at_barrier = {start: mask}, {}, {}
        while ready or at_warp_barrier or at_barrier:
            if not ready and at_warp_barrier:
                ready, at_warp_barrier = at_warp_barrier, {}
            elif not ready:
                ready, at_barrier = self._release(at_barrier), {}
            at = min(ready)
            active, instruction = ready.pop(at), self._code.instructions[at]
            try:
                on = yield from self._step(instruction, active)
            except (Fault, Unknown, NotImplementedError) as error:
                raise type(error)(f"{error}, at {16 * at:#06x}: {instruction}") from error
            passes = instruction.op == "WARPSYNC" and self._threads.are_whole_warps(on)
            if on is False or passes or instruction.op not in CONTROL:
                _join(ready, at + 1, active)
                continue
            _join(ready, at + 1, _without(active, on))
            if instruction.op in ("BAR", "WARPSYNC"):
                _join(at_barrier if instruction.op == "BAR" else at_warp_barrier, at + 1, on)
            elif instruction.op == "EXIT":
                self._exited = self._exited | on
            elif instruction.op != "RET":
                label = instruction.operands[-1].name.strip("`()")
                if label.startswith("$"):  # a subroutine, where other calls only stand in for a branch
                    yield from self._from(self._code.labels[label], on)
                    _join(ready, at + 1, on)
                else:
                    _join(ready, self._code.labels[label], on)

    def _step(self, instruction, active):
        threads = self._threads
        try:
            on = _guarded(threads, instruction, active)
        except Unknown:
            if instruction.op in CONTROL:
                raise
            yield instruction, active, False
            threads.values |= dict.fromkeys(decode(instruction.op, instruction.flags, instruction.operands).outputs)
            return False
        yield instruction, active, on
        if on is not False and instruction.op not in CONTROL:
            _execute(threads, instruction, on)
        return on

    def _release(self, groups):
        threads = self._threads
        for mask in groups.values():
            blocks = np.broadcast_to(mask, threads.shape).any(1)
            if not np.broadcast_to(mask | self._exited, threads.shape)[blocks].all():
                raise Fault("the threads of a block wait at different barriers")
            if threads.shared:
                threads.shared.barrier(blocks)
        return groups


def with_memory(code, launch, blocks, memory):
    threads = Threads(code, launch, blocks)
    threads.memory, threads.shared = memory, SharedMemory(threads.shape, code.shared + launch.shared)
    return threads


def run(code, launch, memory):
    """Runs a launch on a GlobalMemory, or raises a Fault."""
    blocks, step = range(math.prod(launch.grid)), max(_THREADS_AT_ONCE // math.prod(launch.block), 1)
    with np.errstate(all="ignore"):  # threads that are switched off compute on anything
        for first in blocks[::step]:
            for _ in Walk(code, with_memory(code, launch, blocks[first : first + step], memory)):
                pass
