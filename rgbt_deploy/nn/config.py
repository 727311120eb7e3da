"""What it takes to build a network, as plain data that a checkpoint can hold."""

from dataclasses import dataclass, field
from typing import Any

from rgbt_deploy.tasks import task_named

# The options of a layer that `ModelConfig.layers` may set. A file chooses them, so each has a limit.
_COUNTS = ("repeats", "grid")
_SIZES = ("width", "class_width", "mask_width", "expansion", "gain")
_SWITCHES = ("residual", "deep", "compact", "large", "widen", "separable", "linear", "direct")
LAYER_OPTION_LIMITS = dict.fromkeys(_COUNTS, 64) | dict.fromkeys(_SIZES, 8192) | dict.fromkeys(_SWITCHES, 1)


def network_name(family: str, scale: str) -> str:
    """Like yolo11n, yolov7-tiny or rtdetr-r50."""
    return f"{family}-{scale}" if scale and family[-1].isalpha() else family + scale


@dataclass(frozen=True)
class ModelConfig:
    family: str
    scale: str
    fusion: str
    num_classes: int
    ir_channels: int = 1
    main: str = "ir"  # MCF's frozen branch
    # Options, by layer name, in which an imported network departs from its family's.
    layers: dict[str, dict[str, Any]] = field(default_factory=dict)
    join: str = "concat"  # of mid fusion's streams
    pgi: bool = False  # whether training has an auxiliary backbone and head
    p2: bool = False  # whether the head has a level at stride 4 too
    task: str = "detect"
    keypoints: tuple[int, int] | None = None  # of a pose model: how many, and the values of each

    # Likewise its activations, as `replace_activations` takes them.
    activations: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{network_name(self.family, self.scale)}-{self.fusion}{task_named(self.task).suffix}"

    @property
    def inputs(self) -> dict[str, int]:
        """The channels of each input that the network reads."""
        both = {"rgb": 3, "ir": self.ir_channels}
        return {self.fusion: both[self.fusion]} if self.fusion in both else both
