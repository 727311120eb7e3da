"""The tensors of one layer of a foreign checkpoint, which must compute what our block does."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.activations import ACTIVATIONS
from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.weights.foreign.blocks import stored_form
from rgbt_deploy.weights.unpickle import Stub, Unsupported

_SAME_AS = {"Swish": "SiLU", "NonDynamicallyQuantizableLinear": "Linear"}
_PLAIN = bool | int | float | str | tuple | list
_NO_EFFECT = {"training", "inplace", "momentum", "p"}  # on inference


def _own_tensors(layer: Stub) -> dict[str, Tensor]:
    found = {**layer.state.get("_parameters", {}), **layer.state.get("_buffers", {})}
    return {name: tensor for name, tensor in found.items() if tensor is not None}


def all_tensors(layer: Stub, path: str = "", seen: set[Stub] | None = None) -> Iterator[tuple[str, Tensor]]:
    seen = set() if seen is None else seen
    if layer not in seen:
        seen.add(layer)
        yield from ((f"{path}{name}", tensor) for name, tensor in _own_tensors(layer).items())
        for name, child in layer.children.items():
            yield from all_tensors(child, f"{path}{name}.", seen)


def _check_settings(ours: nn.Module, theirs: Stub, names: Mapping[str, str], path: str) -> None:
    """Its class, if one of PyTorch's, and each plain attribute that both have: strides, eps, heads and so on."""
    if type(ours).__module__.startswith("torch.") and type(ours).__name__ != _SAME_AS.get(theirs.kind, theirs.kind):
        raise Unsupported(f"{path} is a {theirs.kind} where {type(ours).__name__} is expected")
    if theirs.kind in ("Sequential", "ModuleList") and len(theirs.children) != len(ours._modules):
        raise Unsupported(f"{path} has {len(theirs.children)} parts where {len(ours._modules)} are expected")
    for name, value in {**vars(ours), **stored_form(type(ours)).settings(ours, theirs, path)}.items():
        stored = theirs.state.get(names.get(name, name))
        absorbed = name == "eps" and isinstance(ours, nn.BatchNorm2d)
        compared = name[0] != "_" and name not in _NO_EFFECT and isinstance(value, _PLAIN) and not absorbed
        if compared and isinstance(stored, _PLAIN) and stored != value:
            raise Unsupported(f"{path} has {name} {stored} where {value} is expected")


def _activation(theirs: Stub, path: str) -> list[Any]:
    kind = _SAME_AS.get(theirs.kind, theirs.kind)
    if kind not in ACTIVATIONS:
        raise Unsupported(f"{path} is a {kind}. The activations that are read are: {', '.join(ACTIVATIONS)}")
    return [kind, theirs["negative_slope"]] if kind == "LeakyReLU" else [kind]


class LayerReader:
    """What has been read of a checkpoint, by our names."""

    def __init__(self) -> None:
        self.state: dict[str, Tensor] = {}
        self.used: set[int] = set()
        self.activations: dict[str, list[Any]] = {}  # those that are not ours

    def take(self, theirs: Stub, stored: str, path: str) -> Any:
        if stored not in theirs:
            raise Unsupported(f"{path} ({theirs.kind}) lacks its part {stored}")
        self.used.add(id(theirs[stored]))
        return theirs[stored]

    def read(self, ours: nn.Module, theirs: Stub, path: str, given_names: Mapping[str, str]) -> None:
        """`given_names` are those that the blocks around this one have for its parts."""
        form = stored_form(type(ours))
        names = {**form.names, **given_names}
        if path.endswith(".act") and _SAME_AS.get(theirs.kind, theirs.kind) != type(ours).__name__:
            self.activations[path] = _activation(theirs, path)
            ours = ACTIVATIONS[self.activations[path][0]](*self.activations[path][1:])
        _check_settings(ours, theirs, names, path)
        for name, tensor in [*ours.named_parameters(recurse=False), *ours.named_buffers(recurse=False)]:
            found = self.take(theirs, names.get(name, name), path)
            if found.squeeze().shape != tensor.squeeze().shape:
                raise Unsupported(f"{path}.{name} has shape {(*found.shape,)} where {(*tensor.shape,)} is expected")
            self.state[f"{path}.{name}"] = found.reshape(tensor.shape)
        if isinstance(ours, nn.BatchNorm2d):  # only the sum of the variance and eps counts
            variance = f"{path}.running_var"
            self.state[variance] = self.state[variance].float() + (theirs.state.get("eps", ours.eps) - ours.eps)
        folded = isinstance(ours, Conv) and "bn" not in theirs
        for name, child in ours.named_children():
            if not (folded and name == "bn"):
                inner = {key.partition(".")[2]: value for key, value in names.items() if key.startswith(f"{name}.")}
                self.read(child, self.take(theirs, names.get(name, name), path), f"{path}.{name}", inner)
        if isinstance(ours, Conv) and (folded or "conv.bias" in theirs):
            self.absorb_bias(ours.bn, self.take(theirs, "conv.bias", path).float(), f"{path}.bn", folded)
        for unused in form.unused:
            if unused in theirs:
                self.used.update(id(tensor) for _, tensor in all_tensors(theirs[unused]))

    def absorb_bias(self, norm: Any, bias: Tensor, path: str, folded: bool) -> None:
        """Move a convolution's bias into our BatchNorm, which does nothing else if theirs was folded in."""
        if folded:
            neutral = {**norm.state_dict(), "running_var": torch.full_like(bias, 1 - norm.eps)}
            self.state |= {f"{path}.{name}": tensor for name, tensor in neutral.items()}
        name = "bias" if folded else "running_mean"
        self.state[f"{path}.{name}"] = bias if folded else self.state[f"{path}.{name}"].float() - bias

    def read_layer(self, ours: nn.Module, theirs: Stub, path: str) -> None:
        self.used.clear()
        self.read(ours, theirs, path, {})
        if extra := [name for name, tensor in all_tensors(theirs) if id(tensor) not in self.used]:
            raise Unsupported(f"{path} ({theirs.kind}) has the extra tensors {', '.join(extra[:5])}")
