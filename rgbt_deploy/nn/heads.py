"""The anchor-free detection head."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv

BINS = 16  # of each box side's distance, in cells

Logits = list[tuple[Tensor, Tensor]]  # per level: boxes (B, 4 x BINS, H, W) and classes (B, classes, H, W)


def anchor_grid(maps: Sequence[Tensor], strides: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The cell centres (2, anchors), in cells, and the strides (1, anchors) of maps shaped (..., H, W)."""
    centres, steps = [], []
    for level, stride in zip(maps, strides):
        height, width = map(int, level.shape[-2:])
        ys, xs = (torch.arange(side, device=level.device, dtype=torch.float32) + 0.5 for side in (height, width))
        centres.append(torch.stack([xs.repeat(height), ys[:, None].expand(height, width).reshape(-1)]))
        steps.append(torch.full((1, height * width), float(stride), device=level.device))
    return torch.cat(centres, 1), torch.cat(steps, 1)


def flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """(B, C, anchors) in float32: level by level, each row-major."""
    return torch.cat([x.reshape(-1, int(x.shape[1]), int(x.shape[2]) * int(x.shape[3])) for x in maps], 2).float()


def _separable(width_in: int, width: int) -> nn.Module:
    return nn.Sequential(Conv(width_in, width_in, 3, groups=width_in), Conv(width_in, width))


class Detect(nn.Module):
    """Gives `Logits` in training mode, else (B, 4 + classes, anchors): centre x, centre y, width, height, scores."""

    def __init__(self, *widths: int, classes: int, strides: Sequence[int], class_width: int | None = None) -> None:
        super().__init__()
        self.strides = tuple(strides)
        box_width = max(4 * BINS, widths[0] // 4)
        class_width = class_width or max(widths[0], min(classes, 100))
        self.box, self.cls = nn.ModuleList(), nn.ModuleList()
        for width, stride in zip(widths, strides, strict=True):
            box, cls = nn.Conv2d(box_width, 4 * BINS, 1), nn.Conv2d(class_width, classes, 1)
            assert box.bias is not None and cls.bias is not None
            nn.init.ones_(box.bias)
            nn.init.constant_(cls.bias, math.log(5 / classes / (640 / stride) ** 2))  # five objects in a 640 px frame
            self.box.append(nn.Sequential(Conv(width, box_width, 3), Conv(box_width, box_width, 3), box))
            self.cls.append(nn.Sequential(_separable(width, class_width), _separable(class_width, class_width), cls))
        self.bins = nn.Parameter(torch.arange(BINS, dtype=torch.float32), requires_grad=False)

    def forward(self, *maps: Tensor) -> Tensor | Logits:
        logits = [(box(x), cls(x)) for x, box, cls in zip(maps, self.box, self.cls)]
        return logits if self.training else self.decode(logits)

    def distances(self, box_logits: Tensor) -> Tensor:
        """Left, top, right and bottom in cells, (B, 4, anchors), from flattened logits."""
        bins = box_logits.reshape(-1, 4, BINS, int(box_logits.shape[2]))
        return (bins.softmax(2) * self.bins.float()[:, None]).sum(2)

    def decode(self, logits: Logits) -> Tensor:
        # float32 at every precision: float16 has half-pixel steps beyond 512
        boxes, classes = zip(*logits)
        centres, strides = anchor_grid(boxes, self.strides)
        near, far = self.distances(flatten_levels(boxes)).split([2, 2], 1)
        cells = torch.cat([centres + (far - near) * 0.5, near + far], 1)
        return torch.cat([cells * strides, flatten_levels(classes).sigmoid()], 1)
