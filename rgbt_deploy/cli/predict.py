"""rgbt-predict"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.errors import InputError
from rgbt_deploy.files import write_bytes


def command(
    weights: Annotated[Path, Option(help="A model: .engine, .rgbt, .onnx or .pt.")],
    rgb: Annotated[str, Option(help="The visible image.")],
    ir: Annotated[str, Option(help="The thermal image.")],
    conf: Annotated[float, Option(help="The lowest score to report.")] = 0.25,
    output: Annotated[Path | None, Option(help="A folder for pictures with boxes on both frames.")] = None,
    json_file: Annotated[Path | None, Option("--json", help="A file for the detections.")] = None,
    rig: common.RigFile = None,
    device: common.Device = "auto",
) -> None:
    """Detect objects in a pair of images."""
    from rgbt_deploy.frames.check import check_pair
    from rgbt_deploy.frames.draw import draw_boxes, side_by_side
    from rgbt_deploy.frames.images import write_image
    from rgbt_deploy.frames.prepare import thermal_picture
    from rgbt_deploy.runtime.engine import RGBTEngine

    picture = output and output / f"{Path(rgb).stem}.jpg"
    for target in (picture, json_file):
        if target and target.resolve() in [Path(source).resolve() for source in (rgb, ir, weights)]:
            raise InputError(f"{target} is an input and would be overwritten. Choose another output.")
    visible, thermal = check_pair(rgb, ir)
    with RGBTEngine(weights, device=device, rig=rig) as engine:
        found = engine.infer(visible, thermal, conf)
    if picture:
        captions = [f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores)]
        panels = (visible, found.boxes), (thermal_picture(thermal, 3, engine.spec.thermal), found.ir_boxes)
        write_image(picture, side_by_side([draw_boxes(*panel, found.class_ids, captions) for panel in panels]))
    if json_file:
        record = {"version": 1, "rgb": rgb, "ir": ir, "detections": found.to_list()}
        write_bytes(json_file, (json.dumps(record) + "\n").encode())
    for item in found.to_list():
        print(f"{item['label']} {item['score']:.2f}", *(round(value) for value in item["box"]))


def main() -> None:
    common.run(command)
