"""The one description of a model's inputs and outputs. It travels from checkpoint to ONNX to engine."""

from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any, Literal, get_args

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import check_version
from rgbt_deploy.spec.rig import SAME_VIEW, Rig
from rgbt_deploy.spec.sizes import MAX_SIDE, STRIDE, Size
from rgbt_deploy.spec.thermal import ThermalMapping

SPEC_VERSION = 1
MAX_CLASSES = 4096
MAX_BATCH = 256
MAX_ANCHORS = 1 << 20
MAX_KEYPOINTS = 256
NMS_IOU = 0.7
# "stretch" is linear too, but fills the input and does not pad. "crop" fills it with the middle of the frame.
ResizeRule = Literal["antialias", "linear", "stretch", "crop"]
FILLING_RULES = ("stretch", "crop")
RESIZE_RULES = get_args(ResizeRule)
Canvas = Literal["visible", "thermal", "overlap"]
CANVASES = get_args(Canvas)
_FLOATS = ("float16", "float32")


@dataclass(frozen=True)
class Port:
    """A named input or output. `channels` is its second axis; the batch and the size come from the spec."""

    name: str
    channels: int
    dtype: str = "float32"


@dataclass(frozen=True)
class Keypoints:
    count: int = 17
    values: int = 3  # x, y and visibility; or 2
    flip: tuple[int, ...] | None = None  # which keypoint each becomes in a mirror, where known

    def __post_init__(self) -> None:
        whole = all(isinstance(number, int) for number in (self.count, self.values))
        if not (whole and 1 <= self.count <= MAX_KEYPOINTS and self.values in (2, 3)):
            raise InputError(
                f"The keypoints' shape is {self.count!r} x {self.values!r}. "
                f"Give 1 to {MAX_KEYPOINTS} keypoints of 2 or 3 values, like 17 x 3."
            )
        if self.flip is not None:
            flip = tuple(self.flip)
            object.__setattr__(self, "flip", flip)
            order = list(range(self.count))
            if sorted(flip) != order or [flip[other] for other in flip] != order:
                raise InputError(
                    f"flip_idx is {list(flip)}. Give each of the {self.count} keypoints its mirror image, counting "
                    "from 0: like [0, 2, 1] for a nose and two eyes."
                )


@dataclass(frozen=True)
class Origin:
    """Where the weights, or the weights that they were fine-tuned from, came from."""

    source: str = "random initialisation"
    licence: str | None = None


@dataclass(frozen=True)
class ModelSpec:
    model: str
    class_names: tuple[str, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    task: str = "detect"  # which decides the outputs; `tasks.task_of` checks that they agree
    keypoints: Keypoints | None = None  # of a pose model
    postprocess: str = "nms"  # or "top-k", for a head that gives each object once
    iou: float = NMS_IOU  # of NMS, unless the caller gives one
    train_size: int = 640  # the long side
    frame_size: Size | None = None  # of the training frames, where known
    size: Size | None = None  # of the network's input; None until exported
    anchors: int = 0  # at that size
    batch: int = 1  # the largest, if dynamic
    dynamic_batch: bool = False
    int8: float = 0.0  # the share of the convolutions' work that is quantised
    resize: str = "antialias"
    canvas: str = "visible"
    thermal: ThermalMapping = field(default_factory=ThermalMapping)
    rig: Rig | Literal["same-view"] | None = None
    missing_sensor: bool = False  # whether it was trained to work with either frame absent
    origin: Origin = Origin()

    def __post_init__(self) -> None:
        if not 1 <= len(self.class_names) <= MAX_CLASSES:
            raise InputError(f"A model has 1 to {MAX_CLASSES} classes, not {len(self.class_names)}.")
        if not (isinstance(self.batch, int) and 1 <= self.batch <= MAX_BATCH):
            raise InputError(f"batch is {self.batch!r}. Pass a whole number from 1 to {MAX_BATCH}.")
        for side in (self.train_size, *(self.size or ())):
            if not (isinstance(side, int) and 0 < side <= MAX_SIDE and side % STRIDE == 0):
                raise InputError(
                    f"imgsz has a side of {side!r}. Pass multiples of {STRIDE} up to {MAX_SIDE}, for example 480 640."
                )
        ports = {(port.name, port.channels, port.dtype) for port in self.inputs}
        if not ports or not ports <= set(product(["rgb"], [3], _FLOATS)) | set(product(["ir"], [1, 3], _FLOATS)):
            raise InputError(f"A model reads rgb with 3 channels, ir with 1 or 3, or both; not {self.inputs}.")
        if not all(isinstance(port.channels, int) for port in self.outputs):
            raise InputError(f"A model cannot have the outputs {self.outputs}.")
        if not (isinstance(self.anchors, int) and 0 <= self.anchors <= MAX_ANCHORS and len(self.size or "HW") == 2):
            raise InputError(f"A model cannot have {self.anchors!r} anchors at the size {self.size}.")
        choices = {"resize": RESIZE_RULES, "canvas": CANVASES, "postprocess": ("nms", "top-k")}
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose from: {', '.join(known)}.")

    def channels(self, name: str) -> int:
        """The channels of the input `rgb` or `ir`; 0 if the model lacks it."""
        return next((port.channels for port in self.inputs if port.name == name), 0)

    @property
    def takes_raw_counts(self) -> bool:
        """Of a radiometric JPEG. A model with three thermal channels has learnt its picture's colours."""
        return self.thermal.ir_bits == 16 or (self.thermal.ir_bits is None and self.channels("ir") != 3)

    @property
    def dtype(self) -> str:
        return self.inputs[0].dtype

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else self.dtype

    def with_dtype(self, dtype: str) -> "ModelSpec":
        return replace(self, inputs=tuple(replace(port, dtype=dtype) for port in self.inputs))

    def to_dict(self) -> dict[str, Any]:
        rig = self.rig.to_dict() if isinstance(self.rig, Rig) else self.rig
        stored = {"version": SPEC_VERSION, **asdict(self), "thermal": self.thermal.to_dict(), "rig": rig}
        if self.iou == NMS_IOU:
            del stored["iou"]  # so that release 0.1.0 reads the file too
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelSpec":
        """Raises KeyError, TypeError or ValueError on a damaged description; the caller knows which file to name."""
        fields = dict(stored)
        check_version("description", fields.pop("version"), SPEC_VERSION)
        fields["class_names"] = tuple(map(str, fields["class_names"]))
        for name in ("inputs", "outputs"):
            fields[name] = tuple(Port(**port) for port in fields[name])
        for name in ("frame_size", "size"):
            fields[name] = fields[name] and tuple(fields[name])
        fields["thermal"] = ThermalMapping.from_dict(fields["thermal"])
        fields["keypoints"] = Keypoints(**fields["keypoints"]) if fields.get("keypoints") else None
        fields["origin"] = Origin(**fields["origin"])
        if fields["rig"] not in (None, SAME_VIEW):
            fields["rig"] = Rig.from_dict(fields["rig"])
        return cls(**fields)
