"""rgbt-predict"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import IR_HELP, MODEL_HELP, RGB_HELP, EngineFlags, SelectionFlags, SourceFlags


def command(
    *,
    weights: Annotated[str, Option(help=MODEL_HELP)],
    rgb: Annotated[str | None, Option(help=RGB_HELP)] = None,
    ir: Annotated[str | None, Option(help=IR_HELP)] = None,
    output: Annotated[Path | None, Option(help="A folder for pictures or a video, with boxes on both frames.")] = None,
    json: Annotated[Path | None, Option(help="A file for the detections: a line per pair. - prints them.")] = None,
    labels: Annotated[bool, Option(help="Write each object's class and score in the pictures.")] = True,
    features: Annotated[
        str | None, Option(metavar="STAGE", help="Also draw the visible, thermal and fused maps at p3, p4 or p5.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Stop after this many pairs.")] = None,
    selection: SelectionFlags,
    engine_flags: EngineFlags,
    source_flags: SourceFlags,
) -> None:
    """Detect objects in a pair of images, two folders, two videos or two cameras."""
    from rgbt_deploy.prediction.detection import detect, source_for
    from rgbt_deploy.prediction.loop import open_outputs, run_loop
    from rgbt_deploy.prediction.with_features import with_features
    from rgbt_deploy.runtime.engine import RGBTEngine

    with (
        RGBTEngine(weights, **engine_flags.keywords()) as engine,
        source_for(engine, rgb, ir, **source_flags.keywords()) as source,
    ):
        names = [name for name in (rgb, ir) if name]
        read = [engine.path, engine_flags.rig, *(source_flags.pair_by or ())]
        outputs = open_outputs(source, output, json, labels, names, read)
        results = detect(engine, source, **selection.keywords())
        if features is not None:
            results = map(with_features(engine, features, output, engine_flags.modality), results)
        if signal := run_loop(source, results, outputs, limit):
            sys.exit(128 + signal)


def main() -> None:
    common.run(command)
