"""The form in which blocks.py says how one of our blocks appears in a foreign checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rgbt_deploy.weights.unpickle import Stub

Reader = Callable[[Stub], Any]  # from a layer of a checkpoint to the value of one option


@dataclass(frozen=True)
class Stored:
    kinds: tuple[str, ...] = ()  # its class names there, if it is a whole layer
    options: Mapping[str, Reader] = field(default_factory=dict)  # those in which a file may depart from its family
    # The path there of each part, tensor or attribute that has another name. "" is the counterpart itself. A dotted key
    # is for a part of a part, and its path starts from that part's counterpart.
    names: Mapping[str, str] = field(default_factory=dict)
    unused: tuple[str, ...] = ()  # paths of tensors that are stored but never run
    fits: Callable[[Stub], bool] = lambda layer: True  # where one class there is several blocks here
    # From our block, its counterpart and its name, the further attributes that the counterpart must agree with.
    settings: Callable[[Any, Stub, str], Mapping[str, Any]] = lambda ours, theirs, path: {}


def rows(path: str) -> Reader:
    """The first side of a tensor: for a convolution's weight, its output width."""
    return lambda layer: int(layer[path].shape[0])


def count(path: str) -> Reader:
    return lambda layer: len(layer[path].children)


def flag(path: str) -> Reader:
    return lambda layer: bool(layer[path])
