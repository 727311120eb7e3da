"""Attention: on maps, between convolutions, and on tokens, (B, positions, width) in row-major order."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbt_deploy.nn.blocks import Conv


class Attention(nn.Module):
    """Self-attention with a depthwise convolution of the values as the position term.

    The positions are cut into `area` equal runs, and attention stays within a run.
    """

    def __init__(self, width: int, head: int = 64, key_share: float = 0.5, kernel: int = 3, area: int = 1) -> None:
        super().__init__()
        self.num_heads = max(width // head, 1)
        self.area = area
        self.head_dim = width // self.num_heads
        self.key_dim = int(self.head_dim * key_share)
        self.qkv = Conv(width, width + 2 * self.key_dim * self.num_heads, linear=True)
        self.proj = Conv(width, width, linear=True)
        self.pe = Conv(width, width, kernel, groups=width, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        channels, height, width = x.shape[1:]
        sizes = [self.key_dim, self.key_dim, self.head_dim]
        runs = [self.area, height * width // self.area] if self.area > 1 else [height * width]
        query, key, value = self.qkv(x).reshape(-1, self.num_heads, sum(sizes), *runs).split(sizes, 2)
        query = query * self.key_dim**-0.5  # before the product, which can overflow float16 otherwise
        if self.area > 1:
            weights = (query.permute(0, 1, 3, 4, 2) @ key.transpose(2, 3)).softmax(4)
            attended = (weights @ value.permute(0, 1, 3, 4, 2)).permute(0, 1, 4, 2, 3)
        else:
            attended = value @ (query.transpose(2, 3) @ key).softmax(3).transpose(2, 3)
        shape = -1, channels, height, width
        return self.proj(attended.reshape(shape) + self.pe(value.reshape(shape)))


class AttentionBlock(nn.Module):
    def __init__(self, width: int, attention: Attention | None = None, hidden: int | None = None) -> None:
        super().__init__()
        self.attn = attention or Attention(width)
        hidden = hidden or 2 * width
        self.ffn = nn.Sequential(Conv(width, hidden), Conv(hidden, width, linear=True))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(x)
        return x + self.ffn(x)


def to_tokens(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[1], x.shape[2] * x.shape[3]).transpose(1, 2)


def to_map(tokens: Tensor, height: int, width: int) -> Tensor:
    return tokens.transpose(1, 2).reshape(-1, tokens.shape[2], int(height), int(width))


def angles(positions: Tensor, frequencies: int) -> Tensor:
    """(positions, frequencies), for a position code of sines and cosines."""
    steps = torch.arange(frequencies, device=positions.device, dtype=torch.float32)
    return positions.float()[:, None] * torch.pow(10000.0, -steps / frequencies)


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """Multi-head attention on projected tokens. `mask` is true where a query may see a key."""
    length, width = query.shape[1:]
    query, key, value = (x.reshape(-1, x.shape[1], heads, width // heads).transpose(1, 2) for x in (query, key, value))
    attended = functional.scaled_dot_product_attention(query, key, value, mask, dropout, scale=(width // heads) ** -0.5)
    return attended.transpose(1, 2).reshape(-1, length, width)


class SelfAttention(nn.Module):
    """With a position term added to the queries and keys only. Its tensors are those of nn.MultiheadAttention."""

    def __init__(self, width: int, heads: int = 8) -> None:
        super().__init__()
        self.num_heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, position: Tensor, mask: Tensor | None = None) -> Tensor:
        placed = x + position
        parts = zip((placed, placed, x), self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3))
        query, key, value = (functional.linear(*part) for part in parts)
        return self.out_proj(attend(query, key, value, self.num_heads, mask))
