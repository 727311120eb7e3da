"""A run's settings. docs/training.md describes them, and checking.py holds values to these types."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from rgbt_deploy.errors import UnknownOption
from rgbt_deploy.spec.model import Canvas, ResizeRule
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import MAX_SIDE
from rgbt_deploy.typos import advice


def _number(default: float | None, least: float, most: float) -> Any:
    return field(default=default, metadata={"ge": least, "le": most})


def _share(default: float | None) -> Any:
    return _number(default, 0, 1)


@dataclass(frozen=True)
class Settings:
    """None means that the starting weights or the dataset decide, or else the default in the comment."""

    model: str | None = None  # yolo11n-mid-p3; a fusion alone keeps the network of `weights`
    weights: str | None = None
    modality: Literal["ir", "rgb"] | None = None  # of foreign single-sensor weights
    main: Literal["ir", "rgb"] | None = None  # ir
    join: str | None = None  # concat
    pgi: bool | None = None  # false
    p2: bool | None = None  # false
    freeze: Literal["early", "backbone", "neck"] | None = None  # how far the starting weights stay as they are
    ir_channels: int | None = _number(None, 1, 3)  # 1

    data: str | None = None
    pair_by: list[str] | None = None  # two words, or the path of a list of pairs
    labels: str | None = None
    labels_on: str | None = None
    unlabelled: Literal["skip", "background"] | None = None
    drafts: str | None = None  # a dataset from `label`, whose pairs are only trained on
    split: str | None = None
    imgsz: int | None = _number(None, 64, MAX_SIDE)  # 640
    tile: bool = False  # whether large frames are also cut into windows of `imgsz`, at full resolution
    rig: str | Rig | None = None
    canvas: Canvas | None = None  # visible
    resize: ResizeRule | None = None  # antialias
    thermal: dict[str, Any] | None = None  # the fields of a ThermalMapping that are to change

    epochs: int = _number(100, 1, 100_000)
    batch: int = _number(16, 1, 4096)  # over all processes
    seed: int = _number(0, 0, 2**63 - 1)
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: float | None = _number(None, 0, math.inf)  # see `peak_lr`
    final_lr: float = _share(0.02)  # as a share of `lr`
    momentum: float = _number(0.9, 0.01, 0.999)
    weight_decay: float | None = _share(None)  # 0.05 for AdamW, else 0.0005
    warmup_epochs: float = _number(3, 0, 100_000)
    warmup_momentum: float = _number(0.8, 0.01, 0.999)  # SGD only
    warmup_bias_lr: float = _share(0)
    average: float = _number(0.1, 0.001, 0.5)  # about the share of the steps so far that the saved weights average

    mosaic: float = _share(0.85)  # the share of the epochs, from the first
    scale: float = _number(0.5, 0, 0.9)
    translate: float = _share(0.1)
    rotate: float | None = _number(None, 0, 180)  # degrees: 0, or 180 for oriented boxes
    flip: float = _share(0.5)
    flip_vertical: float = _share(0)
    hue: float = _share(0.015)
    saturation: float = _share(0.7)
    brightness: float = _share(0.4)
    stretch: float = _share(0.4)  # the share of thermal frames whose contrast is raised towards the full range
    black_hot: float = _share(0)  # the share of thermal frames that are inverted
    drop_sensor: float = _share(0.25)  # the share of pairs that lack one frame
    shift: float = _share(0.15)  # the share of the others whose frames are moved apart
    max_shift: float = _share(0.016)  # as a share of `imgsz`: 10 pixels at 640

    val_every: int | None = _number(None, 1, 100_000)  # epochs: a twentieth of the run, and at most 5
    cache_gb: float = _number(4, 0, 100_000)
    amp: bool = True
    cuda_graph: bool = True

    @property
    def peak_lr(self) -> float:
        if self.lr is not None:
            return self.lr
        if self.optimizer == "sgd":
            return 0.01
        return 0.0005 if self.weights else 0.002


FEW_PAIRS = 1000
# Fine-tuning on so few gains from many small steps at one rate, and a long average. See docs/training.md.
_FOR_FEW_PAIRS = {"batch": 8, "final_lr": 1.0, "average": 0.25, "mosaic": 1.0, "shift": 0.0}


def defaults_for(settings: Settings, pairs: int, processes: int, known_by_sight: bool) -> dict[str, Any]:
    """What replaces the usual defaults. `known_by_sight`: whether visible-only weights have all of the classes."""
    if not settings.weights or settings.optimizer != "adamw" or pairs > FEW_PAIRS:
        return {}
    defaults = dict(_FOR_FEW_PAIRS)
    if defaults["batch"] % processes:
        del defaults["batch"]
    if known_by_sight:  # another class may be told by its heat alone, like a fire
        defaults["black_hot"] = 0.15
    return defaults


def check_names(names: Iterable[str]) -> None:
    known = [each.name for each in fields(Settings)]
    for name in names:
        if name not in known:
            raise UnknownOption(f"There is no setting {name!r}. {advice(name, known)}")
