"""YOLO26: YOLO11's wiring, with residual pooling, attention at the neck's end, and boxes without distributions.

Its checkpoints have two heads. This is the one that needs NMS, which is the more accurate.
"""

from torch import nn

from rgbt_deploy.nn.attention import AttentionBlock
from rgbt_deploy.nn.blocks import SPPF, Bottleneck, Halves
from rgbt_deploy.nn.families.yolo11 import YOLO11
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.necks import BottomUp, Finer, TopDown
from rgbt_deploy.nn.wiring import Layer


class AttentiveStage(Halves):
    """Its units are a bottleneck and then attention."""

    def __init__(self, width_in: int, width: int, repeats: int = 1) -> None:
        def unit(hidden: int) -> nn.Module:
            return nn.Sequential(Bottleneck(hidden, hidden), AttentionBlock(hidden))

        super().__init__(width_in, width, width // 2, repeats, unit)


class YOLO26(YOLO11):
    def pooling(self) -> Layer:
        return self.layer(SPPF, 1024, linear=True, residual=True)

    def top_down(self) -> nn.Module:
        return TopDown(self.block(512, deep=True), self.block(256, deep=True))

    def finer(self) -> nn.Module:
        return Finer(self.block(128, deep=True), self.down(128), self.block(256, deep=True))

    def bottom_up(self) -> nn.Module:
        return BottomUp(self.down(256), self.block(512, deep=True), self.down(512), self.layer(AttentiveStage, 1024))

    def head(self, classes: int, streams: int = 1) -> Layer:
        return Layer(Detect, direct=True, **super().head(classes, streams).options)
