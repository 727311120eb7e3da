"""The anchor-free detection head."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv

BINS = 16  # of each box side's distance, in cells

Logits = list[tuple[Tensor, Tensor]]  # per level: boxes (B, 4 x BINS or 4, H, W) and classes (B, classes, H, W)


def anchor_grid(maps: Sequence[Tensor], strides: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The cell centres (2, anchors), in cells, and the strides (1, anchors) of maps shaped (..., H, W)."""
    centres = []
    steps = []
    for level, stride in zip(maps, strides):
        height, width = level.shape[-2:]
        ys, xs = (torch.arange(side, device=level.device, dtype=torch.float32) + 0.5 for side in (height, width))
        centres.append(torch.stack([xs.repeat(height), ys[:, None].expand(height, width).reshape(-1)]))
        steps.append(torch.full((1, height * width), float(stride), device=level.device))
    return torch.cat(centres, 1), torch.cat(steps, 1)


def flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """(B, C, anchors) in float32: level by level, each row-major."""
    return torch.cat([x.reshape(-1, x.shape[1], x.shape[2] * x.shape[3]) for x in maps], 2).float()


def run_branches(boxes: nn.ModuleList, classes: nn.ModuleList, maps: Sequence[Tensor]) -> Logits:
    return [(box(x), cls(x)) for x, box, cls in zip(maps, boxes, classes)]


def _separable(width_in: int, width: int) -> nn.Module:
    return nn.Sequential(Conv(width_in, width_in, 3, groups=width_in), Conv(width_in, width))


def _plain(width_in: int, width: int) -> nn.Module:
    return Conv(width_in, width, 3)


class Detect(nn.Module):
    """Gives `Logits` in training mode, else (B, 4 + classes, anchors): centre x, centre y, width, height, scores.

    A side's distance from its anchor is the mean of a distribution over BINS, or with `direct` a number of its own.
    """

    postprocess = "nms"

    def __init__(
        self,
        *widths: int,
        classes: int,
        strides: Sequence[int],
        class_width: int | None = None,
        separable: bool = True,
        direct: bool = False,
    ) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.classes = classes
        self.separable = separable
        self.direct = direct
        self.box_rows = 4 if direct else 4 * BINS
        self.box_width = max(16, self.box_rows, widths[0] // 4)
        self.class_width = class_width or max(widths[0], min(classes, 100))
        self.box, self.cls = self.branches(widths[: len(strides)])
        if not direct:
            self.bins = nn.Parameter(torch.tensor(range(BINS), dtype=torch.float32), requires_grad=False)

    def branches(self, widths: Sequence[int]) -> tuple[nn.ModuleList, nn.ModuleList]:
        """For each level, a box branch and a class branch."""
        boxes = nn.ModuleList()
        classes = nn.ModuleList()
        step = _separable if self.separable else _plain
        for width, stride in zip(widths, self.strides, strict=True):
            box = nn.Conv2d(self.box_width, self.box_rows, 1)
            cls = nn.Conv2d(self.class_width, self.classes, 1)
            assert box.bias is not None and cls.bias is not None
            nn.init.ones_(box.bias)
            nn.init.constant_(cls.bias, math.log(5 / self.classes / (640 / stride) ** 2))  # five objects in 640 px
            boxes.append(nn.Sequential(_plain(width, self.box_width), _plain(self.box_width, self.box_width), box))
            classes.append(nn.Sequential(step(width, self.class_width), step(self.class_width, self.class_width), cls))
        return boxes, classes

    def class_layers(self) -> list[nn.Module]:
        """The layers that have a row for each class."""
        return [branch.get_submodule("2") for branch in self.cls]

    def forward(self, *maps: Tensor) -> Any:
        logits = run_branches(self.box, self.cls, maps)
        return logits if self.training else self.decode(logits)

    def distances(self, box_logits: Tensor) -> Tensor:
        """Left, top, right and bottom in cells, (B, 4, anchors), from flattened logits."""
        if self.direct:
            return box_logits
        bins = box_logits.reshape(-1, 4, BINS, box_logits.shape[2])
        return (bins.softmax(2) * self.bins.float()[:, None]).sum(2)

    def decode(self, logits: Logits) -> Tensor:
        # float32 at every precision: float16 has half-pixel steps beyond 512
        boxes, classes = zip(*logits)
        centres, strides = anchor_grid(boxes, self.strides)
        near, far = self.distances(flatten_levels(boxes)).split([2, 2], 1)
        cells = torch.cat([centres + (far - near) * 0.5, near + far], 1)
        return torch.cat([cells * strides, flatten_levels(classes).sigmoid()], 1)


class TwinDetect(Detect):
    """With a second set of branches that only training runs. It then gives the `Logits` of both."""

    def __init__(self, *widths: int, **options: Any) -> None:
        super().__init__(*widths, **options)
        self.aux_box, self.aux_cls = self.branches(widths[-len(self.strides) :])

    def class_layers(self) -> list[nn.Module]:
        return super().class_layers() + [branch.get_submodule("2") for branch in self.aux_cls]

    def fold(self) -> None:
        self.aux_box = nn.ModuleList()
        self.aux_cls = nn.ModuleList()

    def forward(self, *maps: Tensor) -> Any:
        main = super().forward(*self.main_inputs(maps))
        return (main, run_branches(self.aux_box, self.aux_cls, maps[-len(self.strides) :])) if self.training else main

    def main_inputs(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return maps
