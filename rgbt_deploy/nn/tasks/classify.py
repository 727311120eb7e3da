"""The head for classification."""

from collections.abc import Sequence

from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.tasks.base import TaskNetwork
from rgbt_deploy.nn.wiring import Layer


class Classify(nn.Module):
    """From the coarsest map, (B, classes): logits in training mode, else probabilities."""

    postprocess = "top-k"

    def __init__(self, width: int, *, classes: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.conv = Conv(width, 1280)
        self.linear = nn.Linear(1280, classes)

    def class_layers(self) -> list[nn.Module]:
        return [self.linear]

    def forward(self, x: Tensor) -> Tensor:
        logits = self.linear(self.conv(x).mean((2, 3)))
        return logits if self.training else logits.float().softmax(1)


class ClassifyNetwork(TaskNetwork):
    has_neck = False

    def conflict(self, family: Family, config: ModelConfig) -> str | None:
        if config.fusion == "score":
            return f"Score fusion pools anchors, which a classifier lacks. For {config.name}, choose late fusion."
        if config.join not in ("concat", "add"):
            return f"A classifier reads only the coarsest level, so {config.name} takes the join concat or add."
        if config.pgi:
            return f"A classifier is built without PGI. For {config.name}, leave out pgi."
        return None

    def head(self, family: Family, config: ModelConfig, streams: int) -> Layer:
        return Layer(Classify, classes=config.num_classes, strides=family.strides)
