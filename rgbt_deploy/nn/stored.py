"""How a block appears in the paper's checkpoints. Each block says so itself, and weights/ does the reading.

Besides `stored_as`, any module may have `stored_names` (the path in its counterpart of each part or tensor that is
named differently there) and `stored_unused` (paths of tensors that are stored but never run).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Reader = Callable[[Any], Any]  # from a layer of a checkpoint to the value of one option
Block = TypeVar("Block", bound=type)


class Stored(NamedTuple):
    kinds: tuple[str, ...]  # class names
    options: dict[str, Reader]  # those in which a file may depart from its family


STORED: dict[Any, Stored] = {}


def stored_as(*kinds: str, **options: Reader) -> Callable[[Block], Block]:
    def mark(block: Block) -> Block:
        STORED[block] = Stored(kinds, options)
        return block

    return mark


def rows(path: str) -> Reader:
    """The first side of a tensor: for a convolution's weight, its output width."""
    return lambda layer: int(layer[path].shape[0])


def count(path: str) -> Reader:
    return lambda layer: len(layer[path].children)


def flag(path: str) -> Reader:
    return lambda layer: bool(layer[path])
