"""rgbt-label"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import IR_HELP, MODEL_HELP, RGB_HELP, EngineFlags, SourceFlags

if TYPE_CHECKING:
    from rgbt_deploy.labelling.label import Drafted


def report(drafted: "Drafted") -> str:
    boxes = ", ".join(f"{count:,} {name}" for name, count in drafted.boxes.items())
    lines = [f"Model-labelled {drafted.pairs:,} pairs: {boxes or 'no boxes'}."]
    lines += [f"{name} stands for {', '.join(own)}." for name, own in drafted.classes.items() if len(own) > 1]
    if drafted.duplicates:
        lines.append(f"Left out {drafted.duplicates:,} pairs that are nearly the same as another.")
    if drafted.edited:
        lines.append(f"Kept the labels of {drafted.edited:,} pairs that someone has edited.")
    if drafted.review:
        lines.append(f"Correct these first: {', '.join(drafted.review[:3])}. The rest follow in review.txt.")
    return "\n".join([*lines, f"Wrote {drafted.data}"])


def command(
    *,
    weights: Annotated[str, Option(help=f"The model that drafts, like COCO weights. {MODEL_HELP}")],
    rgb: Annotated[str, Option(help=RGB_HELP)],
    ir: Annotated[str, Option(help=IR_HELP)],
    output: Annotated[Path, Option(help="The dataset's folder: a new one, or one to add to.")],
    classes: Annotated[
        list[str] | None, Option(help="Draft only these classes. vehicle=car+truck joins several.")
    ] = None,
    every: Annotated[float, Option(help="Seconds between the pairs that are taken from videos and cameras.")] = 1.0,
    conf: Annotated[float, Option(help="The lowest score of an object.")] = 0.25,
    doubt: Annotated[float, Option(help="From this score up to --conf, a box is an ignore region.")] = 0.1,
    limit: Annotated[int | None, Option(min=1, help="Stop after this many pairs.")] = None,
    engine_flags: EngineFlags,
    source_flags: SourceFlags,
) -> None:
    """Make a dataset with draft labels from two videos, two folders or two cameras."""
    from rgbt_deploy.labelling.label import label

    drafted = label(
        weights,
        rgb,
        ir,
        output,
        classes=classes or None,
        every=every,
        conf=conf,
        doubt=doubt,
        limit=limit,
        progress=sys.stderr.isatty(),
        **engine_flags.keywords(),
        **source_flags.keywords(),
    )
    print(report(drafted))


def main() -> None:
    common.run(command)
