"""rgbt-export"""

import gc
from pathlib import Path
from typing import Annotated

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import EndToEndFlags, FrameFlags, ImageSize
from rgbt_deploy.export import export


def command(
    *,
    weights: Annotated[
        str, Option(help="A checkpoint (.pt) or an .onnx export, as a file or as hf://OWNER/REPO/FILE.")
    ],
    fp16: Annotated[bool, Option("--fp16", help="Run the network in half precision.")] = False,
    int8: Annotated[bool, Option("--int8", help="Quantise, calibrated on --data.")] = False,
    data: Annotated[Path | None, Option(help="A dataset: gives the aspect ratio, and calibrates --int8.")] = None,
    max_ap_loss: Annotated[float, Option(help="The AP that --int8 may cost.")] = 0.01,
    format: Annotated[str | None, Option(help="Any of onnx,engine,native. Default: all that run here.")] = None,
    imgsz: ImageSize = None,
    batch: Annotated[int | None, Option(help="Pairs per run. Default: 1, or 8 with --dynamic.")] = None,
    dynamic: Annotated[bool, Option("--dynamic", help="Accept any batch up to --batch without padding it.")] = False,
    output: Annotated[str | None, Option(help="A file or folder. Default: beside the weights.")] = None,
    arch: Annotated[str | None, Option(help="Build the native engine for another GPU, like sm_87.")] = None,
    dla: Annotated[int | None, Option(help="Build the TensorRT engine for this DLA core of a Jetson.")] = None,
    frame_flags: FrameFlags,
    end_to_end_flags: EndToEndFlags,
) -> None:
    """Export a model to ONNX, a TensorRT engine and a native engine, and check each against it."""
    result = export(
        weights,
        format=format,
        fp16=fp16,
        int8=int8,
        data=data,
        max_ap_loss=max_ap_loss,
        imgsz=imgsz or None,
        batch=batch,
        dynamic=dynamic,
        output=output,
        arch=arch,
        dla=dla,
        **frame_flags.keywords(),
        **end_to_end_flags.keywords(),
    )
    for path in result.files.values():
        print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB)")
    for note in result.notes:
        print(note)


def main() -> None:
    gc.set_threshold(200_000)  # importing torch makes a million lasting objects, which the default scans over and over
    try:
        common.run(command)
    finally:
        gc.freeze()  # and so would the exit
