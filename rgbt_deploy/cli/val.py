"""rgbt-val"""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import DATA_HELP, MODEL_HELP, DatasetFlags, EngineFlags, ScoringFlags

if TYPE_CHECKING:
    from rgbt_deploy.evaluation.metrics import Scores


def report(scores: "Scores") -> str:
    rows = [(name, found.objects, found.ap50, found.ap, found.miss_rate) for name, found in scores.classes.items()]
    rows.append(("all", sum(row[1] for row in rows), scores.ap50, scores.ap, scores.miss_rate))
    width = max(5, *(len(row[0]) for row in rows))
    what = f"{'agreement on ' if scores.model_labelled else ''}{scores.pairs:,} pairs"
    lines = [*scores.notes, "", f"{'class':{width}}  objects   AP50     AP  miss rate   ({what})"]
    lines += [f"{name:{width}}  {count:7}  {ap50:.3f}  {ap:.3f}  {miss:9.3f}" for name, count, ap50, ap, miss in rows]
    if scores.ap_by_size:
        lines.append("Box AP by size: " + ", ".join(f"{name} {ap:.3f}" for name, ap in scores.ap_by_size.items()))
    if scores.more:
        lines.append("  ".join(f"{name} {value:.3f}" for name, value in scores.more.items()))
    lines += ["", "conf  recall  precision  false alarms per frame"]
    for step in scores.thresholds:
        if step == scores.suggested or step.conf in (0.1, 0.25, 0.5, 0.75):
            mark = "  <- suggested (best F1)" if step == scores.suggested else ""
            lines.append(f"{step.conf:.2f}  {step.recall:6.3f}  {step.precision:9.3f}  {step.false_alarms:.3f}{mark}")
    if len(scores.class_conf) > 1:
        confs = shlex.join(f"{name}={conf}" for name, conf in scores.class_conf.items())
        lines.append(f"Each class's best F1: --conf {confs}")
    return "\n".join(lines)


def command(
    *,
    weights: Annotated[str, Option(help=MODEL_HELP)],
    data: Annotated[str, Option(help=DATA_HELP)],
    json: Annotated[Path | None, Option(help="Write every figure and curve to this file.")] = None,
    output: Annotated[Path | None, Option(help="A folder for curves, and pictures of the worst mistakes.")] = None,
    split: Annotated[str | None, Option(help="train, val, test, all, or a run's split.json.")] = None,
    reasonable: Annotated[bool, Option("--reasonable", help="Count only KAIST's reasonable subset.")] = False,
    without: Annotated[str | None, Option(help="rgb or ir: measure with that sensor lost.")] = None,
    shift: Annotated[int, Option(help="Move the thermal frames right by so many pixels.")] = 0,
    dataset_flags: DatasetFlags,
    selection: ScoringFlags,
    engine_flags: EngineFlags,
) -> None:
    """Measure a model's accuracy on a dataset: COCO AP, miss rate, and recall against false alarms."""
    from rgbt_deploy.evaluation.evaluate import PICTURES, evaluate
    from rgbt_deploy.files import write_json

    scores = evaluate(
        weights,
        data,
        split=split,
        reasonable=reasonable,
        without=without,
        shift=shift,
        progress=sys.stdout.isatty(),
        output=output,
        outputs=[json],
        **dataset_flags.keywords(),
        **selection.keywords(),
        **engine_flags.keywords(),
    )
    with common.printing_beside(json):
        print(report(scores))
        if output:
            print(f"Wrote {', '.join(str(output / name) for name in PICTURES)}")
    if json:
        write_json(json, scores.to_dict())


def main() -> None:
    common.run(command)
