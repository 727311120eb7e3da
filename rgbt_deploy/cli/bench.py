"""rgbt-bench"""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import EngineFlags
from rgbt_deploy.errors import InputError
from rgbt_deploy.files import guard_outputs


def _for_one_of_several(options: dict[str, Any], path: str) -> dict[str, Any]:
    """Without what applies only to other kinds of file, so that one run can compare them all."""
    from rgbt_deploy.runtime.backends import BACKENDS, backends_for

    able = backends_for(path)
    options = dict(options)
    if options["backend"] in BACKENDS and BACKENDS[options["backend"]] not in able:
        options["backend"] = None
    if not any(backend.reads_checkpoints for backend in able):
        options["modality"] = None
    return options


def command(
    *,
    weights: Annotated[list[str] | None, Option(metavar="M [M ...]", help="Model files to compare.")] = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME [NAME ...]", help="Networks to time untrained, like yolo11n-mid-p3.")
    ] = None,
    budget: Annotated[float | None, Option(metavar="MS", help="Mark the models whose p99 is within this.")] = None,
    rgb: Annotated[Path | None, Option(help="A visible image. Default: a generated scene.")] = None,
    ir: Annotated[Path | None, Option(help="Its thermal image.")] = None,
    json: Annotated[Path | None, Option(help="Write the results here.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the results here (.png, .svg or .pdf).")] = None,
    runs: Annotated[int | None, Option(help="Time this many calls.")] = None,
    seconds: Annotated[
        float | None, Option(help="Run each timing this long. Default: 3 back to back, 2 paced.")
    ] = None,
    fps: Annotated[float, Option(help="The camera's frame rate for the paced timing; 0 leaves that out.")] = 30,
    merge: Annotated[
        list[Path] | None, Option(metavar="F [F ...]", help="Add results from earlier --json files.")
    ] = None,
    engine_flags: EngineFlags,
) -> None:
    """Measure latency from host frames to host boxes, back to back and at a camera's pace."""
    from rgbt_deploy.bench import report
    from rgbt_deploy.bench.run import benchmark
    from rgbt_deploy.bench.untrained import benchmark_untrained

    if not (weights or model or merge):
        raise InputError("There is nothing to measure. Pass --weights FILE, --model NAME, or --merge with results.")
    if budget is not None and not 0 < budget < math.inf:
        raise InputError(f"--budget is {budget}. Pass milliseconds, like 33.")
    guard_outputs([json, plot], [*(weights or []), rgb, ir, engine_flags.rig])
    guard_outputs([plot], merge or [])  # --json may add to a file that is merged
    results = [result for path in merge or [] for result in report.load_results(path)]
    for path in weights or []:
        options = engine_flags.keywords()
        if len(weights or []) > 1:
            options = _for_one_of_several(options, path)
        results.append(benchmark(path, rgb, ir, runs=runs, seconds=seconds, fps=fps, **options))
    for name in model or []:
        options = engine_flags.keywords() | {"modality": None}
        results.append(benchmark_untrained(name, rgb, ir, runs=runs, seconds=seconds, fps=fps, **options))
    if budget:
        results = [report.with_budget(result, budget) for result in results]
    if not results:
        raise InputError("The files after --merge hold no results.")
    with common.printing_beside(json):
        common.console().print(report.table(results))
        for result in results:
            if causes := ", ".join(report.throttling(result)):
                print(f"Warning: {result['machine']['name']} was throttled ({causes}) on {result['weights']}.")
    if json:
        report.save_results(json, results)
    if plot:
        report.plot(plot, results)


def main() -> None:
    common.run(command)
