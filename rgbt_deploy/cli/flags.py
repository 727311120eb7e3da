"""The groups of options that commands share. A command takes a whole group as one parameter of that type."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar

from typer import Option

from rgbt_deploy.errors import InputError

_KINDS = "an image, a folder, a video, a camera's number or device, a URL, or a GStreamer pipeline."
RGB_HELP = f"The visible source: {_KINDS}"
IR_HELP = "The thermal source, of the same kind."
MODEL_HELP = "A .engine, .rgbt, .onnx or .pt file, or hf://OWNER/REPOSITORY/FILE."
DATA_HELP = "A data.yaml, or a dataset's folder as it was downloaded."

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
ImageSize = Annotated[list[int] | None, Option("--imgsz", metavar="H W", help="Height and width, or a long side.")]
_Conf = Annotated[float, Option(help="The lowest score to keep.")]
_MultiLabel = Annotated[bool, Option(help="Keep every class of a box that passes --conf, and not only its best.")]
_Rate = Annotated[float | None, Option(help="Frames per second, of a video with no timestamps, like raw H.264.")]
_CameraSize = Annotated[list[int] | None, Option(metavar="H W", help="The frame size to ask this camera for.")]


@dataclass
class Flags:
    title: ClassVar[str]  # of the group in --help

    def keywords(self) -> dict[str, Any]:
        """As the function behind the command takes them."""
        return asdict(self)


@dataclass
class FrameFlags(Flags):
    title = "Frames"

    rig: Annotated[str | None, Option(help="A rig.json, or same-view if both frames cover one view.")] = None
    thermal_range: Annotated[
        list[int] | None, Option(metavar="LOW HIGH", help="Map these 16-bit counts to black and white in every frame.")
    ] = None
    invert: Annotated[bool | None, Option(help="The thermal camera is black-hot. Default: as the model says.")] = None
    modality: Annotated[
        str | None, Option(help="ir, if a foreign 3-channel checkpoint was trained on thermal frames.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        thermal: dict[str, Any] = {}  # each option replaces only its own part of the model's mapping
        if self.thermal_range:
            if len(self.thermal_range) != 2:
                raise InputError(
                    f"--thermal-range has {len(self.thermal_range)} values. "
                    "Pass two counts, like --thermal-range 7000 9000."
                )
            thermal = {"mode": "fixed", "low": self.thermal_range[0], "high": self.thermal_range[1]}
        if self.invert is not None:
            thermal["invert"] = self.invert
        return {"rig": self.rig, "thermal": thermal or None, "modality": self.modality}


@dataclass
class EngineFlags(FrameFlags):
    title = "Engine"

    device: Device = "auto"
    backend: Annotated[str | None, Option(help="What runs an .onnx file: onnxruntime, or openvino on a CPU.")] = None
    imgsz: ImageSize = None

    def keywords(self) -> dict[str, Any]:
        return {**super().keywords(), "device": self.device, "backend": self.backend, "imgsz": self.imgsz or None}


@dataclass
class SelectionFlags(Flags):
    title = "Which objects"

    conf: _Conf = 0.25
    iou: Annotated[float, Option(help="The overlap at which the weaker of two boxes is removed.")] = 0.7
    max_det: Annotated[int, Option(help="The most objects to keep of a pair.")] = 300
    classes: Annotated[list[str] | None, Option(help="Keep only these class names or numbers.")] = None
    agnostic: Annotated[bool, Option("--agnostic", help="Remove overlapping boxes of different classes too.")] = False
    multi_label: _MultiLabel = False

    def keywords(self) -> dict[str, Any]:
        return {**super().keywords(), "classes": self.classes or None}


@dataclass
class ScoringFlags(SelectionFlags):
    """With the defaults that COCO's AP assumes."""

    conf: _Conf = 0.001
    multi_label: _MultiLabel = True


@dataclass
class LabelFlags(Flags):
    title = "Labels"

    labels: Annotated[str | None, Option(help="The folder or COCO file of labels, where there are several.")] = None
    labels_on: Annotated[str | None, Option(help="visible or thermal: the camera that the labels were drawn on.")] = (
        None
    )


@dataclass
class SourceFlags(Flags):
    title = "Videos and cameras"

    tolerance: Annotated[float, Option(help="The most seconds that a pair's frames may be apart.")] = 0.05
    offset: Annotated[float, Option(help="Seconds to add to the thermal frames' times.")] = 0
    timeout: Annotated[float, Option(help="Give up after this many seconds without a live pair; inf never does.")] = 30
    check_frozen: Annotated[
        bool | None, Option(help="Take a repeating live thermal frame for a frozen one. Default: unless on a network.")
    ] = None
    check_swap: Annotated[bool, Option(help="Stop if the two sources are plainly the wrong way round.")] = True
    ir_bits: Annotated[int | None, Option(help="8 or 16. Default: 16 from a camera, else what the source holds.")] = (
        None
    )
    rgb_rate: _Rate = None
    ir_rate: _Rate = None
    rgb_size: _CameraSize = None
    ir_size: _CameraSize = None

    def keywords(self) -> dict[str, Any]:
        sizes = {"rgb_size": tuple(self.rgb_size or ()) or None, "ir_size": tuple(self.ir_size or ()) or None}
        return {**super().keywords(), **sizes}
