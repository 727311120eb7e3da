"""Building blocks that several families share. Each takes its input width first.

Sizes are read with int() so that an ONNX trace holds constants and only the batch axis can vary.
"""

import torch
from torch import Tensor, nn


class Conv(nn.Module):
    """Convolution, BatchNorm and SiLU."""

    def __init__(
        self, width_in: int, width: int, kernel: int = 1, stride: int = 1, groups: int = 1, linear: bool = False
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width_in, width, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(width, eps=1e-3, momentum=0.03)
        self.act = nn.Identity() if linear else nn.SiLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def fold(self) -> None:
        """Move the BatchNorm into the convolution, for inference."""
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv, self.bn = nn.utils.fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()


class Bottleneck(nn.Module):
    def __init__(self, width: int, hidden: int, residual: bool = True) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(width, hidden, 3), Conv(hidden, width, 3)
        self.add = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.add else y


class C3k(nn.Module):
    """Two half-width paths, one through two Bottlenecks."""

    def __init__(self, width: int, residual: bool = True) -> None:
        super().__init__()
        half = width // 2
        self.cv1, self.cv2, self.cv3 = Conv(width, half), Conv(width, half), Conv(2 * half, width)
        self.m = nn.Sequential(Bottleneck(half, half, residual), Bottleneck(half, half, residual))

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class C3k2(nn.Module):
    """Two halves and a chain of units from the second, all concatenated."""

    def __init__(
        self, width_in: int, width: int, repeats: int, deep: bool, expansion: float = 0.5, residual: bool = True
    ) -> None:
        super().__init__()
        hidden = self.hidden = int(width * expansion)
        self.cv1, self.cv2 = Conv(width_in, 2 * hidden), Conv((2 + repeats) * hidden, width)
        self.m = nn.ModuleList(
            C3k(hidden, residual) if deep else Bottleneck(hidden, hidden // 2, residual) for _ in range(repeats)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.cv1(x).split([self.hidden, self.hidden], 1))
        for unit in self.m:
            parts.append(unit(parts[-1]))
        return self.cv2(torch.cat(parts, 1))


class SPPF(nn.Module):
    """A map beside three chained max pools of it."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(width_in, width_in // 2), Conv(width_in // 2 * 4, width)
        self.m = nn.MaxPool2d(5, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.cv1(x)]
        for _ in range(3):
            parts.append(self.m(parts[-1]))
        return self.cv2(torch.cat(parts, 1))


class Attention(nn.Module):
    """Self-attention over all positions, with a depthwise convolution of the values as the position term."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.num_heads = max(width // 64, 1)
        self.head_dim = width // self.num_heads
        self.key_dim = self.head_dim // 2
        self.qkv = Conv(width, width + 2 * self.key_dim * self.num_heads, linear=True)
        self.proj = Conv(width, width, linear=True)
        self.pe = Conv(width, width, 3, groups=width, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        channels, height, width = map(int, x.shape[1:])
        sizes = [self.key_dim, self.key_dim, self.head_dim]
        query, key, value = self.qkv(x).reshape(-1, self.num_heads, sum(sizes), height * width).split(sizes, 2)
        # Scaled before the product, which can overflow float16 otherwise.
        weights = ((query * self.key_dim**-0.5).transpose(2, 3) @ key).softmax(3)
        attended = (value @ weights.transpose(2, 3)).reshape(-1, channels, height, width)
        return self.proj(attended + self.pe(value.reshape(-1, channels, height, width)))


class PSABlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attn = Attention(width)
        self.ffn = nn.Sequential(Conv(width, 2 * width), Conv(2 * width, width, linear=True))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(x)
        return x + self.ffn(x)


class C2PSA(nn.Module):
    """Attention on half of the channels."""

    def __init__(self, width: int, repeats: int) -> None:
        super().__init__()
        hidden = self.hidden = width // 2
        self.cv1, self.cv2 = Conv(width, 2 * hidden), Conv(2 * hidden, width)
        self.m = nn.Sequential(*(PSABlock(hidden) for _ in range(repeats)))

    def forward(self, x: Tensor) -> Tensor:
        kept, attended = self.cv1(x).split([self.hidden, self.hidden], 1)
        return self.cv2(torch.cat([kept, self.m(attended)], 1))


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
