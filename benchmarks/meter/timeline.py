"""The cycles that one warp needs on an idle multiprocessor, from the compiler's own stall counts and scoreboards."""

from collections import Counter

from tests.emulator.machine.code import Instruction

_NEAR = 28  # cycles for shared memory, the L1 cache and the special functions
_BARRIER = 20
_SCOREBOARDS = 6


class Timeline:
    def __init__(self, latency: int) -> None:
        self.now = 0.0
        self.waited = 0.0  # of those cycles, for global memory
        self._latency = latency
        self._scoreboards = [(0.0, False)] * _SCOREBOARDS  # when each clears, and whether global memory decides that
        self._copied = 0.0  # when the asynchronous copies so far will have landed
        self._groups: list[float] = []
        self._pipes = Counter[str]()  # when each is free

    def _wait(self, until: float, for_memory: bool) -> None:
        if for_memory:
            self.waited += max(until - self.now, 0)
        self.now = max(self.now, until)

    def issue(self, instruction: Instruction, in_l1: bool, pipe: str, cycles: float) -> None:
        """`in_l1` is whether a global load hits. The instruction occupies `pipe`, if any, for `cycles`."""
        op, control = instruction.op, instruction.control
        stall, signalled, awaited = control & 15, control >> 5 & 7, control >> 11
        for board in range(_SCOREBOARDS):
            if awaited >> board & 1:
                self._wait(*self._scoreboards[board])
        if pipe:
            self._wait(self._pipes[pipe], False)
            self._pipes[pipe] = self.now + cycles
        if op == "LDGSTS":
            self._copied = max(self._copied, self.now + (_NEAR if in_l1 else self._latency))
        elif op == "LDGDEPBAR":
            self._groups.append(self._copied)
        elif op == "DEPBAR" and instruction.operands[0].name == "SB0":
            landed = max(len(self._groups) - int(instruction.operands[1].name, 16), 0)
            self._wait(max(self._groups[:landed], default=0), True)
        elif signalled < _SCOREBOARDS:
            far = op in ("LDG", "LD", "ATOMG") and not in_l1
            done = self.now + (self._latency if far else _NEAR), far
            self._scoreboards[signalled] = max(self._scoreboards[signalled], done)
        self.now += max(stall, 1) + (_BARRIER if op == "BAR" else 0)
