"""YOLOv10 (arXiv 2405.14458), whose head gives each object once."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from rgbt_deploy.nn.attention import AttentionBlock
from rgbt_deploy.nn.blocks import SPPF, Conv, Halves, RepConv, bottlenecks
from rgbt_deploy.nn.families.yolo11 import C2PSA
from rgbt_deploy.nn.families.yolov8 import YOLOv8
from rgbt_deploy.nn.family import Family, Scale
from rgbt_deploy.nn.heads import TwinDetect
from rgbt_deploy.nn.necks import BottomUp, TopDown
from rgbt_deploy.nn.wiring import Layer


class SCDown(nn.Sequential):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__(Conv(width_in, width), Conv(width, width, 3, 2, groups=width, linear=True))


class PSA(C2PSA):
    def __init__(self, width: int) -> None:
        super().__init__(width, 0)
        self.m = AttentionBlock(self.hidden)


class CIB(nn.Module):
    """A compact inverted block: depthwise and 1x1 convolutions by turns."""

    def __init__(self, width: int, large: bool, residual: bool) -> None:
        super().__init__()
        wide = 2 * width
        self.add = residual
        middle = RepConv(wide, wide, 7, groups=wide) if large else Conv(wide, wide, 3, groups=wide)
        first, last = (Conv(width, width, 3, groups=width) for _ in range(2))
        self.cv1 = nn.Sequential(first, Conv(width, wide), middle, Conv(wide, width), last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.cv1(x) if self.add else self.cv1(x)


class Stage(Halves):
    def __init__(self, width_in: int, width: int, repeats: int, residual: bool, compact: bool, large: bool) -> None:
        unit = (lambda hidden: CIB(hidden, large, residual)) if compact else bottlenecks(residual)
        super().__init__(width_in, width, width // 2, repeats, unit)


class OneToOne(TwinDetect):
    """The main branches learn one anchor per object. The auxiliary ones learn ten, and alone train the neck."""

    postprocess = "top-k"

    def __init__(self, *widths: int, **options: Any) -> None:
        super().__init__(*widths, **options)
        self.aux_box.load_state_dict(self.box.state_dict())
        self.aux_cls.load_state_dict(self.cls.state_dict())

    def main_inputs(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return [x.detach() for x in maps]


class YOLOv10(Family):
    scales: ClassVar = {**YOLOv8.scales, "b": Scale(0.67, 1, 512)}
    separable = True

    def block(self, width: int, repeats: int = 3, residual: bool = False, compact_at: str = "") -> Layer:
        """`compact_at` has the scales at which its units are CIBs."""
        compact = self.scale in compact_at
        options = {"residual": residual or compact, "compact": compact, "large": compact and self.scale in "ns"}
        return self.layer(Stage, width, repeats=self.depth(repeats), **options)

    def stages(self) -> list[nn.Module]:
        down = self.down
        block = self.block
        return [
            nn.Sequential(down(64), down(128), block(128, 3, True), down(256), block(256, 6, True)),
            nn.Sequential(self.layer(SCDown, 512), block(512, 6, True, compact_at="x")),
            nn.Sequential(self.layer(SCDown, 1024), block(1024, 3, True, compact_at="smblx")),
        ]

    def context(self) -> nn.Module:
        return nn.Sequential(self.layer(SPPF, 1024), Layer(PSA))

    def top_down(self) -> nn.Module:
        return TopDown(self.block(512, compact_at="blx"), self.block(256))

    def bottom_up(self) -> nn.Module:
        p4 = self.block(512, compact_at="mblx")
        p5 = self.block(1024, compact_at="nsmblx")
        return BottomUp(self.down(256), p4, self.layer(SCDown, 512), p5)

    def head(self, classes: int, streams: int = 1) -> Layer:
        return Layer(OneToOne, **super().head(classes, streams).options)
