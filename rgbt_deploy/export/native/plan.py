"""Cutting a network's operations into launches."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from rgbt_deploy.errors import UnsupportedOperator
from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.calls import Call
from rgbt_deploy.export.native.chain_calls import chain_call
from rgbt_deploy.export.native.chains import Chain
from rgbt_deploy.export.native.compiler import compile_sources
from rgbt_deploy.export.native.gpus import rates_of
from rgbt_deploy.export.native.search import Candidate, Search
from rgbt_deploy.export.native.single_calls import single_call
from rgbt_deploy.export.native.tiling import Tiling
from rgbt_deploy.runtime.cuda.device import GPU
from rgbt_deploy.spec.model import ModelSpec

_LONGEST_CHAIN = 8
_HOPELESS = 1.6  # a chain that costs so many times its best parts is not made longer
_SPARE_REGISTERS = 8  # more, after each kernel that spills
_ATTEMPTS = 6


class Option(NamedTuple):
    """A launch that some consecutive operations could be."""

    ops: range
    chain: Chain | None  # or else it is one operation that has no tilings
    candidates: list[Candidate]  # best first
    spilled: tuple[Tiling, ...] = ()  # those that turned out to need too many registers


def _signature(chain: Chain) -> tuple:
    """The same for chains that differ only in their weights, as those of the two sensors do."""
    numbers: dict[ir.Map, int] = {}

    def of_map(x: ir.Map) -> tuple:
        return numbers.setdefault(x, len(numbers)), x.size, x.stored.size, x.channels, x.scale > 0, x in chain.stored

    def of_op(op: ir.Windowed) -> tuple:
        maps = [tuple(map(of_map, each)) for each in (op.inputs, op.reads, op.outputs)]
        return type(op), op.window, op.activation, op.size, op.channels, getattr(op, "decode", None), *maps

    return tuple(map(of_op, chain.ops))


def cheapest(costs: Mapping[range, float], whole: range) -> list[range]:
    """The runs that cover the whole at the least cost."""
    best: dict[int, tuple[float, list[range]]] = {whole.start: (0, [])}
    for ops in sorted(costs, key=lambda ops: ops.stop):
        if ops.start in best:
            so_far, earlier = best[ops.start]
            if ops.stop not in best or so_far + costs[ops] < best[ops.stop][0]:
                best[ops.stop] = so_far + costs[ops], [*earlier, ops]
    return best[whole.stop][1]


class Planner:
    def __init__(self, network: ir.Network, gpu: GPU, spec: ModelSpec) -> None:
        self.network = network
        self.gpu = gpu
        self.spec = spec
        self.options: dict[range, Option] = {}
        self._found: dict[tuple, list[Candidate]] = {}
        self._last_reader = {x.stored: index for index, op in enumerate(network.ops) for x in op.reads}
        self._least = [0.0]  # the cost of the operations before each
        for stop in range(1, len(network.ops) + 1):
            self._find_options(stop)

    def _find_options(self, stop: int) -> None:
        """Those that end there, from the shortest up."""
        least = math.inf
        for start in reversed(range(max(stop - _LONGEST_CHAIN, 0), stop)):
            to_beat = least - self._least[start]
            option = self._option(range(start, stop), to_beat)
            if option:
                self.options[option.ops] = option
                least = min(least, self._least[start] + self.cost(option))
                if self.cost(option) > _HOPELESS * to_beat:
                    break
        if least == math.inf:
            raise UnsupportedOperator(
                f"A layer of {self.network.ops[stop - 1].channels} channels does not fit {self.gpu.name} in the native "
                "engine. Use TensorRT or ONNX Runtime: --format engine,onnx."
            )
        self._least.append(least)

    def chain(self, ops: range) -> Chain | None:
        members = self.network.ops[ops.start : ops.stop]
        return Chain.of(members, {y for op in members for y in op.outputs if self._last_reader[y] >= ops.stop})

    def _option(self, ops: range, to_beat: float) -> Option | None:
        if len(ops) == 1 and not isinstance(self.network.ops[ops.start], ir.Windowed):
            return Option(ops, None, [])
        chain = self.chain(ops)
        if chain is None:
            return None
        key = _signature(chain)
        if key not in self._found:
            self._found[key] = Search(chain, self.gpu, self.spec).candidates(to_beat)
        return Option(ops, chain, self._found[key]) if self._found[key] else None

    def without_spill(self, option: Option) -> list[Option]:
        """In place of one whose best tiling spills: tilings with more registers to spare, or else shorter chains."""
        if option.chain is None:
            return []
        spilled = *option.spilled, option.candidates[0].tiling
        if len(spilled) <= _ATTEMPTS:
            found = Search(option.chain, self.gpu, self.spec, _SPARE_REGISTERS * len(spilled)).candidates()
            if others := [each for each in found if each.tiling not in spilled]:
                return [Option(option.ops, option.chain, others, spilled)]
        if len(option.ops) == 1:
            return []
        costs = {ops: self.cost(each) for ops, each in self.options.items() if ops != option.ops}
        return [self.options[ops] for ops in cheapest(costs, option.ops)]

    def cost(self, option: Option) -> float:
        return option.candidates[0].cost if option.chain else 2 * rates_of(self.gpu).launch

    def best(self, launch_weight: float = 1) -> list[Option]:
        """By the estimate. A weight above 1 makes launches dearer, and so chains longer."""
        extra = (launch_weight - 1) * rates_of(self.gpu).launch
        costs = {ops: self.cost(option) + extra for ops, option in self.options.items()}
        return [self.options[ops] for ops in cheapest(costs, range(len(self.network.ops)))]

    def cycles(self) -> float:
        """Of the best plan, on one stream."""
        return sum(option.candidates[0].cycles if option.chain else self.cost(option) for option in self.best())

    def call(self, option: Option, rank: int = 0) -> Call:
        if option.chain is None:
            return single_call(self.network.ops[option.ops.start], self.spec.dtype, self.gpu, self.spec.batch)
        return chain_call(option.chain, option.candidates[rank].tiling, self.spec)


def likeliest_calls(planner: Planner) -> list[Call]:
    """The best plan by the estimate. Only compiling shows whether a kernel's registers spill."""
    unsettled = planner.best()
    calls: dict[int, Call] = {}  # by their first operation
    while unsettled:
        tried = [planner.call(option) for option in unsettled]
        calls |= {option.ops.start: call for option, call in zip(unsettled, tried)}
        compiled = compile_sources((call.source for call in tried), planner.gpu.arch)
        spilling = [option for option, call in zip(unsettled, tried) if compiled[call.source].spills]
        unsettled = [other for option in spilling for other in planner.without_spill(option)]
    return [calls[start] for start in sorted(calls)]
