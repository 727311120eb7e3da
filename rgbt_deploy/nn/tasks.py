"""YOLO11 for segmentation, pose and classification. Each is the family with another head, in any fusion mode."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.families.yolo11 import C2PSA, YOLO11
from rgbt_deploy.nn.heads import HEAD_OPTIONS, Detect, anchor_grid, flatten_levels
from rgbt_deploy.nn.stored import rows, stored_as
from rgbt_deploy.nn.wiring import Layer
from rgbt_deploy.spec.model import MASK_PROTOTYPES, TASKS, Keypoints


class ShapeHead(Detect):
    """With one more branch per level, whose rows follow the classes. Training gets `Logits` and what a task adds."""

    stored_names: ClassVar = Detect.stored_names | {"extra": "cv4"}

    def __init__(self, *widths: int, extra_rows: int, **options: Any) -> None:
        super().__init__(*widths, **options)
        hidden = max(widths[0] // 4, extra_rows)
        self.extra = nn.ModuleList(
            nn.Sequential(Conv(width, hidden, 3), Conv(hidden, hidden, 3), nn.Conv2d(hidden, extra_rows, 1))
            for width in widths
        )

    def extras(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [branch(x) for branch, x in zip(self.extra, maps)]


class Prototypes(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.cv1, self.upsample = Conv(width_in, width, 3), nn.ConvTranspose2d(width, width, 2, 2)
        self.cv2, self.cv3 = Conv(width, width, 3), Conv(width, MASK_PROTOTYPES)

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(self.cv2(self.upsample(self.cv1(x))))


@stored_as("Segment", mask_width=rows("proto.cv1.conv.weight"), **HEAD_OPTIONS)
class Segment(ShapeHead):
    """Gives predictions that end in mask coefficients, and the prototypes that those weigh (arXiv 1904.02689)."""

    def __init__(self, *widths: int, mask_width: int, **options: Any) -> None:
        super().__init__(*widths, extra_rows=MASK_PROTOTYPES, **options)
        # Score fusion has a finest level per sensor, and an object may show in only one.
        self._finest = [level for level, stride in enumerate(self.strides) if stride == self.strides[0]]
        self.proto = Prototypes(sum(widths[level] for level in self._finest), mask_width)

    def forward(self, *maps: Tensor) -> Any:
        found, coefficients = super().forward(*maps), self.extras(maps)
        prototypes = self.proto(torch.cat([maps[level] for level in self._finest], 1) if self._finest[1:] else maps[0])
        if self.training:
            return found, (coefficients, prototypes)
        return torch.cat([found, flatten_levels(coefficients)], 1), prototypes.float()


@stored_as("Pose", **HEAD_OPTIONS)
class Pose(ShapeHead):
    """Gives predictions that end in each keypoint's x and y in pixels and, if it has three values, its visibility."""

    def __init__(self, *widths: int, keypoints: Keypoints, **options: Any) -> None:
        super().__init__(*widths, extra_rows=keypoints.count * keypoints.values, **options)
        self.keypoints = keypoints

    def points(self, extras: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Places (B, keypoints, 2, anchors), and visibility logits (B, keypoints, 1 or 0, anchors)."""
        centres, strides = anchor_grid(extras, self.strides)
        raw = flatten_levels(extras).reshape(-1, self.keypoints.count, self.keypoints.values, int(strides.shape[1]))
        return (raw[:, :, :2] * 2 + (centres - 0.5)) * strides, raw[:, :, 2:]

    def forward(self, *maps: Tensor) -> Any:
        found, extras = super().forward(*maps), self.extras(maps)
        if self.training:
            return found, extras
        points, visibility = self.points(extras)
        if self.keypoints.values == 3:
            points = torch.cat([points, visibility.sigmoid()], 2)
        return torch.cat([found, points.reshape(-1, int(extras[0].shape[1]), int(found.shape[2]))], 1)


class Classify(nn.Module):
    """From the coarsest map, (B, classes): logits in training mode, else probabilities."""

    postprocess = "top-k"

    def __init__(self, *widths: int, classes: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.conv, self.linear = Conv(widths[-1], 1280), nn.Linear(1280, classes)

    def class_layers(self) -> list[nn.Module]:
        return [self.linear]

    def forward(self, *maps: Tensor) -> Tensor:
        logits = self.linear(self.conv(maps[-1]).mean((2, 3)))
        return logits if self.training else logits.float().softmax(1)


class NoNeck(nn.Module):
    def forward(self, *maps: Tensor) -> list[Tensor]:
        return list(maps)


class YOLO11Task(YOLO11):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.scale, config.fusion)
        self.keypoints = Keypoints(*config.keypoints) if config.keypoints else None

    def head(self, classes: int, streams: int = 1) -> Layer:
        options = super().head(classes, streams).options
        if self.keypoints:
            return Layer(Pose, keypoints=self.keypoints, **options)
        return Layer(Segment, mask_width=self.width(256), **options)


class YOLO11Classifier(YOLO11Task):
    def context(self) -> nn.Module:
        # The attention keeps its place after the pooling block, so that it finds a detector's weights by name.
        return nn.Sequential(nn.Identity(), Layer(C2PSA, repeats=self.depth(2)))

    def top_down(self) -> nn.Module:
        return NoNeck()

    def bottom_up(self) -> nn.Module:
        return NoNeck()

    def head(self, classes: int, streams: int = 1) -> Layer:
        return Layer(Classify, classes=classes, strides=self.strides)


TASK_FAMILIES = {"segment": YOLO11Task, "pose": YOLO11Task, "classify": YOLO11Classifier}


def split_task(name: str) -> tuple[str, str]:
    """A model's name without the task's suffix, and the task."""
    task = next((task for task, suffix in TASKS.items() if suffix and str(name).lower().endswith(suffix)), "detect")
    return (name[: -len(TASKS[task])] if TASKS[task] else name), task


def task_conflict(config: ModelConfig) -> str | None:
    """Why the task does not suit the rest of the network, if so."""
    if bool(config.keypoints) != (config.task == "pose"):
        return f"keypoints is {config.keypoints!r} for {config.name}. Pass a shape like (17, 3), to a -pose model only."
    if config.task != "detect" and (config.family != "yolo11" or config.pgi):
        return f"Segmentation, pose and classification are built on YOLO11 without PGI, so there is no {config.name}."
    if config.task == "classify" and config.fusion == "score":
        return f"Score fusion pools anchors, which a classifier lacks. For {config.name}, choose late fusion."
    if config.task == "classify" and config.join not in ("concat", "add"):
        return f"A classifier reads only the coarsest level, so {config.name} takes the join concat or add."
    return None
