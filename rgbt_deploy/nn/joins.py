"""What can join mid fusion's two streams at each level. Each takes the visible map, then the thermal one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbt_deploy.nn.attention import angles, attend, to_map, to_tokens
from rgbt_deploy.nn.blocks import Add, Conv
from rgbt_deploy.nn.wiring import Layer, concat

_DROPOUT = 0.1


class Concat(nn.Module):
    def forward(self, visible: Tensor, thermal: Tensor) -> Tensor:
        return concat(visible, thermal)


class NiN(nn.Module):
    def __init__(self, width: int, other: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width + other, width, 1, bias=False)

    def forward(self, visible: Tensor, thermal: Tensor) -> Tensor:
        return functional.silu(self.conv(concat(visible, thermal)))


class TokenAttention(nn.Module):
    """The values of `x`, asked for by `asking`."""

    def __init__(self, width: int, heads: int, dropout: float = _DROPOUT) -> None:
        super().__init__()
        self.num_heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.rate = dropout

    def forward(self, asking: Tensor, x: Tensor) -> Tensor:
        rate = self.rate if self.training else 0.0
        attended = attend(self.query(asking), self.key(x), self.value(x), self.num_heads, dropout=rate)
        return functional.dropout(self.out(attended), rate) if rate else self.out(attended)


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(_DROPOUT))


def _resized(x: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(x, [int(side) for side in like.shape[2:]], mode="bilinear")


class CTF(nn.Module):
    """One layer of cross-attention over all positions. Its cost grows with the square of the frame's area."""

    def __init__(self, width: int, _other: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(width, width)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.visible = TokenAttention(width, 2, dropout=0)
        self.thermal = TokenAttention(width, 2, dropout=0)
        self.fc1 = nn.Linear(width, 2 * width)
        self.fc2 = nn.Linear(2 * width, width)

    def forward(self, *maps: Tensor) -> Tensor:
        channels, height, width = maps[0].shape[1:]
        turns = angles(torch.arange(height * width, device=maps[0].device), channels // 2)
        code = torch.stack([turns.sin(), turns.cos()], 2).reshape(-1, channels).half()  # as checkpoints round it
        visible, thermal = (self.embedding(to_tokens(x)) * channels**0.5 + code.to(x.dtype) for x in maps)
        results = []
        for x in (visible + self.visible(thermal, visible), thermal + self.thermal(visible, thermal)):
            x = self.norm1(x)
            hidden = functional.dropout(self.fc1(x).relu(), _DROPOUT, self.training)
            results.append(to_map(self.norm2(x + self.fc2(hidden)), height, width))
        return concat(*results)


class _Side(nn.Module):
    """What TFB holds for one sensor."""

    def __init__(self, width: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.position = nn.Parameter(torch.zeros(1, grid * grid, width))
        self.average, self.largest = (nn.Parameter(torch.full((1,), 0.5)) for _ in range(2))
        self.k1, self.k2, self.k5, self.k6 = (nn.Parameter(torch.ones(1)) for _ in range(4))
        self.norm = nn.LayerNorm(width)
        self.mlp = _mlp(width)
        self.attention = TokenAttention(width, 8)

    def forward(self, x: Tensor) -> Tensor:
        sides = [max(int(side), self.grid) for side in x.shape[2:]]
        if min(x.shape[2:]) < self.grid:
            x = functional.interpolate(x, sides, mode="bilinear")
        strides = [side // self.grid for side in sides]
        kernel = [side - (self.grid - 1) * stride for side, stride in zip(sides, strides)]
        average = functional.avg_pool2d(x, kernel, strides)
        largest = functional.max_pool2d(x, kernel, strides)
        return to_tokens(self.average * average + self.largest * largest) + self.position


class TFB(nn.Module):
    """Cross-attention between the maps pooled to a grid, added back to each (ICAFusion, arXiv 2308.07504)."""

    def __init__(self, width: int, other: int, grid: int) -> None:
        super().__init__()
        self.visible = _Side(width, grid)
        self.thermal = _Side(width, grid)
        self.norm = nn.LayerNorm(width)
        self.out = Conv(width + other, width)

    def forward(self, *maps: Tensor) -> Tensor:
        sides = (self.visible, self.thermal)
        results = []
        tokens = [side(x) for side, x in zip(sides, maps)]
        normed = [side.norm(x) for side, x in zip(sides, tokens)]
        for side, x, y, own, other in zip(sides, maps, tokens, normed, normed[::-1]):
            y = side.k1 * y + side.k2 * side.attention(other, own)
            y = side.k5 * y + side.k6 * side.mlp(self.norm(y))
            results.append(x + _resized(to_map(y, side.grid, side.grid), x))
        return self.out(concat(*results))


class _PreNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln_input = nn.LayerNorm(width)
        self.ln_output = nn.LayerNorm(width)
        self.mlp = _mlp(width)
        self.sa = TokenAttention(width, 8)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.ln_input(x)
        x = x + self.sa(normed, normed)
        return x + self.mlp(self.ln_output(x))


def _averaging(x: Tensor, axis: int, cells: int) -> Tensor:
    """Adaptive average pooling along one axis as a (cells, side) matrix: ONNX has no operator for it."""
    side = x.shape[axis]
    cell = torch.arange(cells, device=x.device)[:, None]
    pixel = torch.arange(side, device=x.device)
    inside = (((pixel + 1) * cells > cell * side) & (pixel * cells < (cell + 1) * side)).to(x.dtype)
    return inside / inside.sum(1, keepdim=True)


class CFT(nn.Module):
    """Self-attention over both maps pooled to 8x8 (arXiv 2111.00273). Gives the two results, one above the other."""

    def __init__(self, width: int, _other: int, repeats: int = 8) -> None:
        super().__init__()
        self.pos_emb = nn.Parameter(torch.zeros(1, 128, width))
        self.ln_f = nn.LayerNorm(width)
        self.trans_blocks = nn.Sequential(*(_PreNorm(width) for _ in range(repeats)))

    def forward(self, *maps: Tensor) -> Tensor:
        pooled = torch.cat([_averaging(x, 2, 8) @ x @ _averaging(x, 3, 8).T for x in maps], 2)
        tokens = functional.dropout(to_tokens(pooled) + self.pos_emb, _DROPOUT, self.training)
        return to_map(self.ln_f(self.trans_blocks(tokens)), 16, 8)


class AddHalf(nn.Module):
    def __init__(self, *_widths: int, index: int) -> None:
        super().__init__()
        self.index = index

    def forward(self, x: Tensor, both: Tensor) -> Tensor:
        return x + _resized(both.split([8, 8], 2)[self.index], x)


class Exchange(nn.Module):
    """CFT's step inside the backbones, after each stage."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = Layer(CFT)
        self.visible = Layer(AddHalf, index=0)
        self.thermal = Layer(AddHalf, index=1)

    def forward(self, visible: Tensor, thermal: Tensor) -> tuple[Tensor, Tensor]:
        both = self.mix(visible, thermal)
        return self.visible(visible, both), self.thermal(thermal, both)


# From a level's stride to its join.
JOINS: dict[str, Callable[[int], nn.Module]] = {
    "concat": lambda _: Concat(),
    "add": lambda _: Layer(Add),
    "nin": lambda _: Layer(NiN),
    "ctf": lambda _: Layer(CTF),
    "tfb": lambda stride: Layer(TFB, grid=8 if stride == 32 else 16),
    "cft": lambda _: Layer(Add),  # after an Exchange at every stage
}
