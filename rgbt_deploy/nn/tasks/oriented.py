"""The head for oriented boxes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.heads import anchor_grid, flatten_levels, run_branches
from rgbt_deploy.nn.tasks.shapes import ShapeHead, ShapeNetwork
from rgbt_deploy.nn.wiring import Layer


def turned_boxes(distances: Tensor, angles: Tensor, centres: Tensor) -> Tensor:
    """Centre x, centre y, width and height, (B, 4, anchors), from distances that run along each box's own axes."""
    near, far = distances.split([2, 2], 1)
    along, across = ((far - near) * 0.5).split([1, 1], 1)
    cos = angles.cos()
    sin = angles.sin()
    offsets = torch.cat([along * cos - across * sin, along * sin + across * cos], 1)
    return torch.cat([centres + offsets, near + far], 1)


class Oriented(ShapeHead):
    """Gives predictions that end in the angle: from -45 to 135 degrees, or any for a direct head."""

    def __init__(self, *widths: int, **options: Any) -> None:
        super().__init__(*widths, extra_rows=1, **options)

    def angles(self, extras: Sequence[Tensor]) -> Tensor:
        raw = flatten_levels(extras)
        return raw if self.direct else (raw.sigmoid() - 0.25) * math.pi

    def forward(self, *maps: Tensor) -> Any:
        logits = run_branches(self.box, self.cls, maps)
        extras = self.extras(maps)
        if self.training:
            return logits, extras
        boxes, classes = zip(*logits)
        centres, strides = anchor_grid(boxes, self.strides)
        angles = self.angles(extras)
        cells = turned_boxes(self.distances(flatten_levels(boxes)), angles, centres)
        return torch.cat([cells * strides, flatten_levels(classes).sigmoid(), angles], 1)


class OrientedNetwork(ShapeNetwork):
    def head(self, family: Family, config: ModelConfig, streams: int) -> Layer:
        return Layer(Oriented, **super().head(family, config, streams).options)
