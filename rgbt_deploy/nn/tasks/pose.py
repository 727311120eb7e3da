"""The head for pose."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.heads import anchor_grid, flatten_levels
from rgbt_deploy.nn.tasks.shapes import ShapeHead, ShapeNetwork
from rgbt_deploy.nn.wiring import Layer
from rgbt_deploy.spec.model import Keypoints


class Pose(ShapeHead):
    """Gives predictions that end in each keypoint's x and y in pixels and, if it has three values, its visibility."""

    def __init__(self, *widths: int, keypoints: Keypoints, **options: Any) -> None:
        super().__init__(*widths, extra_rows=keypoints.count * keypoints.values, **options)
        self.keypoints = keypoints

    def points(self, extras: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Places (B, keypoints, 2, anchors), and visibility logits (B, keypoints, 1 or 0, anchors)."""
        centres, strides = anchor_grid(extras, self.strides)
        raw = flatten_levels(extras).reshape(-1, self.keypoints.count, self.keypoints.values, strides.shape[1])
        return (raw[:, :, :2] * 2 + (centres - 0.5)) * strides, raw[:, :, 2:]

    def forward(self, *maps: Tensor) -> Any:
        found = super().forward(*maps)
        extras = self.extras(maps)
        if self.training:
            return found, extras
        points, visibility = self.points(extras)
        if self.keypoints.values == 3:
            points = torch.cat([points, visibility.sigmoid()], 2)
        return torch.cat([found, points.reshape(-1, extras[0].shape[1], found.shape[2])], 1)


class PoseNetwork(ShapeNetwork):
    def head(self, family: Family, config: ModelConfig, streams: int) -> Layer:
        assert config.keypoints
        return Layer(Pose, keypoints=Keypoints(*config.keypoints), **super().head(family, config, streams).options)
