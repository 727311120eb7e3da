"""Activations in place of a family's own, which an imported network may have."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from rgbt_deploy.errors import InputError

ACTIVATIONS: dict[str, type[nn.Module]] = {
    kind.__name__: kind
    for kind in (nn.Identity, nn.SiLU, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Hardswish, nn.Hardsigmoid, nn.Mish, nn.GELU)
}


def replace_activations(model: nn.Module, chosen: Mapping[str, Sequence[Any]]) -> None:
    """`chosen` has a class's name and its arguments by a module's name, like {"reduce.act": ["LeakyReLU", 0.1]}."""
    for name, (kind, *arguments) in chosen.items():
        parent, _, child = name.rpartition(".")
        if child != "act" or kind not in ACTIVATIONS or not hasattr(model.get_submodule(parent), "act"):
            raise InputError(f"{name} cannot be a {kind}.")
        model.get_submodule(parent).act = ACTIVATIONS[kind](*map(float, arguments))
