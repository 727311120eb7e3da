"""Every setting of a training run. docs/training.md describes them."""

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, get_args

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.model import CANVASES, RESIZE_RULES
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import MAX_SIDE
from rgbt_deploy.spec.thermal import ThermalMapping


@dataclass(frozen=True)
class Settings:
    """None means that the starting weights or the dataset decide, or else the default in the comment."""

    model: str | None = None  # yolo11n-mid-p3; a fusion alone keeps the network of `weights`
    weights: str | None = None
    modality: str | None = None  # of foreign single-sensor weights
    main: str | None = None  # ir
    join: str | None = None  # concat
    pgi: bool | None = None  # false
    ir_channels: int | None = None  # 1

    data: str | None = None
    labels: str | None = None
    labels_on: str | None = None
    split: str | None = None
    imgsz: int | None = None  # 640
    rig: str | Rig | None = None
    canvas: str | None = None  # visible
    resize: str | None = None  # antialias
    thermal: dict[str, Any] | None = None  # the fields of a ThermalMapping that are to change

    epochs: int = 100
    batch: int = 16  # over all processes
    seed: int = 0
    optimizer: str = "adamw"
    lr: float | None = None  # see `peak_lr`
    final_lr: float = 0.02  # as a share of `lr`
    momentum: float = 0.9
    weight_decay: float | None = None  # 0.05 for AdamW, else 0.0005
    warmup_epochs: float = 3
    warmup_momentum: float = 0.8  # SGD only
    warmup_bias_lr: float = 0

    mosaic: float = 0.85  # the share of the epochs, from the first
    scale: float = 0.5
    translate: float = 0.1
    rotate: float = 0  # degrees
    flip: float = 0.5
    flip_vertical: float = 0
    hue: float = 0.015
    saturation: float = 0.7
    brightness: float = 0.4
    stretch: float = 0.4  # the share of thermal frames whose contrast is raised towards the full range
    drop_sensor: float = 0.25  # the share of pairs that lack one frame
    shift: float = 0.15  # the share of the others whose frames are moved apart
    max_shift: float = 0.016  # as a share of `imgsz`: 10 pixels at 640

    val_every: int | None = None  # epochs: a twentieth of the run, and at most 5
    cache_gb: float = 4
    amp: bool = True
    cuda_graph: bool = True

    @property
    def peak_lr(self) -> float:
        if self.lr is not None:
            return self.lr
        return 0.01 if self.optimizer == "sgd" else 0.0005 if self.weights else 0.002


_KINDS = {field.name: get_args(field.type) or (field.type,) for field in fields(Settings)}
_CHOICES = {
    "optimizer": ("adamw", "adam", "sgd"),
    "canvas": CANVASES,
    "resize": RESIZE_RULES,
    "main": ("ir", "rgb"),
    "modality": ("ir", "rgb"),
    "ir_channels": (1, 3),
}
_RANGES = {  # any other number is a share, from 0 to 1
    "ir_channels": (1, 3),
    "imgsz": (64, MAX_SIDE),
    "epochs": (1, 100_000),
    "batch": (1, 4096),
    "seed": (0, 2**63 - 1),
    "lr": (0, math.inf),
    "momentum": (0.01, 0.999),
    "warmup_momentum": (0.01, 0.999),
    "warmup_epochs": (0, 100_000),
    "scale": (0, 0.9),
    "rotate": (0, 180),
    "val_every": (1, 100_000),
    "cache_gb": (0, 100_000),
}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _number(name: str, value: Any, whole: bool) -> float:
    low, high = _RANGES.get(name, (0, 1))
    try:
        number = value if type(value) is int else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not low <= number <= high or number == math.inf or (whole and number % 1):
        raise InputError(f"{name} is {value!r:.60}. Give a {'whole ' * whole}number from {low} to {high}.")
    return int(number) if whole else float(number)


def _thermal(value: Any) -> dict[str, Any]:
    if isinstance(value, ThermalMapping):
        return asdict(value)
    convert: dict[str, Any] = {"mode": str, "low": float, "high": float, "min_range": int}
    convert["invert"] = lambda text: _TRUTH[str(text).lower()]
    try:
        return {key: convert[key](item) for key, item in value.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"thermal must be a ThermalMapping, or a map with any of {', '.join(convert)}.") from None


def _value(name: str, value: Any) -> Any:
    kinds = _KINDS[name]
    if isinstance(value, Rig) and Rig in kinds:
        return value
    if name == "thermal":
        return _thermal(value)
    if not isinstance(value, str | os.PathLike) and not hasattr(value, "__float__"):
        raise InputError(f"{name} is a {type(value).__name__}. Give one value.")
    if bool in kinds:
        if str(value).lower() not in _TRUTH:
            raise InputError(f"{name} is {value!r}. Give true or false.")
        return _TRUTH[str(value).lower()]
    value = str(value) if str in kinds else _number(name, value, int in kinds)
    if name in _CHOICES and (value := value.lower() if str in kinds else value) not in _CHOICES[name]:
        raise InputError(f"{name} is {value!r}. Choose from: {', '.join(map(str, _CHOICES[name]))}.")
    return value


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from a caller or, as text, from a recipe: in their own types, and without those that are None."""
    for name in given.keys() - _KINDS.keys():
        close = difflib.get_close_matches(name[:50], _KINDS, 1)
        raise InputError(
            f"There is no setting {name!r}. " + (f"Write {close[0]}." if close else f"Use: {', '.join(_KINDS)}.")
        )
    return {name: _value(name, value) for name, value in given.items() if value is not None}
