"""Plots, drawn without a display and without pyplot's global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rgbt_deploy.evaluation.metrics import RECALLS, Scores
from rgbt_deploy.files import PathLike, atomic_path

_MAX_LEGEND = 12


@contextmanager
def figure(path: PathLike, panels: int) -> Iterator[Any]:
    """Yield a row of axes, then save it."""
    from matplotlib.figure import Figure

    drawing = Figure((5.5 * panels, 4.2))
    drawing.subplots_adjust(0.06, 0.12, 0.98, 0.92)
    row = drawing.subplots(1, panels)
    for axes in row:
        axes.grid(alpha=0.3)
    yield row
    with atomic_path(path) as partial:
        drawing.savefig(partial)


def draw_scores(path: PathLike, scores: Scores) -> None:
    with figure(path, 2) as (curves, alarms):
        lines = [curves.plot(RECALLS, found.precision)[0] for found in scores.classes.values()]
        # Escaped, or Matplotlib would read a class's name as mathematics; it also hides labels that start with "_".
        names = [f" {name} {found.ap50:.3f}".replace("$", r"\$") for name, found in scores.classes.items()]
        curves.legend(lines[:_MAX_LEGEND], names[:_MAX_LEGEND], title="AP50", loc="lower left")
        curves.set(title="precision at IoU 0.5", xlabel="recall", xlim=(0, 1), ylim=(0, 1.02))
        alarms.plot([step.false_alarms for step in scores.thresholds], [step.recall for step in scores.thresholds])
        best = scores.suggested
        alarms.plot(best.false_alarms, best.recall, "o", label=f"conf {best.conf:.2f}")
        alarms.set_xscale("symlog", linthresh=0.01)
        alarms.set(title="recall at IoU 0.5", xlabel="false alarms per frame", xlim=(0, None), ylim=(0, 1.02))
        alarms.legend(loc="lower right")
