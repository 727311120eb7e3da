"""When each operation may run, and where each buffer lives.

Branches that do not depend on each other go on different lanes (streams), which the captured graph runs side by side.
Memory is reused only where the data flow already orders the two uses, so reuse never holds a branch up.
"""

from typing import NamedTuple

from rgbt_deploy.export.native.ir import Map, Network, Op

ALIGNMENT = 256


class Turn(NamedTuple):
    lane: int
    after: list[int]  # operations on other lanes to wait for


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def ancestry(ops: list[Op]) -> list[set[int]]:
    """For each operation, all that must finish before it starts."""
    ancestors: list[set[int]] = []
    written: dict[Map, list[tuple[int, Map]]] = {}
    for index, op in enumerate(ops):
        direct = {writer for x in op.inputs for writer, y in written.get(x.buffer, []) if x.overlaps(y)}
        ancestors.append(direct.union(*(ancestors[writer] for writer in direct)))
        for y in op.outputs:
            written.setdefault(y.buffer, []).append((index, y))
    return ancestors


def assign_lanes(ancestors: list[set[int]]) -> list[Turn]:
    turns, tails = [], list[int]()
    for index, before in enumerate(ancestors):
        direct = before.difference(*(ancestors[other] for other in before))
        # Only a lane whose last operation must precede this one anyway, or the lane would add a false dependency.
        free = [lane for lane, tail in enumerate(tails) if tail in before]
        lane = max(free, key=lambda lane: (tails[lane] in direct, -lane), default=len(tails))
        turns.append(Turn(lane, sorted(direct - set(tails[lane : lane + 1]))))
        tails[lane : lane + 1] = [index]
    return turns


def place_buffers(network: Network, ancestors: list[set[int]], element_bytes: int) -> tuple[dict[Map, int], int]:
    """Each buffer's offset in one arena, and the arena's size. `element_bytes` counts the whole batch."""
    users: dict[Map, set[int]] = {network.input: {-1}}  # never finished with, so that the network can run again
    finished_first: dict[Map, set[int]] = {network.input: set()}  # what precedes every write to a buffer
    for index, op in enumerate(network.ops):
        for x in (*op.inputs, *op.outputs):
            users.setdefault(x.buffer, set()).add(index)
        for y in op.outputs:
            finished_first[y.buffer] = finished_first.get(y.buffer, ancestors[index]) & ancestors[index]

    sizes = {buffer: aligned(buffer.pixels * buffer.channels * element_bytes) for buffer in users}
    offsets: dict[Map, int] = {}
    for buffer in sorted(sizes, key=lambda buffer: -sizes[buffer]):
        taken = sorted(
            (offset, offset + sizes[other])
            for other, offset in offsets.items()
            if not (users[other] <= finished_first[buffer] or users[buffer] <= finished_first[other])
        )
        offset = 0
        for start, end in taken:
            if offset + sizes[buffer] > start:
                offset = max(offset, end)
        offsets[buffer] = offset
    return offsets, max(offsets[buffer] + sizes[buffer] for buffer in offsets)
