"""Global and shared memory. An access is an address for each thread, and the threads that make it."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from tests.emulator.machine.threads import WARP, Fault

POISON = 0xFF  # NaN as a float, so that reading what nothing wrote shows in the result

# What is known of a byte of shared memory since the last barrier: a warp's number, counting from 1, or one of these.
_NOBODY, _SEVERAL, _ATOMICS, _IN_FLIGHT = 0, 253, 254, 255


def _items(data, size):
    """Bytes as items of an access's size, which NumPy then moves whole."""
    return data[: len(data) // size * size].view(f"V{size}")


def _check_aligned(addresses, size):
    if (addresses & size - 1).any():
        raise Fault(f"an access of {size} bytes is not aligned")


class GlobalMemory:
    def __init__(self, allocations):
        """`allocations` has the bytes at each address."""
        self._allocations, self._starts = allocations, sorted(allocations)

    def places(self, addresses, size):
        """For each allocation that is reached: its items, which of the flat addresses are in it, and their items."""
        _check_aligned(addresses, size)
        lowest, highest = int(addresses.min()), int(addresses.max())
        while True:
            start = self._starts[bisect_right(self._starts, lowest) - 1]
            data = self._allocations[start]
            end = start + len(data) - size
            if not start <= lowest <= end:
                raise Fault(f"the address {lowest:#x} is in no allocation")
            whole = highest <= end and lowest == addresses.min()
            inside = slice(None) if whole else (addresses >= start) & (addresses <= end)
            yield _items(data, size), inside, (addresses[inside] - start) // size
            if highest <= end:
                return
            lowest = int(addresses[addresses > end].min())

    def read(self, addresses, size):
        values = np.empty(len(addresses), f"V{size}")
        for items, inside, indices in self.places(addresses, size):
            values[inside] = items.take(indices)
        return values

    def write(self, addresses, values):
        for items, inside, indices in self.places(addresses, values.itemsize):
            items[indices] = values[inside]


class Access(NamedTuple):
    """Threads' accesses to shared memory. If these are (1, threads), every block makes the same ones."""

    addresses: np.ndarray
    on: np.ndarray
    size: int


class SharedMemory:
    """The shared memory of each of several blocks.

    The threads run in lockstep, which hides every race. So this remembers which warps have written and read each byte
    since the last barrier, and raises a Fault where the result would depend on the order in which warps run.
    """

    def __init__(self, shape, size):
        self._blocks, self._size, self._pitch = shape[0], size, -(-size // 16) * 16
        self._data = np.full(self._blocks * self._pitch, POISON, np.uint8)
        self._warps = (np.arange(shape[1])[None, :] // WARP + 1).astype(np.uint8)
        # For one block only, for as long as all blocks do the same.
        self._writers, self._readers = np.zeros((2, self._pitch), np.uint8)
        self._groups = np.zeros((1, shape[1]), int)  # of asynchronous copies, that each thread has committed
        self._copies = []  # those that nothing has waited for, each with its threads' group numbers

    def _indices(self, access, blocks):
        """The item of each thread that takes part, in so many blocks."""
        places = access.addresses + np.arange(blocks)[:, None] * self._pitch
        return places[np.broadcast_to(access.on, places.shape)] // access.size

    def _record(self, access):
        """The bytes' writers and readers as items, which of them are accessed, and by which warps."""
        chosen = access.addresses[access.on]
        _check_aligned(chosen, access.size)
        if chosen.max() + access.size > self._size:
            raise Fault(f"the address {chosen.max():#x} is beyond the block's {self._size} bytes of shared memory")
        if len(access.on) * self._pitch > len(self._writers):
            self._writers, self._readers = np.tile(self._writers, self._blocks), np.tile(self._readers, self._blocks)
        blocks = len(self._writers) // self._pitch
        on = np.broadcast_to(access.on, (blocks, access.on.shape[1]))
        warps = np.broadcast_to(self._warps, on.shape)[on][:, None].repeat(access.size, 1)
        return (
            _items(self._writers, access.size),
            _items(self._readers, access.size),
            self._indices(access, blocks),
            warps,
        )

    @staticmethod
    def _look(record, indices):
        return record.take(indices).view(np.uint8).reshape(len(indices), -1)

    @staticmethod
    def _mark(record, indices, marks):
        record[indices] = marks.view(record.dtype)[:, 0]

    @staticmethod
    def _check(earlier, warps, doing, done, allowed=_NOBODY):
        clash = (earlier != _NOBODY) & (earlier != warps) & (earlier != allowed)
        if not clash.any():
            return
        if (earlier == _IN_FLIGHT).any():
            raise Fault(f"a missing wait: a warp {doing} shared memory that an asynchronous copy is still filling")
        raise Fault(f"a race: a warp {doing} shared memory that another has {done} since the last barrier")

    def _share(self, record, indices, warps, with_others=False):
        """Marks bytes with their warps, or as several warps'. Returns whether there are any of those."""
        self._mark(record, indices, warps)
        rows, columns = np.nonzero(with_others | (self._look(record, indices) != warps))
        record.view(np.uint8)[indices[rows] * record.itemsize + columns] = _SEVERAL
        return len(rows) > 0

    def read(self, access):
        """An item for each thread that takes part, in every block."""
        writers, readers, indices, warps = self._record(access)
        self._check(self._look(writers, indices), warps, "reads", "written")
        earlier = self._look(readers, indices)
        self._share(readers, indices, warps, (earlier != _NOBODY) & (earlier != warps))
        return _items(self._data, access.size).take(self._indices(access, self._blocks))

    def write(self, access, values):
        writers, readers, indices, warps = self._record(access)
        self._check(self._look(writers, indices), warps, "writes", "written")
        self._check(self._look(readers, indices), warps, "writes", "read")
        items, places = _items(self._data, access.size), self._indices(access, self._blocks)
        items[places] = values
        if self._share(writers, indices, warps) and (items[places] != values).any():
            raise Fault("a race: two warps write different values to the same shared memory")

    def for_atomics(self, access):
        """The memory as words, and the word of each thread that takes part."""
        writers, readers, indices, warps = self._record(access)
        self._check(self._look(writers, indices), warps, "updates", "written", allowed=_ATOMICS)
        self._check(self._look(readers, indices), warps, "updates", "read")
        self._mark(writers, indices, np.full_like(warps, _ATOMICS))
        return self._data.view(np.uint32), self._indices(access, self._blocks)

    def begin_copy(self, access, values):
        """No warp may touch these bytes until the thread that copies them has waited."""
        self.write(access, values)
        writers, _, indices, warps = self._record(access)
        self._mark(writers, indices, np.full_like(warps, _IN_FLIGHT))
        self._copies.append((access, self._groups))

    def commit_copies(self, on):
        self._groups = self._groups + on

    def wait_for_copies(self, on, newest_left):
        copies, self._copies = self._copies, []
        for access, group in copies:
            finished = on & (group < self._groups - newest_left)
            addresses, landed, flying = np.broadcast_arrays(
                access.addresses, access.on & finished, access.on & ~finished
            )
            if landed.any():
                writers, _, indices, warps = self._record(Access(addresses, landed, access.size))
                self._mark(writers, indices, warps)
            if flying.any():
                self._copies.append((Access(addresses, flying, access.size), group))

    def barrier(self, blocks):
        """`blocks` says which of them pass one."""
        if blocks.all():
            blocks = slice(None)
        elif len(self._writers) == self._pitch:
            self._writers, self._readers = np.tile(self._writers, self._blocks), np.tile(self._readers, self._blocks)
        writers = self._writers.reshape(-1, self._pitch)
        writers[blocks] *= writers[blocks] == _IN_FLIGHT
        self._readers.reshape(-1, self._pitch)[blocks] = _NOBODY
