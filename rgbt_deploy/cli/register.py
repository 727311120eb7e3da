"""rgbt-register"""

from pathlib import Path
from typing import Annotated

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import IR_HELP, RGB_HELP, IrBits, SourceFlags
from rgbt_deploy.errors import InputError
from rgbt_deploy.files import guard_outputs

Calibration = Annotated[Path | None, Option(help="This camera's OpenCV calibration: YAML, XML, JSON or .npz.")]


def command(
    *,
    rgb: Annotated[str | None, Option(help=RGB_HELP)] = None,
    ir: Annotated[str | None, Option(help=IR_HELP)] = None,
    points: Annotated[Path | None, Option(help="Matched points, one a line: rgb_x, rgb_y, ir_x, ir_y.")] = None,
    output: Annotated[Path, Option(help="The rig file. The overlay goes beside it.")] = Path("rig.json"),
    rgb_lens: Calibration = None,
    ir_lens: Calibration = None,
    pairs: Annotated[int, Option(help="How many pairs to use, spread over the source.")] = 10,
    ir_bits: IrBits = None,
    source_flags: SourceFlags,
) -> None:
    """Measure how the thermal camera lines up with the visible one, from the frames alone or from matched points."""
    from rgbt_deploy.frames.images import write_image
    from rgbt_deploy.registration import register

    if output.suffix.lower() != ".json":
        raise InputError(f"--output is {output}. Name a .json file, like rig.json.")
    overlay = output.with_name(f"{output.stem}_overlay.png")
    guard_outputs([output, overlay], [rgb, ir, points, rgb_lens, ir_lens, *(source_flags.pair_by or ())])
    options = {name: value for name, value in source_flags.keywords().items() if value is not None}
    result = register(rgb, ir, points, rgb_lens=rgb_lens, ir_lens=ir_lens, pairs=pairs, ir_bits=ir_bits, **options)
    write_image(overlay, result.overlay())
    result.rig.save(output)
    print(f"{result.summary}\nWrote {output}. Check {overlay}: its yellow thermal edges should follow the outlines.")


def main() -> None:
    common.run(command)
