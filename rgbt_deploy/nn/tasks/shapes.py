"""What the heads share that say more of an object than its box."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.tasks.base import TaskNetwork


class ShapeHead(Detect):
    """With one more branch per level, whose rows follow the classes. Training gets `Logits` and what a task adds."""

    def __init__(self, *widths: int, extra_rows: int, **options: Any) -> None:
        super().__init__(*widths, **options)
        hidden = max(widths[0] // 4, extra_rows)
        self.extra = nn.ModuleList(
            nn.Sequential(Conv(width, hidden, 3), Conv(hidden, hidden, 3), nn.Conv2d(hidden, extra_rows, 1))
            for width in widths
        )

    def extras(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [branch(x) for branch, x in zip(self.extra, maps)]


class ShapeNetwork(TaskNetwork):
    def conflict(self, family: Family, config: ModelConfig) -> str | None:
        if config.pgi or family.head(1).block is not Detect:
            return (
                f"This task needs the plain head, without PGI, so there is no {config.name}. "
                "Choose another network, like yolo11n."
            )
        return None
