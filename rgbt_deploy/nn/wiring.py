"""What families and fusion modes are written in: layers that learn their input width, and the links between them.

A network starts as a sketch: its modules are in place, but each block is a `Layer`, which has no weights yet. For
example, `Layer(Conv, width=64)` becomes `Conv(128, 64)` if the first tensor that it sees has 128 channels.
`materialise` runs the sketch once and swaps each Layer for its block, so no family works out its input widths.

A sketch can also be called on `Wire`s in place of tensors. It then computes nothing, and returns its own graph:
`layer(concat(a, b))` gives `Wire(layer, [Wire("concat", [a, b])])`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True, eq=False)
class Wire:
    """Stands for a tensor: the step that makes it, and that step's inputs."""

    step: Any  # a layer, or the name of a link or an input
    inputs: tuple["Wire", ...] = ()


class Layer(nn.Module):
    """A block that is built as `block(*input widths, **options)` when it first sees tensors."""

    def __init__(self, block: Callable[..., nn.Module], **options: Any) -> None:
        super().__init__()
        self.block = block
        self.options = options
        self.built: nn.Module | None = None

    def forward(self, *inputs: Any) -> Any:
        if isinstance(inputs[0], Wire):
            return Wire(self, inputs)
        if self.built is None:
            self.built = self.make(inputs).eval()
        return self.built(*inputs)

    def make(self, inputs: tuple[Tensor, ...]) -> nn.Module:
        return self.block(*(x.shape[1] for x in inputs), **self.options)


def layers_of(sketch: nn.Module) -> dict[str, Layer]:
    return {name: module for name, module in sketch.named_modules() if isinstance(module, Layer)}


def materialise(sketch: nn.Module, example: Mapping[str, Tensor]) -> None:
    layers = layers_of(sketch)
    with torch.no_grad():
        sketch(**example)
    for name, layer in layers.items():
        parent, _, child = name.rpartition(".")
        setattr(sketch.get_submodule(parent), child, layer.built)


def link(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """Mark a step without weights, so that it also works on Wires."""

    @wraps(function)
    def call(*inputs: Any) -> Any:
        return Wire(function.__name__, inputs) if isinstance(inputs[0], Wire) else function(*inputs)

    return call


@link
def concat(*maps: Tensor) -> Tensor:
    return torch.cat(maps, 1)


@link
def up(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


@link
def to_batch(rgb: Tensor, ir: Tensor) -> Tensor:
    """Each pair as two three-channel images, one after the other."""
    planes = [ir] * (3 // ir.shape[1])
    return torch.cat([rgb, *planes], 1).reshape(-1, 3, rgb.shape[2], rgb.shape[3])


@link
def from_batch(x: Tensor) -> Tensor:
    """The two images' features as [visible, thermal] channels."""
    return x.reshape(-1, 2 * x.shape[1], x.shape[2], x.shape[3])
