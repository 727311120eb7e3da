"""One layer of a foreign checkpoint: which of our blocks it is, with which options, and its tensors."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rgbt_deploy.nn import blocks
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.weights.unpickle import Stub


class Unsupported(ValueError):
    """The checkpoint is sound, but holds something that we do not build."""


def _width(layer: Stub, conv: str) -> int:
    return int(layer[f"{conv}.weight"].shape[0])


def _c3k2(layer: Stub) -> dict[str, Any]:
    width, unit = _width(layer, "cv2.conv"), layer["m.0"]
    deep = "cv3" in unit.children
    return {
        "width": width,
        "repeats": len(layer["m"].children),
        "deep": deep,
        "expansion": _width(layer, "cv1.conv") / 2 / width,
        "residual": bool(unit["m.0.add" if deep else "add"]),
    }


def _detect(layer: Stub) -> dict[str, Any]:
    return {"class_width": int(layer["cv3.0.2.weight"].shape[1])}


# The checkpoint's class name: our block, and how to read that block's options.
BLOCKS: dict[str, tuple[type[nn.Module], Callable[[Stub], dict[str, Any]]]] = {
    "ADD": (blocks.Add, lambda layer: {"gain": float(layer["a"])}),
    "C2PSA": (blocks.C2PSA, lambda layer: {"repeats": len(layer["m"].children)}),
    "C3k2": (blocks.C3k2, _c3k2),
    "Conv": (blocks.Conv, lambda layer: {"width": _width(layer, "conv")}),
    "Detect": (Detect, _detect),
    "SPPF": (blocks.SPPF, lambda layer: {"width": _width(layer, "cv2.conv")}),
    "ZeroConv2d": (blocks.ZeroConv, lambda layer: {"width": int(layer["weight"].shape[0])}),
}
_RENAMED = {"box": "cv2", "cls": "cv3"}
# Settings that change a layer's result without changing the shape of any tensor.
_SETTINGS = (
    "stride",
    "padding",
    "dilation",
    "groups",
    "kernel_size",
    "padding_mode",
    "ceil_mode",
    "eps",
    "add",
    "num_heads",
)


def _unfolded(conv: Stub, norm: nn.BatchNorm2d) -> dict[str, Tensor]:
    """The tensors of a BatchNorm that only adds the bias of a convolution saved with its BatchNorm folded in."""
    bias = conv["bias"].float()
    return {**norm.state_dict(), "bias": bias, "running_var": torch.full_like(bias, 1 - norm.eps)}


def tensors(ours: nn.Module, theirs: Stub, path: str) -> Iterator[tuple[str, Tensor]]:
    """The state of `ours` from its counterpart, which must compute the same thing."""
    if type(ours).__module__.startswith("torch.") and type(ours).__name__ != theirs.kind:
        raise Unsupported(f"{path} is a {theirs.kind} where {type(ours).__name__} is expected")
    for name in _SETTINGS:
        if name in vars(ours) and name in theirs.state and getattr(ours, name) != theirs[name]:
            raise Unsupported(f"{path} has {name} {theirs[name]} where {getattr(ours, name)} is expected")
    for name, tensor in [*ours.named_parameters(recurse=False), *ours.named_buffers(recurse=False)]:
        found = theirs["dfl.conv.weight"].flatten() if name == "bins" else theirs[name]
        if found.shape != tensor.shape:
            raise Unsupported(f"{path}.{name} has shape {tuple(found.shape)} where {tuple(tensor.shape)} is expected")
        yield f"{path}.{name}", found

    unused = set(theirs.children) - {"dfl"}
    for name, child in ours.named_children():
        stored = _RENAMED.get(name, name)
        unused.discard(stored)
        if isinstance(ours, blocks.Conv) and isinstance(child, nn.BatchNorm2d) and stored not in theirs.children:
            yield from ((f"{path}.{name}.{key}", value) for key, value in _unfolded(theirs["conv"], child).items())
        elif stored in theirs.children:
            yield from tensors(child, theirs.children[stored], f"{path}.{name}")
        else:
            raise Unsupported(f"{path} ({theirs.kind}) lacks its part {stored}")
    if unused:
        raise Unsupported(f"{path} ({theirs.kind}) has the extra parts {', '.join(sorted(unused))}")
