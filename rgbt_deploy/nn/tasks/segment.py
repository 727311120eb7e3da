"""The head for segmentation."""

from typing import Any

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.heads import flatten_levels
from rgbt_deploy.nn.tasks.shapes import ShapeHead, ShapeNetwork
from rgbt_deploy.nn.wiring import Layer
from rgbt_deploy.tasks.segment import MASK_PROTOTYPES


class Prototypes(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.cv1 = Conv(width_in, width, 3)
        self.upsample = nn.ConvTranspose2d(width, width, 2, 2)
        self.cv2 = Conv(width, width, 3)
        self.cv3 = Conv(width, MASK_PROTOTYPES)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(self.cv2(self.upsample(self.cv1(x))))


class Segment(ShapeHead):
    """Gives predictions that end in mask coefficients, and the prototypes that those weigh (arXiv 1904.02689)."""

    def __init__(self, *widths: int, mask_width: int, **options: Any) -> None:
        super().__init__(*widths, extra_rows=MASK_PROTOTYPES, **options)
        # Score fusion has a finest level per sensor, and an object may show in only one.
        self._finest = [level for level, stride in enumerate(self.strides) if stride == self.strides[0]]
        self.proto = Prototypes(sum(widths[level] for level in self._finest), mask_width)

    def forward(self, *maps: Tensor) -> Any:
        found = super().forward(*maps)
        coefficients = self.extras(maps)
        prototypes = self.proto(torch.cat([maps[level] for level in self._finest], 1) if self._finest[1:] else maps[0])
        if self.training:
            return found, (coefficients, prototypes)
        return torch.cat([found, flatten_levels(coefficients)], 1), prototypes.float()


class SegmentNetwork(ShapeNetwork):
    def conflict(self, family: Family, config: ModelConfig) -> str | None:
        if family.strides[0] != 8:
            return (
                f"Masks need a finest level at stride 8, so there is no such {config.name}. Choose yolo11n, without p2."
            )
        return super().conflict(family, config)

    def head(self, family: Family, config: ModelConfig, streams: int) -> Layer:
        return Layer(Segment, mask_width=family.width(256), **super().head(family, config, streams).options)
