"""The fusion modes, each written once against `Family`. Concatenations put visible first.

Parts have the same names in every mode (stages, context, top_down, bottom_up, head). A part that exists once per
sensor lives under `rgb.` and `ir.`; MCF's trainable part lives under `aux.`.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from rgbt_deploy.nn.blocks import Add, ZeroConv, chained
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.joins import JOINS, Exchange
from rgbt_deploy.nn.pgi import PGI, PGIDetect
from rgbt_deploy.nn.tasks.base import network_of
from rgbt_deploy.nn.wiring import Layer, concat, from_batch, to_batch
from rgbt_deploy.spec.model import ModelSpec

Maps = list[Tensor]


def _run(stages: Iterable[nn.Module], x: Tensor) -> Maps:
    return chained([x], stages)[1:]


def _through(layers: Iterable[nn.Module], x: Tensor) -> Tensor:
    return _run(layers, x)[-1]


class Trunk(nn.Module):
    """The named parts of one stream, in order; a part that is left out is skipped."""

    def __init__(self, family: Family, parts: Sequence[str], stages: slice = slice(None)) -> None:
        super().__init__()
        self.levels = len(family.strides)
        self._p2_layers = family.p2_layers if family.p2 else 0
        # Keyed by position in the whole backbone, so that a stage has one name in every mode.
        numbered = [(str(index), stage) for index, stage in enumerate(family.stages())]
        self.stages = nn.ModuleDict(dict(numbered[stages])) if "stages" in parts else None
        self.context = None
        if "context" in parts:
            self.context = family.context() if family.has_neck else family.classifier_context()
        self.top_down = family.top_down() if "top_down" in parts and family.has_neck else None
        self.finer = family.finer() if self.top_down is not None and family.p2 else None
        self.bottom_up = family.bottom_up() if "bottom_up" in parts and family.has_neck else None

    def forward(self, *given: Tensor) -> Maps:
        return self.neck(self.backbone(list(given)))

    def steps(self) -> list[Any]:
        """The stages. For a level at stride 4, the first comes in two parts."""
        assert self.stages is not None
        steps: list[Any] = list(self.stages.values())
        if self._p2_layers and "0" in self.stages:
            steps[:1] = [
                partial(_through, list(steps[0])[: self._p2_layers]),
                partial(_through, list(steps[0])[self._p2_layers :]),
            ]
        return steps

    def backbone(self, maps: Maps) -> Maps:
        if self.stages is not None:
            continued = "0" not in self.stages
            maps = [*(maps if continued else []), *_run(self.steps(), maps[-1])][-self.levels :]
        if self.context is not None:
            maps[-1] = self.context(maps[-1])
        return maps

    def neck(self, maps: Maps) -> Maps:
        finest = maps[:1] if self._p2_layers else []
        maps = maps[len(finest) :]
        if self.top_down is not None:
            maps = self.top_down(*maps)
        if self.finer is not None:
            finest[0], maps[0] = self.finer(finest[0], maps[0])
        if self.bottom_up is not None:
            maps = self.bottom_up(*maps)
        return finest + maps


PARTS = ("stages", "context", "top_down", "bottom_up")


class Detector(nn.Module):
    """`model(rgb, ir)` takes float NCHW from 0 to 1, in R, G, B order. A single-sensor model ignores the other."""

    config: ModelConfig
    spec: ModelSpec

    def __init__(self, family: Family, config: ModelConfig, streams: int = 1) -> None:
        super().__init__()
        self.config = config
        self._has_neck = family.has_neck
        self.head: Any = network_of(config).head(family, config, streams)
        self.pgi: PGI | None = None

    def add_pgi(self, family: Family, pieces: Sequence[int]) -> None:
        if self.config.pgi:
            self.pgi = PGI(family, pieces)
            self.head = Layer(PGIDetect, **self.head.options)

    def auxiliary(self, rgb: Tensor, ir: Tensor, sources: Maps) -> Maps:
        """The head's further inputs in training."""
        return self.pgi(concat(rgb, ir), sources) if self.pgi is not None and self.training else []

    def fold(self) -> None:
        self.pgi = None

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        raise NotImplementedError

    def forward(self, rgb: Any = None, ir: Any = None) -> Any:
        maps = self.features(rgb, ir)
        return self.head(*maps) if self._has_neck else self.head(maps[-1])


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
    """mid, mid-to-late and late: a stream per sensor up to some part, joined at every level, then one."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        separate = {"mid": 1, "mid-to-late": 3, "late": 4}[config.fusion]
        self.rgb = Trunk(family, PARTS[:separate])
        self.ir = Trunk(family, PARTS[:separate])
        self.exchanges = nn.ModuleList(Exchange() for _ in range(3) if config.join == "cft")
        self.joins = nn.ModuleList(JOINS[config.join](stride) for stride in family.strides)
        self.trunk = Trunk(family, PARTS[separate:])
        self.add_pgi(family, (1, 2, 3) * 2)

    def streams(self, rgb: Tensor, ir: Tensor) -> tuple[Maps, Maps]:
        if not self.exchanges:
            return self.rgb(rgb), self.ir(ir)
        assert self.rgb.stages is not None and self.ir.stages is not None
        pairs = [(rgb, ir)]
        for exchange, visible, thermal in zip(self.exchanges, self.rgb.stages.values(), self.ir.stages.values()):
            pairs.append(exchange(visible(pairs[-1][0]), thermal(pairs[-1][1])))
        tapped = pairs[-len(self.joins) :]
        return [pair[0] for pair in tapped], [pair[1] for pair in tapped]

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        visible, thermal = self.streams(rgb, ir)
        joined = [join(*pair) for join, *pair in zip(self.joins, visible, thermal)]
        return self.trunk(*joined) + self.auxiliary(rgb, ir, visible + thermal)


class MidP3(Detector):
    """A stream per sensor up to stride 8, joined once."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        self.rgb = Trunk(family, ["stages"], slice(1))
        self.ir = Trunk(family, ["stages"], slice(1))
        self.reduce = family.reduce()
        self.trunk = Trunk(family, PARTS, slice(1, None))
        self.add_pgi(family, (1, 1, 2, 3))

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        visible = self.rgb(rgb)
        thermal = self.ir(ir)
        *finest, joined = map(concat, visible, thermal)
        maps = self.trunk.backbone([*finest, self.reduce(joined)])
        return self.trunk.neck(maps) + self.auxiliary(rgb, ir, visible + thermal + maps[1:])


