"""From a checkpoint or an ONNX file to checked ONNX, TensorRT and native files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rgbt_deploy.errors import InputError

if TYPE_CHECKING:
    from rgbt_deploy.files import PathLike
    from rgbt_deploy.nn.fusion import Detector
    from rgbt_deploy.spec.rig import Rig
    from rgbt_deploy.spec.thermal import ThermalChange
    from rgbt_deploy.tasks.selection import Classes, Conf


@dataclass
class Exported:
    files: dict[str, Path] = field(default_factory=dict)  # by format
    notes: list[str] = field(default_factory=list)  # what was left out or left unchecked, and hints


def export(
    weights: "PathLike | Detector",
    *,
    format: str | Iterable[str] | None = None,
    fp16: bool = False,
    int8: bool = False,
    data: "PathLike | None" = None,
    max_ap_loss: float = 0.01,
    imgsz: Any = None,
    batch: int | None = None,
    dynamic: bool = False,
    output: "PathLike | None" = None,
    arch: str | None = None,
    dla: int | None = None,
    rig: "Rig | PathLike | None" = None,
    thermal: "ThermalChange" = None,
    modality: str | None = None,
    end_to_end: bool = False,
    rgb_size: Any = None,
    ir_size: Any = None,
    conf: "Conf" = 0.25,
    iou: float | None = None,
    max_det: int = 300,
    classes: "Classes" = None,
    agnostic: bool = False,
) -> Exported:
    """Export a model, check each file against it, and only then put the files in place. See docs/export.md.

    With no `format` ("onnx", "engine", "native"), writes the ONNX file and every engine that this machine can build
    and run. `batch` is fixed, or with `dynamic` the largest. `arch`, like "sm_87", builds a native engine for
    another GPU. `data` gives the input's aspect ratio, and calibrates and measures `int8`.

    With `end_to_end`, writes one ONNX file that takes frames of `rgb_size` and `ir_size`, and gives the boxes that
    `infer` would with `conf` and the keywords after it.
    """
    from rgbt_deploy.export.end_to_end import FrameSizes, write_end_to_end
    from rgbt_deploy.export.source import prepare_source
    from rgbt_deploy.export.targets import plan_targets, write_targets
    from rgbt_deploy.hub import is_on_hub, model_file

    if isinstance(weights, str) and is_on_hub(weights):
        weights = model_file(weights)
        output = output or Path()  # not beside the weights, which are in a cache
    sizes = FrameSizes.given(rgb_size, ir_size)
    options = {"conf": conf, "iou": iou, "max_det": max_det, "classes": classes, "agnostic": agnostic}
    defaults = export.__kwdefaults__ or {}
    if not end_to_end and (any(sizes) or any(value != defaults[name] for name, value in options.items())):
        raise InputError("Only an end-to-end file fixes the frames' sizes and which objects to keep. Add --end-to-end.")
    if end_to_end and (format not in (None, "onnx", ["onnx"]) or arch or dla is not None):
        raise InputError(
            "--end-to-end writes an ONNX file. TensorRT's trtexec builds a plan of that: see docs/serving.md."
        )

    result = Exported()
    mark = "-end-to-end" if end_to_end else ""
    targets = plan_targets(weights, "onnx" if end_to_end else format, output, arch, dla, result.notes, mark)
    source = prepare_source(
        weights,
        result.notes,
        fp16=fp16,
        imgsz=imgsz,
        batch=batch,
        dynamic=dynamic,
        rig=rig,
        thermal=thermal,
        modality=modality,
        data=data,
        int8=int8,
        max_ap_loss=max_ap_loss,
        frame_size=sizes.rgb or sizes.ir,
    )
    if end_to_end:
        write_end_to_end(source, targets[0], sizes, options, result.notes)
        result.files = {"onnx": targets[0].path}
    else:
        result.files = write_targets(source, targets, result.notes)
    return result
