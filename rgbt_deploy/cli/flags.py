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
IrBits = Annotated[
    int | None, Option(help="8: a camera's or a radiometric JPEG's picture. 16: its raw counts, which is the default.")
]
_PairBy = Annotated[
    list[str] | None,
    Option(metavar="WORD WORD | FILE", help="Your words for visible and thermal in files' names, or a list of pairs."),
]
_Crop = Annotated[list[int] | None, Option(metavar="X Y W H", help="The part of each frame that holds this view.")]
_Conf = Annotated[
    list[str] | None,
    Option(metavar="SCORE | CLASS=SCORE ...", help="The lowest score to keep. Default: 0.25; 0.001 to validate."),
]
_MultiLabel = Annotated[bool, Option(help="Keep every class of a box that passes --conf, and not only its best.")]
Tile = Annotated[bool, Option("--tile", help="For tiny objects: also see large frames in windows, at full resolution.")]
_Rate = Annotated[float | None, Option(help="Frames per second, of a video with no timestamps, like raw H.264.")]
_FrameSize = Annotated[list[int] | None, Option(metavar="H W", help="Default: the rig's, or the other frame's.")]
_CameraSize = Annotated[list[int] | None, Option(metavar="H W", help="The frame size to ask this camera for.")]


def _as_conf(texts: list[str]) -> float | dict[str, float]:
    parts = [text.rpartition("=") for text in texts]
    try:
        if not any(name for name, _, _ in parts):
            return float(texts[-1])  # as for any option that is given twice
        if all(name for name, _, _ in parts):
            return {name: float(score) for name, _, score in parts}
    except ValueError:
        pass
    raise InputError(f"--conf has {' '.join(texts)!r}. Pass one score, or some classes', like person=0.4 car=0.3.")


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
        list[float] | None,
        Option(metavar="LOW HIGH", help="Map these counts, or a float frame's degrees, to black and white."),
    ] = None
    invert: Annotated[bool | None, Option(help="The thermal camera is black-hot. Default: as the model says.")] = None
    ir_bits: IrBits = None
    modality: Annotated[
        str | None,
        Option(
            help="both: run a single-sensor checkpoint on each frame. ir: a foreign one learnt from thermal frames."
        ),
    ] = None

    def keywords(self) -> dict[str, Any]:
        thermal: dict[str, Any] = {}  # each option replaces only its own part of the model's mapping
        if self.thermal_range:
            if len(self.thermal_range) != 2:
                raise InputError(
                    f"--thermal-range has {len(self.thermal_range)} values. Pass two, like --thermal-range 7000 9000."
                )
            thermal = {"mode": "fixed", "low": self.thermal_range[0], "high": self.thermal_range[1]}
        if self.invert is not None:
            thermal["invert"] = self.invert
        if self.ir_bits is not None:
            thermal["ir_bits"] = self.ir_bits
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
class KeepingFlags(Flags):
    title = "Which objects"

    conf: _Conf = None
    iou: Annotated[
        float | None,
        Option(help="The overlap at which the weaker of two boxes is removed. Default: 0.7, or the model's."),
    ] = None
    max_det: Annotated[int, Option(help="The most objects to keep of a pair.")] = 300
    classes: Annotated[list[str] | None, Option(help="Keep only these class names or numbers.")] = None
    agnostic: Annotated[bool, Option("--agnostic", help="Remove overlapping boxes of different classes too.")] = False

    def keywords(self) -> dict[str, Any]:
        keywords = super().keywords() | {"classes": self.classes or None}
        if texts := keywords.pop("conf"):
            keywords["conf"] = _as_conf(texts)
        return keywords


@dataclass
class SelectionFlags(KeepingFlags):
    multi_label: _MultiLabel = False
    tile: Tile = False


@dataclass
class EndToEndFlags(KeepingFlags):
    title = "End to end"

    end_to_end: Annotated[bool, Option("--end-to-end", help="One ONNX file from raw frames to final boxes.")] = False
    rgb_size: _FrameSize = None
    ir_size: _FrameSize = None

    def keywords(self) -> dict[str, Any]:
        return {**super().keywords(), "rgb_size": self.rgb_size or None, "ir_size": self.ir_size or None}


@dataclass
class ScoringFlags(SelectionFlags):
    """With the defaults that COCO's AP assumes."""

    multi_label: _MultiLabel = True


@dataclass
class DatasetFlags(Flags):
    title = "Dataset"

    pair_by: _PairBy = None
    labels: Annotated[str | None, Option(help="The folder or COCO file of labels, where there are several.")] = None
    labels_on: Annotated[str | None, Option(help="visible or thermal: the camera that the labels were drawn on.")] = (
        None
    )
    unlabelled: Annotated[str | None, Option(help="skip or background: what becomes of pairs with no label file.")] = (
        None
    )


@dataclass
class SourceFlags(Flags):
    title = "Sources"

    pair_by: _PairBy = None
    rgb_crop: _Crop = None
    ir_crop: _Crop = None
    tolerance: Annotated[float, Option(help="The most seconds that a pair's frames may be apart.")] = 0.05
    offset: Annotated[float, Option(help="Seconds to add to the thermal frames' times.")] = 0
    timeout: Annotated[
        float | None, Option(help="Give up after so many seconds without a live pair. Default: 30; inf with --cameras.")
    ] = None
    check_frozen: Annotated[
        bool | None, Option(help="Take a repeating live thermal frame for a frozen one. Default: unless on a network.")
    ] = None
    check_swap: Annotated[bool, Option(help="Stop if the two sources are plainly the wrong way round.")] = True
    rgb_rate: _Rate = None
    ir_rate: _Rate = None
    rgb_size: _CameraSize = None
    ir_size: _CameraSize = None

    def keywords(self) -> dict[str, Any]:
        lists = ("pair_by", "rgb_crop", "ir_crop", "rgb_size", "ir_size")
        return super().keywords() | {name: tuple(getattr(self, name) or ()) or None for name in lists}
