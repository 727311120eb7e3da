"""Convolutional blocks that several families share. Each takes its input width first.

A reshape gives the batch axis as -1, since in an export that is the only size that can vary.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

Unit = Callable[[int], nn.Module]  # makes a module that keeps the given width


def batch_norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, eps=1e-3, momentum=0.03)


def chained(parts: list[Tensor], units: Iterable[nn.Module]) -> list[Tensor]:
    """The parts, then each unit's result on the part before it."""
    for unit in units:
        parts.append(unit(parts[-1]))
    return parts


class Conv(nn.Module):
    """Convolution, BatchNorm and SiLU."""

    def __init__(
        self, width_in: int, width: int, kernel: int = 1, stride: int = 1, groups: int = 1, linear: bool = False
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width_in, width, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.bn: nn.Module = batch_norm(width)
        self.act: nn.Module = nn.Identity() if linear else nn.SiLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def fold(self) -> None:
        """Move the BatchNorm into the convolution, for inference."""
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv = nn.utils.fuse_conv_bn_eval(self.conv, self.bn)
            self.bn = nn.Identity()


class RepConv(nn.Module):
    """Two kernels side by side in training, and one for inference (RepVGG, arXiv 2101.03697)."""

    def __init__(self, width_in: int, width: int, kernel: int = 3, groups: int = 1, linear: bool = False) -> None:
        super().__init__()
        self.conv1 = Conv(width_in, width, kernel, groups=groups, linear=True)
        self.conv2: Conv | None = Conv(width_in, width, kernel // 2, groups=groups, linear=True)
        self.act = nn.Identity() if linear else nn.SiLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.conv1(x) if self.conv2 is None else self.conv1(x) + self.conv2(x))

    def fold(self) -> None:
        if self.conv2 is not None:
            large = self.conv1.conv
            small = self.conv2.conv
            self.conv2 = None
            large.weight.data += functional.pad(small.weight, [(large.kernel_size[0] - small.kernel_size[0]) // 2] * 4)
            large.get_parameter("bias").data += small.get_parameter("bias")


class TwoConvs(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module, residual: bool) -> None:
        super().__init__()
        self.cv1 = first
        self.cv2 = second
        self.add = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.add else y


class Bottleneck(TwoConvs):
    def __init__(self, width_in: int, width: int, residual: bool = True, narrow: bool = True, kernel: int = 3) -> None:
        hidden = width // 2 if narrow else width
        super().__init__(Conv(width_in, hidden, kernel), Conv(hidden, width, 3), residual and width_in == width)


def bottlenecks(residual: bool, kernel: int = 3) -> Unit:
    """Bottlenecks that are as wide inside as outside."""
    return lambda width: Bottleneck(width, width, residual, narrow=False, kernel=kernel)


class CSP(nn.Module):
    """Two half-width paths, one through a chain of units."""

    def __init__(self, width_in: int, width: int, repeats: int, unit: Unit) -> None:
        super().__init__()
        half = width // 2
        self.cv1 = Conv(width_in, half)
        self.cv2 = Conv(width_in, half)
        self.cv3 = Conv(2 * half, width)
        self.m = nn.Sequential(*(unit(half) for _ in range(repeats)))

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


def c3k(width: int, residual: bool = True) -> CSP:
    return CSP(width, width, 2, bottlenecks(residual))


class Halves(nn.Module):
    """Two halves and a chain of units from the second, all concatenated."""

    def __init__(self, width_in: int, width: int, hidden: int, repeats: int, unit: Unit) -> None:
        super().__init__()
        self.hidden = hidden
        self.cv1 = Conv(width_in, 2 * hidden)
        self.cv2 = Conv((2 + repeats) * hidden, width)
        self.m = nn.ModuleList(unit(hidden) for _ in range(repeats))

    def forward(self, x: Tensor) -> Tensor:
        return self.cv2(torch.cat(chained(list(self.cv1(x).split([self.hidden, self.hidden], 1)), self.m), 1))


class C3k2(Halves):
    """Its units are bottlenecks, or with `deep` small CSP blocks."""

    def __init__(
        self, width_in: int, width: int, repeats: int, deep: bool, expansion: float = 0.5, residual: bool = True
    ) -> None:
        def unit(hidden: int) -> nn.Module:
            return c3k(hidden, residual) if deep else Bottleneck(hidden, hidden, residual)

        super().__init__(width_in, width, int(width * expansion), repeats, unit)


class SPPF(nn.Module):
    """A map beside three chained max pools of it. With `linear`, the map has no activation."""

    def __init__(
        self, width_in: int, width: int, hidden: int | None = None, linear: bool = False, residual: bool = False
    ) -> None:
        super().__init__()
        hidden = hidden or width_in // 2
        self.cv1 = Conv(width_in, hidden, linear=linear)
        self.cv2 = Conv(4 * hidden, width)
        self.m = nn.MaxPool2d(5, 1, 2)
        self.add = residual and width_in == width

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(torch.cat(chained([self.cv1(x)], [self.m] * 3), 1))
        return x + y if self.add else y


class Pyramid(nn.ModuleList):
    """A map beside its max pools of 5, 9 and 13."""

    def __init__(self) -> None:
        super().__init__(nn.MaxPool2d(side, 1, side // 2) for side in (5, 9, 13))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, *(pool(x) for pool in self)], 1)


class Pool(nn.MaxPool2d):
    def __init__(self, _width: int, stride: int = 2) -> None:
        super().__init__(2, stride)


class ZeroConv(nn.Conv2d):
    """A plain 3x3 convolution that starts at zero, so that a new branch at first changes nothing."""

    def __init__(self, width_in: int, width: int | None = None) -> None:
        super().__init__(width_in, width or width_in, 3, padding=1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


class Add(nn.Module):
    def __init__(self, *_widths: int, gain: float = 0.5) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, main: Tensor, other: Tensor) -> Tensor:
        return main + other * self.gain
