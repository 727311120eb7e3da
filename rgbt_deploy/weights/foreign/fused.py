"""Undoing what Ultralytics' `fuse()` does to a network, other than folding BatchNorm, which layers.py deals with."""

from typing import Any

import torch
from torch import Tensor

from rgbt_deploy.weights.unpickle import Stub, stub_class

_TWO_KERNELS = {"RepConv": ("conv1", "conv2"), "RepVGGDW": ("conv", "conv1")}  # the large one's name, and the small's


def _plain_conv(weight: Tensor, bias: Tensor, settings: dict[str, Any]) -> Stub:
    """A Conv with no activation, whose BatchNorm has been folded."""
    conv = stub_class("Conv2d")()
    conv.state = settings | {"_parameters": {"weight": weight, "bias": bias}}
    block = stub_class("Conv")()
    block.state = {"_modules": {"conv": conv, "act": stub_class("Identity")()}}
    return block


def _split_kernels(block: Stub) -> None:
    """The fused kernel becomes the large one, beside a small one of zeros."""
    fused = block.children.get("conv")
    if fused is None or fused.kind != "Conv2d":
        return
    weight = fused["weight"]
    side = weight.shape[2] // 2
    parts = block.state["_modules"]
    del parts["conv"]
    large, small = _TWO_KERNELS[block.kind]
    parts[large] = _plain_conv(weight, fused["bias"], fused.state)
    parts[small] = _plain_conv(torch.zeros(*weight.shape[:2], side, side), torch.zeros(len(weight)), {})


def _has_branches(head: Stub, name: str) -> bool:
    return f"{name}.0.2.weight" in head


def unfuse(layers: list[Stub]) -> bool:
    """In place. Returns whether, of a network's two heads, only the one that gives each object once is left."""
    pending = list(layers)
    seen = set()
    while pending:
        block = pending.pop()
        if block not in seen:
            seen.add(block)
            if block.kind in _TWO_KERNELS:
                _split_kernels(block)
            pending += block.children.values()

    head = layers[-1]
    only_one_to_one = _has_branches(head, "one2one_cv2") and not _has_branches(head, "cv2")
    if only_one_to_one:
        for name in ("cv2", "cv3"):
            head.state["_modules"][name] = head[f"one2one_{name}"]
            head.state.pop(name, None)
    return only_one_to_one
