"""Fusions that save a launch and a map's trip through memory, but constrain the tiles and so may not pay.

Each rule proposes replacements that do not overlap. The tuner keeps those that time faster.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.ir import Fused, Map, Op
from rgbt_deploy.export.native.values import POINT

Proposal = dict[Op, Op | None]  # what takes each operation's place in the order
Judge = Callable[[ir.Network, list[Proposal]], Sequence[bool]]


class _Flow:
    def __init__(self, ops: list[Op], widest: int) -> None:
        self.ops, self.widest = ops, widest
        self.writers = {y: op for op in ops for y in op.outputs}
        self._reads: dict[Map, list[tuple[Op, Map]]] = defaultdict(list)
        for op in ops:
            for x in op.inputs:
                self._reads[x.buffer].append((op, x))

    def only_reader(self, y: Map) -> Op | None:
        readers = [op for op, x in self._reads[y.buffer] if x.overlaps(y)]
        return readers[0] if len(readers) == 1 else None

    def pointwise_reader(self, y: Map, x: Map) -> Fused | None:
        """The 1x1 convolution of `x` that alone reads `y`, if nothing is fused in front of it yet."""
        reader = _as_fused(self.only_reader(y))
        if (
            reader
            and reader.main.window == POINT
            and reader.main.inputs[0] is x
            and not (reader.first or reader.coarse)
        ):
            return reader
        return None


def _as_fused(op: Op | None) -> Fused | None:
    if isinstance(op, ir.Conv) and not op.depthwise:
        return Fused(op.inputs, op.outputs, op)
    return op if isinstance(op, Fused) else None


def _upsampling(flow: _Flow) -> Iterator[Proposal]:
    """Where an upsampled map opens a concatenation, its reader takes those channels from the small map."""
    for op in flow.ops:
        if not (isinstance(op, ir.Repeat) and op.factor == 2):
            continue
        (small,), (y,) = op.inputs, op.outputs
        whole = y.within
        fits = whole and y.offset == 0 and small.channels == y.channels and y.channels % 16 == 0
        if whole and fits and (reader := flow.pointwise_reader(y, whole)):
            rest = whole.part(y.channels, whole.channels - y.channels)
            yield {op: None, reader.main: replace(reader, inputs=[small, rest, *reader.inputs[1:]], coarse=small)}


def _depthwise(flow: _Flow) -> Iterator[Proposal]:
    for op in flow.ops:
        if isinstance(op, ir.Conv) and op.depthwise and op.bare and op.window == (3, 1, 1):
            reader = flow.pointwise_reader(op.outputs[0], op.outputs[0])
            if reader and len(reader.main.bias) <= flow.widest:  # or each column of tiles would compute it again
                yield {op: None, reader.main: replace(reader, inputs=[*op.inputs, *reader.inputs[1:]], first=op)}


def _decoding(flow: _Flow) -> Iterator[Proposal]:
    for op in flow.ops:
        if isinstance(op, ir.Decode):
            writers = [flow.writers[logits] for logits in op.inputs]
            fused = [each for each in map(_as_fused, writers) if each and len(each.outputs) == 1]
            if len(fused) == 2 and all(flow.only_reader(logits) is op for logits in op.inputs):
                decoded = (replace(each, outputs=[], decode=op) for each in fused)
                yield {op: None, **dict(zip(writers, decoded))}


def _pointwise(flow: _Flow) -> Iterator[Proposal]:
    """A tile that holds all of a convolution's channels can go straight into a 1x1 convolution."""
    taken: set[Op] = set()
    for op in reversed(flow.ops):  # so that the end of the head comes first
        head = _as_fused(op)
        if not head or not head.main.bare or head.decode:
            continue
        (y,) = head.outputs
        reader, tail = flow.only_reader(y), flow.pointwise_reader(y, y)
        if reader and tail and reader not in taken and max(y.channels, len(tail.main.bias)) <= flow.widest:
            taken.add(op)
            inputs = [*head.inputs, *tail.inputs[1:]]
            yield {
                op: None,
                reader: replace(head, inputs=inputs, outputs=tail.outputs, tail=tail.main, decode=tail.decode),
            }


def fuse(network: ir.Network, half: bool, judge: Judge) -> ir.Network:
    """`judge` says which of a rule's proposals to keep."""
    for rule in (_upsampling, _depthwise, _decoding, _pointwise):
        proposals = list(rule(_Flow(network.ops, widest=128 if half else 64)))
        changes: Proposal = {}
        for proposal, keep in zip(proposals, judge(network, proposals) if proposals else ()):
            changes |= proposal if keep else {}
        network = replace(network, ops=[new for op in network.ops if (new := changes.get(op, op))])
    return network


def keep_all(_network: ir.Network, proposals: list[Proposal]) -> list[bool]:
    """For a GPU that is not at hand. Those are small, and there memory traffic decides."""
    return [True] * len(proposals)
