"""rgbt-predict"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from rgbt_deploy.cli import common, source_options


def command(
    weights: Annotated[Path, Option(help="A model: .engine, .rgbt, .onnx or .pt.")],
    rgb: Annotated[str | None, Option(help=source_options.RGB_HELP)] = None,
    ir: Annotated[str | None, Option(help=source_options.IR_HELP)] = None,
    output: Annotated[Path | None, Option(help="A folder for pictures or a video, with boxes on both frames.")] = None,
    json: Annotated[Path | None, Option(help="A file for the detections: a line per pair. - prints them.")] = None,
    labels: Annotated[bool, Option(help="Write each object's class and score in the pictures.")] = True,
    conf: Annotated[float, Option(help="The lowest score to report.")] = 0.25,
    iou: Annotated[float, Option(help="The overlap at which the weaker of two boxes is removed.")] = 0.7,
    max_det: Annotated[int, Option(help="The most objects to report in a pair.")] = 300,
    classes: Annotated[list[str] | None, Option(help="Report only these class names or numbers.")] = None,
    agnostic: Annotated[bool, Option("--agnostic", help="Remove overlapping boxes of different classes too.")] = False,
    features: Annotated[
        str | None, Option(metavar="STAGE", help="Also draw the visible, thermal and fused maps at p3, p4 or p5.")
    ] = None,
    rig: common.RigFile = None,
    thermal_range: common.ThermalRange = None,
    invert: common.Invert = None,
    tolerance: source_options.Tolerance = 0.05,
    offset: source_options.Offset = 0,
    timeout: Annotated[float, Option(help="Give up after this many seconds without a live pair; inf never does.")] = 30,
    check_frozen: Annotated[
        bool | None, Option(help="Take a repeating live thermal frame for a frozen one. Default: unless on a network.")
    ] = None,
    ir_bits: source_options.Bits = None,
    rgb_rate: source_options.Rate = None,
    ir_rate: source_options.Rate = None,
    check_swap: source_options.CheckSwap = True,
    rgb_size: source_options.CameraSize = None,
    ir_size: source_options.CameraSize = None,
    limit: Annotated[int | None, Option(min=1, help="Stop after this many pairs.")] = None,
    device: common.Device = "auto",
    backend: common.Backend = None,
    imgsz: common.ImageSize = None,
    modality: common.Modality = None,
) -> None:
    """Detect objects in a pair of images, two folders, two videos or two cameras."""
    from rgbt_deploy.prediction.detection import detect, source_for
    from rgbt_deploy.prediction.loop import open_outputs, run_loop
    from rgbt_deploy.prediction.with_features import with_features
    from rgbt_deploy.runtime.engine import RGBTEngine
    from rgbt_deploy.spec.sizes import as_imgsz

    options = source_options.camera_sizes(rgb_size, ir_size)
    options |= {"tolerance": tolerance, "offset": offset, "timeout": timeout, "check_frozen": check_frozen}
    options |= {"rgb_rate": rgb_rate, "ir_rate": ir_rate, "check_swap": check_swap}
    thermal, size = common.thermal_change(thermal_range, invert), as_imgsz(imgsz or None)
    with (
        RGBTEngine(
            weights, device=device, backend=backend, rig=rig, thermal=thermal, imgsz=size, modality=modality
        ) as engine,
        source_for(engine, rgb, ir, ir_bits=ir_bits, **options) as source,
    ):
        outputs = open_outputs(source, output, json, labels, [name for name in (rgb, ir) if name], [weights, rig])
        names = [
            name for given in classes or () for name in ([given] if given in engine.class_names else given.split(","))
        ]
        wanted = [int(name) if name.isdecimal() and name not in engine.class_names else name for name in names]
        results = detect(engine, source, conf=conf, iou=iou, max_det=max_det, classes=wanted or None, agnostic=agnostic)
        if features is not None:
            results = map(with_features(engine, features, output, modality), results)
        if signal := run_loop(source, results, outputs, limit):
            sys.exit(128 + signal)


def main() -> None:
    common.run(command)