class Score(Detector):
    """Two whole detectors whose anchors meet only in NMS."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config, streams=2)
        self.rgb = Trunk(family, PARTS)
        self.ir = Trunk(family, PARTS)

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        return self.rgb(rgb) + self.ir(ir)


class Share(Detector):
    """One backbone that reads both frames."""

    def __init__(self, family: Family, config: ModelConfig) -> None:
        super().__init__(family, config)
        self.shared = Trunk(family, PARTS[:2])
        self.trunk = Trunk(family, PARTS[2:])

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        return self.trunk(*map(from_batch, self.shared(to_batch(rgb, ir))))


class Injection(nn.Module):
    """main + 0.5 x zero_conv(other)."""

    def __init__(self, width: int | None = None) -> None:
        super().__init__()
        self.zero = Layer(ZeroConv, width=width)
        self.add = Layer(Add, gain=0.5)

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
        self.main = Trunk(family, PARTS[:1])
        self.trunk = Trunk(family, PARTS[1:])
        self.aux = Auxiliary(family, config.inputs[config.main])

    def features(self, rgb: Tensor, ir: Tensor) -> Maps:
        x, other = (ir, rgb) if self.config.main == "ir" else (rgb, ir)
        steerings = _run(self.aux.stages, self.aux.image(x, other))
        stages = self.main.steps()
        maps = []
        if self.config.p2:
            x = stages.pop(0)(x)
            maps.append(x)
        for stage, join, steering in zip(stages, self.aux.joins, steerings):
            x = join(stage(x), steering)
            maps.append(x)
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
