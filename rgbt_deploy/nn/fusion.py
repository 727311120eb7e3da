"""The fusion modes, each written once against `Family`. Concatenations put visible first.

Parts have the same names in every mode (stages, context, top_down, bottom_up, head). A part that exists once per
sensor lives under `rgb.` and `ir.`; MCF's trainable part lives under `aux.`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Add, ZeroConv
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.wiring import Layer, concat, from_batch, to_batch
from rgbt_deploy.spec import ModelSpec

Maps = list[Tensor]


def _run(stages: Iterable[nn.Module], x: Tensor) -> Maps:
    return [x := stage(x) for stage in stages]


def _join(visible: Maps, thermal: Maps) -> Maps:
    return [concat(*pair) for pair in zip(visible, thermal)]


class Trunk(nn.Module):
    """The named parts of one stream, in order; a part that is left out is skipped."""

    def __init__(self, family: Family, parts: Sequence[str], stages: slice = slice(None)) -> None:
        super().__init__()
        self.levels = len(family.strides)
        # Keyed by position in the whole backbone, so that a stage has one name in every mode.
        numbered = [(str(index), stage) for index, stage in enumerate(family.stages())]
        self.stages = nn.ModuleDict(dict(numbered[stages])) if "stages" in parts else None
        self.context = family.context() if "context" in parts else None
        self.top_down = family.top_down() if "top_down" in parts else None
        self.bottom_up = family.bottom_up() if "bottom_up" in parts else None

    def forward(self, *given: Tensor) -> Maps:
        maps = list(given)
        if self.stages is not None:
            continued = "0" not in self.stages
            maps = [*(maps if continued else []), *_run(self.stages.values(), maps[-1])][-self.levels :]
        if self.context is not None:
            maps[-1] = self.context(maps[-1])
        for part in (self.top_down, self.bottom_up):
            if part is not None:
                maps = part(*maps)
        return maps


PARTS = ("stages", "context", "top_down", "bottom_up")


class Detector(nn.Module):
    """`model(rgb, ir)` takes float NCHW from 0 to 1, in R, G, B order. A single-sensor model ignores the other."""

    config: ModelConfig
    spec: ModelSpec

    def __init__(self, family: Family, config: ModelConfig, streams: int = 1) -> None:
        super().__init__()
        self.config = config
        self.head: Any = family.head(config.num_classes, streams)

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        raise NotImplementedError

    def forward(self, rgb: Any = None, ir: Any = None) -> Any:
        return self.head(*self.features(rgb, ir))


class OneStream(Detector):
    """rgb, ir, and early: both frames as the channels of one."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        self.trunk = Trunk(family, PARTS)

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        if self.config.fusion == "early":
            return self.trunk(concat(rgb, ir))
        return self.trunk(ir if self.config.fusion == "ir" and ir is not None else rgb)


class TwoStreams(Detector):
    """mid, mid-to-late and late: a stream per sensor up to some part, concatenated at every level, then one."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        separate = {"mid": 1, "mid-to-late": 3, "late": 4}[config.fusion]
        self.rgb, self.ir = Trunk(family, PARTS[:separate]), Trunk(family, PARTS[:separate])
        self.trunk = Trunk(family, PARTS[separate:])

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        return self.trunk(*_join(self.rgb(rgb), self.ir(ir)))


class MidP3(Detector):
    """A stream per sensor up to stride 8, joined once."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        self.rgb, self.ir = Trunk(family, ["stages"], slice(1)), Trunk(family, ["stages"], slice(1))
        self.reduce = family.reduce()
        self.trunk = Trunk(family, PARTS, slice(1, None))

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        return self.trunk(self.reduce(*_join(self.rgb(rgb), self.ir(ir))))


class Score(Detector):
    """Two whole detectors whose anchors meet only in NMS."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config, streams=2)
        self.rgb, self.ir = Trunk(family, PARTS), Trunk(family, PARTS)

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        return self.rgb(rgb) + self.ir(ir)


class Share(Detector):
    """One backbone that reads both frames."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        self.shared, self.trunk = Trunk(family, PARTS[:2]), Trunk(family, PARTS[2:])

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        return self.trunk(*map(from_batch, self.shared(to_batch(rgb, ir))))


class Injection(nn.Module):
    """main + 0.5 x zero_conv(other)."""

    def __init__(self, width: int | None = None) -> None:
        super().__init__()
        self.zero, self.add = Layer(ZeroConv, width=width), Layer(Add, gain=0.5)

    def forward(self, main: Tensor, other: Tensor) -> Tensor:
        return self.add(main, self.zero(other))


class Auxiliary(nn.Module):
    """MCF's trainable branch: a second backbone, and what injects it into the first."""

    def __init__(self, family: Family, main_channels: int) -> None:
        super().__init__()
        self.image = Injection(main_channels)
        self.stages = nn.ModuleList(family.stages())
        self.joins = nn.ModuleList(Injection() for _ in self.stages)


class MCF(Detector):
    """Multispectral controllable fine-tuning: a single-sensor detector, steered by a branch that sees both."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        self.main, self.trunk = Trunk(family, PARTS[:1]), Trunk(family, PARTS[1:])
        self.aux = Auxiliary(family, config.inputs[config.main])

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        x, other = (ir, rgb) if self.config.main == "ir" else (rgb, ir)
        assert self.main.stages is not None
        steps = zip(self.main.stages.values(), self.aux.joins, _run(self.aux.stages, self.aux.image(x, other)))
        maps = [x := join(stage(x), steering) for stage, join, steering in steps]
        return self.trunk(*maps[-self.trunk.levels :])


FUSIONS: dict[str, type[Detector]] = {
    "rgb": OneStream,
    "ir": OneStream,
    "early": OneStream,
    "mid": TwoStreams,
    "mid-p3": MidP3,
    "mid-to-late": TwoStreams,
    "late": TwoStreams,
    "score": Score,
    "share": Share,
    "mcf": MCF,
}
