"""When each launch may run, and where each map lives.

Branches that do not depend on each other go on different CUDA streams, which the captured graph runs side by side.
Memory is reused only where the data flow already orders the two uses, so reuse never holds a branch up.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.frames.geometry import round_up

ALIGNMENT = 256
Key = TypeVar("Key")


class MapUser(Protocol):
    """A launch, by the maps that it reads from global memory and writes to it."""

    @property
    def reads(self) -> list[Map]: ...

    @property
    def writes(self) -> list[Map]: ...


class Turn(NamedTuple):
    stream: int
    after: list[int]  # launches on other streams to wait for


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)


def pack_ranges(sizes: dict[Key, int], coexist: Callable[[Key, Key], bool]) -> tuple[dict[Key, int], int]:
    """An offset for each size, and the total. Those that never coexist may overlap."""
    offsets: dict[Key, int] = {}
    for key in sorted(sizes, key=lambda key: -sizes[key]):
        taken = sorted((offset, offset + sizes[other]) for other, offset in offsets.items() if coexist(key, other))
        offset = 0
        for start, end in taken:
            if offset + sizes[key] > start:
                offset = max(offset, end)
        offsets[key] = offset
    return offsets, max((offsets[key] + sizes[key] for key in offsets), default=0)


def ancestry(launches: Sequence[MapUser]) -> list[set[int]]:
    """For each launch, all that must finish before it starts."""
    ancestors: list[set[int]] = []
    writers: dict[Map, int] = {}
    for index, launch in enumerate(launches):
        direct = {writers[x] for x in launch.reads if x in writers}
        ancestors.append(direct.union(*(ancestors[writer] for writer in direct)))
        writers |= dict.fromkeys(launch.writes, index)
    return ancestors


def assign_streams(ancestors: list[set[int]]) -> list[Turn]:
    turns = []
    last_launch: list[int] = []  # on each stream
    for index, before in enumerate(ancestors):
        direct = before.difference(*(ancestors[other] for other in before))
        # Only a stream whose last launch must precede this one anyway, or the stream would add a false dependency.
        free = [stream for stream, last in enumerate(last_launch) if last in before]
        continuing = [stream for stream in free if last_launch[stream] in direct]
        if free:
            stream = min(continuing or free)
            direct.discard(last_launch[stream])  # the stream's own order takes care of that one
            last_launch[stream] = index
        else:
            stream = len(last_launch)
            last_launch.append(index)
        turns.append(Turn(stream, sorted(direct)))
    return turns


def place_maps(
    launches: Sequence[MapUser], ancestors: list[set[int]], size_of: Callable[[Map], int]
) -> tuple[dict[Map, int], int]:
    """Each map's offset in one arena, and the arena's size."""
    users: dict[Map, set[int]] = {}
    finished_first: dict[Map, set[int]] = {}  # what precedes the write to a map
    for index, launch in enumerate(launches):
        for x in (*launch.reads, *launch.writes):
            users.setdefault(x, set()).add(index)
        finished_first |= dict.fromkeys(launch.writes, ancestors[index])

    def coexist(a: Map, b: Map) -> bool:
        if a not in finished_first or b not in finished_first:  # the frames stay, so that the network can run again
            return True
        return not (users[a] <= finished_first[b] or users[b] <= finished_first[a])

    return pack_ranges({x: aligned(size_of(x)) for x in users}, coexist)
