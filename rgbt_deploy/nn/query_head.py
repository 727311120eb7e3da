"""RT-DETR's head: the best tokens become queries, which a deformable decoder refines into one box each.

Inside, a box is its centre and size as fractions of the input.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbt_deploy.nn.attention import SelfAttention, to_map, to_tokens
from rgbt_deploy.nn.blocks import batch_norm
from rgbt_deploy.nn.heads import anchor_grid

HEADS = 8
POINTS = 4


class Guess(NamedTuple):
    boxes: Tensor  # (B, queries, 4)
    logits: Tensor  # (B, queries, classes)


class Hints(NamedTuple):
    """Queries that training puts before the real ones."""

    classes: Tensor  # (B, hints)
    boxes: Tensor  # (B, hints, 4)
    mask: Tensor  # (hints + queries) squared: true where a query may see another


def _logit(x: Tensor) -> Tensor:
    return (x.clamp(min=1e-5) / (1 - x).clamp(min=1e-5)).log()


class MLP(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(x.relu() if index else x)
        return x


def _box_mlp(width: int) -> MLP:
    mlp = MLP(width, width, width, 4)
    for parameter in mlp.layers[-1].parameters():
        nn.init.zeros_(parameter)  # boxes start as their priors
    return mlp


def _scorer(width: int, classes: int) -> nn.Linear:
    layer = nn.Linear(width, classes)
    nn.init.constant_(layer.bias, math.log(0.01))
    return layer


class DeformableAttention(nn.Module):
    """Each query reads a few points around its box on every level (arXiv 2010.04159)."""

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.value_proj = nn.Linear(width, width)
        self.output_proj = nn.Linear(width, width)
        self.sampling_offsets = nn.Linear(width, HEADS * levels * POINTS * 2)
        self.attention_weights = nn.Linear(width, HEADS * levels * POINTS)
        for parameter in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            nn.init.zeros_(parameter)
        # Each head starts by looking along its own direction, out to the box's edge.
        turns = [head * math.tau / HEADS for head in range(HEADS)]
        rays = torch.tensor([[math.cos(turn), math.sin(turn)] for turn in turns])
        points = (rays / rays.abs().amax(1, keepdim=True))[:, None] * torch.arange(1, POINTS + 1)[:, None]
        self.sampling_offsets.bias.data.copy_(points.repeat(1, levels, 1).flatten())

    def forward(self, x: Tensor, boxes: Tensor, maps: Sequence[Tensor]) -> Tensor:
        queries, width = x.shape[1:]
        samples = len(maps) * POINTS

        def by_head(values: Tensor, size: int) -> Tensor:
            return (
                values.reshape(-1, queries, HEADS, samples * size).transpose(1, 2).reshape(-1, queries, samples, size)
            )

        centres, sizes = boxes[:, :, None].split([2, 2], 3)
        places = centres + self.sampling_offsets(x).reshape(-1, queries, HEADS * samples, 2) * sizes / (2 * POINTS)
        read = []
        for level, grid in zip(maps, by_head(2 * places - 1, 2).split([POINTS] * len(maps), 2)):
            size = level.shape[2], level.shape[3]
            values = to_map(self.value_proj(to_tokens(level)), *size).reshape(-1, width // HEADS, *size)
            read.append(functional.grid_sample(values, grid, align_corners=False))
        weights = by_head(self.attention_weights(x), 1).reshape(-1, 1, queries, samples).softmax(3)
        return self.output_proj((torch.cat(read, 3) * weights).sum(3).reshape(-1, width, queries).transpose(1, 2))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.self_attn = SelfAttention(width, HEADS)
        self.cross_attn = DeformableAttention(width, levels)
        self.linear1 = nn.Linear(width, 4 * width)
        self.act = nn.ReLU()
        self.linear2 = nn.Linear(4 * width, width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))

    def forward(self, x: Tensor, position: Tensor, boxes: Tensor, maps: list[Tensor], mask: Tensor | None) -> Tensor:
        x = self.norm1(x + self.self_attn(x, position, mask))
        x = self.norm2(x + self.cross_attn(x + position, boxes, maps))
        return self.norm3(x + self.linear2(self.act(self.linear1(x))))


class QueryHead(nn.Module):
    """Gives (B, 4 + classes, queries) in pixels. In training it gives its projected maps, since the loss has hints."""

    postprocess = "top-k"

    def __init__(self, *widths: int, classes: int, strides: Sequence[int], width: int, repeats: int = 6) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.classes = classes
        self.num_queries = 300
        self.input_proj = nn.ModuleList(
            nn.Sequential(nn.Conv2d(given, width, 1, bias=False), batch_norm(width)) for given in widths
        )
        self.enc_output = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.enc_score_head = _scorer(width, classes)
        self.enc_bbox_head = _box_mlp(width)
        self.query_pos_head = MLP(4, 2 * width, width)
        self.layers = nn.ModuleList(DecoderLayer(width, len(widths)) for _ in range(repeats))
        self.dec_score_head = nn.ModuleList(_scorer(width, classes) for _ in range(repeats))
        self.dec_bbox_head = nn.ModuleList(_box_mlp(width) for _ in range(repeats))
        self.denoising_class_embed = nn.Embedding(classes, width)

    def class_layers(self) -> list[nn.Module]:
        return [self.enc_score_head, *self.dec_score_head, self.denoising_class_embed]

    def forward(self, *given: Tensor) -> Any:
        maps = [project(x) for project, x in zip(self.input_proj, given)]
        if self.training:
            return maps
        boxes, logits = self.guesses(maps)[-1]
        return torch.cat([boxes * self.extent(maps).repeat(2), logits.sigmoid()], 2).transpose(1, 2)

    def extent(self, maps: Sequence[Tensor]) -> Tensor:
        """The input's width and height."""
        return maps[0].new_tensor([maps[0].shape[axis] * self.strides[0] for axis in (3, 2)])

    def propose(self, maps: Sequence[Tensor]) -> tuple[Tensor, Guess]:
        """The best tokens, best first, and their own guess."""
        cells, strides = anchor_grid(maps, self.strides)
        priors = torch.cat([cells * strides / self.extent(maps)[:, None], strides.repeat(2, 1) / 160]).T
        valid = ((priors > 0.01) & (priors < 0.99)).float().prod(1, keepdim=True)
        tokens = self.enc_output(torch.cat([to_tokens(x) for x in maps], 1) * valid)
        logits = self.enc_score_head(tokens)
        best = logits.amax(2).topk(min(self.num_queries, logits.shape[1]), 1).indices
        tokens, logits = (x.gather(1, best[..., None].expand(-1, -1, x.shape[2])) for x in (tokens, logits))
        start = (_logit(priors) + (1 - valid) * 1e4)[best]  # as good as infinite, without the NaN
        return tokens, Guess((start + self.enc_bbox_head(tokens)).sigmoid(), logits)

    def guesses(self, maps: list[Tensor], hints: Hints | None = None) -> list[Guess]:
        """The tokens' guess, then each decoder layer's."""
        x, first = self.propose(maps)
        x = x.detach()
        boxes = first.boxes.detach()
        found = [first]
        if hints:
            x = torch.cat([self.denoising_class_embed(hints.classes), x], 1)
            boxes = torch.cat([hints.boxes, boxes], 1)
        attached = boxes
        for layer, box_head, score_head in zip(self.layers, self.dec_bbox_head, self.dec_score_head):
            x = layer(x, self.query_pos_head(boxes), boxes, maps, hints.mask if hints else None)
            change = box_head(x)
            # A layer's box loss also reaches the layer before it, but no further (arXiv 2203.03605).
            found.append(Guess((change + _logit(attached)).sigmoid(), score_head(x)))
            attached = (change + _logit(boxes)).sigmoid() if self.training else found[-1].boxes
            boxes = attached.detach()
        return found
