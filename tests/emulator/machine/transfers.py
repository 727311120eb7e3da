"""Instructions that read or write memory."""

import numpy as np

from tests.emulator.machine.memory import Access
from tests.emulator.machine.threads import Unknown, following

_NARROW = {"U8": np.uint8, "S8": np.int8, "U16": np.uint16, "S16": np.int16}


def access_bytes(flags):
    sizes = {"128": 16, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}
    return next((sizes[flag] for flag in flags if flag in sizes), 4)


def access_words(flags):
    return max(access_bytes(flags) // 4, 1)


def matrix_count(flags):
    return int(flags[-1]) if flags[-1].isdigit() else 1


def _access(threads, operand, size, wide, on=True):
    if threads.memory is None:
        raise Unknown(operand.name)
    everyone = np.ones((1, threads.shape[1]), bool)
    return Access(*np.broadcast_arrays(threads.address(operand, wide), everyone & threads.active & on), size)


def _registers(values, on, flags):
    """From the items that the threads in `on` have loaded."""
    kind = next((_NARROW[flag] for flag in flags if flag in _NARROW), np.uint32)
    loaded = values.view(kind).reshape(len(values), -1)
    if on.all():
        return [column.astype(np.uint32).reshape(on.shape) for column in loaded.T]
    registers = np.zeros((loaded.shape[1], *on.shape), np.uint32)
    registers[:, on] = loaded.T
    return list(registers)


def _stored(threads, source, flags, on):
    """The item of each thread in `on`."""
    size = access_bytes(flags)
    words = np.stack([np.broadcast_to(each, on.shape)[on] for each in threads.words(source, access_words(flags))], 1)
    return words.astype(f"u{min(size, 4)}", copy=False).view(f"V{size}")[:, 0]


def _everywhere(threads, array):
    return np.broadcast_to(array, threads.shape)


def load_global(threads, flags, address):
    access = _access(threads, address, access_bytes(flags), True)
    return _registers(threads.memory.read(access.addresses[access.on], access.size), access.on, flags)


def store_global(threads, flags, address, source):
    access = _access(threads, address, access_bytes(flags), True)
    on = _everywhere(threads, access.on)
    threads.memory.write(_everywhere(threads, access.addresses)[on], _stored(threads, source, flags, on))


def load_shared(threads, flags, address):
    access = _access(threads, address, access_bytes(flags), False)
    return _registers(threads.shared.read(access), _everywhere(threads, access.on), flags)


def store_shared(threads, flags, address, source):
    access = _access(threads, address, access_bytes(flags), False)
    threads.shared.write(access, _stored(threads, source, flags, _everywhere(threads, access.on)))


def load_matrices(threads, flags, address):
    """Lanes 8m to 8m + 7 each give the address of one 16-byte row of matrix m. MT88 transposes its 16-bit elements."""
    count = matrix_count(flags)
    access = _access(threads, address, 16, False, threads.raw("SR_LANEID") < 8 * count)
    threads.check_whole_warps()
    loading = _everywhere(threads, access.on)[:, ::32]
    rows = np.zeros((*loading.shape, count * 8), "V16")
    rows[loading] = threads.shared.read(access).reshape(-1, count * 8)
    matrices = rows.view(np.uint16).reshape(-1, count, 8, 8)
    if "MT88" in flags:
        matrices = np.ascontiguousarray(matrices.swapaxes(2, 3))
    return [matrices[:, index].view(np.uint32).reshape(threads.shape) for index in range(count)]


def copy_async(threads, flags, target, source, *wanted):
    """Global to shared memory. A thread whose predicate is false reads nothing, and writes zeros."""
    size = access_bytes(flags)
    writing = _access(threads, target, size, False)
    reading = _access(threads, source, size, True, threads.bits(*wanted) if wanted else True)
    values, reads = np.zeros(threads.shape, f"V{size}"), _everywhere(threads, reading.on)
    if reads.any():
        values[reads] = threads.memory.read(_everywhere(threads, reading.addresses)[reads], size)
    threads.shared.begin_copy(writing, values[_everywhere(threads, writing.on)])


def commit_copies(threads, flags):
    if threads.shared:
        threads.shared.commit_copies(threads.active)


def wait_for_copies(threads, flags, scoreboard, newest_left, *_):
    if threads.shared and scoreboard.name == "SB0":  # the other scoreboards are the compiler's own business
        threads.shared.wait_for_copies(threads.active, int(newest_left.name, 16))


def _update(words, indices, values, flags):
    """Applies the updates in a shuffled order, and gives what each thread saw before its own."""
    if "OR" in flags:
        np.bitwise_or.at(words, indices, values)
        return None  # which no kernel of ours reads
    assert {"ADD", "INC"} & set(flags)
    order = np.random.default_rng(len(indices)).permutation(len(indices))
    order = order[np.argsort(indices[order], kind="stable")]
    before = np.cumsum(values[order], dtype=np.uint32) - values[order]
    first_of_word = np.searchsorted(indices[order], indices[order])
    seen = np.empty_like(values)
    seen[order] = words[indices[order]] + before - before[first_of_word]
    np.add.at(words, indices, values)
    return seen


def atomic_shared(threads, flags, address, *source):
    access = _access(threads, address, 4, False)
    on = _everywhere(threads, access.on)
    words, indices = threads.shared.for_atomics(access)
    values = _stored(threads, *source, (), on).view(np.uint32) if source else np.ones(len(indices), np.uint32)
    seen = _update(words, indices, values, flags)
    return [None] if seen is None else _registers(seen, on, ())


def atomic_global(threads, flags, address, source):
    access = _access(threads, address, 4, True)
    on = _everywhere(threads, access.on)
    values = _stored(threads, source, (), on).view(np.uint32)
    seen = np.empty_like(values)
    for items, inside, indices in threads.memory.places(_everywhere(threads, access.addresses)[on], 4):
        seen[inside] = _update(items.view(np.uint32), indices, values[inside], flags)
    return [threads.raw("PT"), *_registers(seen, on, ())]


def _stack_slots(threads, flags, address):
    """A spilled register is kept as a register, under the name of its place on the stack."""
    (at,) = np.unique(threads.address(address))
    return [f"stack {at + 4 * step}" for step in range(access_words(flags))]


def load_local(threads, flags, address):
    return [threads.values.get(slot, threads.raw("RZ")) for slot in _stack_slots(threads, flags, address)]


def store_local(threads, flags, address, source):
    for step, slot in enumerate(_stack_slots(threads, flags, address)):
        threads.write(slot, threads.values.get(following(source.name, step), threads.raw("RZ")))


LOADS = {
    "LD": load_global,  # a generic address. Ours are all global
    "LDG": load_global,
    "LDS": load_shared,
    "LDSM": load_matrices,
    "LDL": load_local,
    "ATOMS": atomic_shared,
    "ATOMG": atomic_global,
}
STORES = {
    "ST": store_global,
    "STG": store_global,
    "STS": store_shared,
    "STL": store_local,
    "RED": atomic_global,
    "REDG": atomic_global,
    "LDGSTS": copy_async,
    "LDGDEPBAR": commit_copies,
    "DEPBAR": wait_for_copies,
}
