"""rgbt-predict"""

import math
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import IR_HELP, MODEL_HELP, RGB_HELP, EngineFlags, SelectionFlags, SourceFlags
from rgbt_deploy.errors import InputError


def _sources_asked_for(
    rgb: str | None, ir: str | None, cameras: Path | None, options: dict[str, Any]
) -> dict[Any, dict[str, Any]]:
    """The arguments of `source_for`, by name. A site's rig overrides the options, and by default is waited for."""
    from rgbt_deploy.prediction.site import read_site

    if cameras is None:
        return {None: {"rgb": rgb, "ir": ir, **options}}
    if rgb or ir:
        raise InputError("--cameras names every rig's sources. Leave out --rgb and --ir.")
    defaults = options | {"timeout": options["timeout"] or math.inf}
    return {name: defaults | given for name, given in read_site(cameras).items()}


def command(
    *,
    weights: Annotated[str, Option(help=MODEL_HELP)],
    rgb: Annotated[str | None, Option(help=RGB_HELP)] = None,
    ir: Annotated[str | None, Option(help=IR_HELP)] = None,
    cameras: Annotated[Path | None, Option(help="A YAML file of several rigs, in place of --rgb and --ir.")] = None,
    track: Annotated[bool, Option("--track", help="Give each object an id that lasts, and count them.")] = False,
    realign: Annotated[bool, Option("--realign", help="Keep correcting the shift between the cameras.")] = False,
    channel_order: Annotated[
        str, Option(help="What to ask visible cameras and pipelines for: bgr, nv12, yuyv, uyvy or bgra.")
    ] = "bgr",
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
    """Detect objects in a pair of images, two folders, two videos or two cameras, or in several such rigs."""
    from rgbt_deploy.prediction.detection import detect, source_for
    from rgbt_deploy.prediction.loop import open_outputs, run_loop
    from rgbt_deploy.prediction.with_features import with_features
    from rgbt_deploy.runtime.engine import RGBTEngine

    asked = _sources_asked_for(rgb, ir, cameras, source_flags.keywords())
    with ExitStack() as stack:
        engine = stack.enter_context(RGBTEngine(weights, channel_order=channel_order, **engine_flags.keywords()))
        sources = {}
        for name, arguments in asked.items():
            try:
                sources[name] = stack.enter_context(source_for(engine, **arguments))
            except InputError as error:
                if name is None:
                    raise
                raise InputError(f"{cameras}, {name}: {error}") from error
        read = [engine.path, engine_flags.rig, cameras, *(arguments.get("rig") for arguments in asked.values())]
        outputs = open_outputs(sources, output, json, labels, read)
        results = detect(
            engine, sources if cameras else sources[None], track=track, realign=realign, **selection.keywords()
        )
        if features is not None:
            results = map(with_features(engine, features, output, engine_flags.modality), results)
        if signal := run_loop(sources, results, outputs, limit):
            sys.exit(128 + signal)


def main() -> None:
    common.run(command)
