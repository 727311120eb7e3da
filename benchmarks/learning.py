"""Every fusion mode learns the generated scenes from scratch, and beats each single sensor there.

With --tasks, the other tasks, or those named, learn them instead, and are measured through ONNX Runtime.

With --families, each family does, or those named, and then each join and PGI. --thin first cuts them down for a CPU.

python -m benchmarks.learning [--tasks] [--families [NAME ...]] [--thin] [--imgsz 160] [--epochs 10] [--json FILE]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.task_scenes import write_task_scenes
from rgbt_deploy import evaluate, export, save_model, train
from rgbt_deploy.data.synthetic import CLASS_NAMES, write_scenes
from rgbt_deploy.files import write_json
from rgbt_deploy.nn.build import build
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.nn.joins import JOINS
from rgbt_deploy.tasks import TASKS
from rgbt_deploy.training.losses import loss_for
from rgbt_deploy.training.settings import Settings
from tests.models import NETWORKS, narrow_config

# For each task: the input's long side, and the figure that it must reach. Untrained, AP50 is 0 and top-1 a third.
TASK_GOALS = {
    "segment": (160, "ap50", 0.5),
    "pose": (160, "ap50", 0.5),
    "obb": (160, "ap50", 0.9),
    "classify": (64, "top1", 0.8),
}


def learn_tasks(tasks: list[str], epochs: int, json: str | None) -> None:
    results = {}
    for task in tasks:
        imgsz = TASK_GOALS[task][0]
        with tempfile.TemporaryDirectory() as folder:
            data, name = write_task_scenes(folder, task), f"yolo11n-mid-p3{TASKS[task].suffix}"
            run = train(name, data, epochs=epochs, imgsz=imgsz, val_every=100, quiet=True, output=Path(folder, "run"))
            scores = evaluate(export(run.last, format="onnx").files["onnx"], data)
        figures = {"ap50": scores.ap50, "ap": scores.ap, **scores.more}
        results[task] = {"model": name, "imgsz": imgsz, "epochs": epochs} | {k: round(v, 3) for k, v in figures.items()}
        print(task, results[task], flush=True)
    if json:
        write_json(json, results)
    if behind := [task for task in tasks if results[task][TASK_GOALS[task][1]] < TASK_GOALS[task][2]]:
        sys.exit(f"Not learnt: {', '.join(behind)}")


FAMILY_GOAL = 0.2  # AP50; untrained it is 0
FAMILY_RUNS: dict[str, tuple[str, str, dict]] = {
    **{network: (network, "mid-p3", {}) for network in NETWORKS},
    **{join: ("yolo11n", "mid", {"join": join}) for join in JOINS if join != "concat"},
    "pgi": ("yolo11n", "mid-p3", {"pgi": True}),
}


def _thin_start(network: str, fusion: str, options: dict, path: Path) -> dict:
    """Settings that train from scratch a copy with no layer's width above about 256, and one unit in each block."""
    torch.manual_seed(0)
    model = build(narrow_config(network, fusion, 256, **options), CLASS_NAMES)
    (loss := loss_for(model.head)).start_fresh()
    save_model(model, path)
    return {"weights": path, "lr": Settings().peak_lr * getattr(loss, "pace", 1)}


def learn_families(names: list[str], thin: bool, json: str | None, **settings: int) -> None:
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        data = write_scenes(folder)
        for name in names or FAMILY_RUNS:
            network, fusion, options = FAMILY_RUNS[name]
            start = _thin_start(network, fusion, options, Path(folder, "start.pt")) if thin else {}
            given = settings | options | start | {"val_every": 100_000, "quiet": True, "output": Path(folder, name)}
            last = train(f"{network}-{fusion}", data, **given).history[-1]
            results[name] = {"thin": thin, **settings, "ap50": round(last["ap50"], 3), "ap": round(last["ap"], 3)}
            print(name, results[name], flush=True)
            if json:
                write_json(json, results)
    if behind := [name for name, row in results.items() if row["ap50"] < FAMILY_GOAL]:
        sys.exit(f"Not learnt: {', '.join(behind)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--json")
    parser.add_argument("--tasks", nargs="*", choices=TASK_GOALS, metavar="TASK")
    parser.add_argument("--families", nargs="*", choices=FAMILY_RUNS, metavar="NAME")
    parser.add_argument("--thin", action="store_true", help="with --families")
    parser.add_argument("--imgsz", type=int, default=160, help="with --families")
    parser.add_argument("--batch", type=int, default=16, help="with --families")
    options = parser.parse_args()
    if options.families is not None:
        settings = {name: getattr(options, name) for name in ("epochs", "imgsz", "batch")}
        return learn_families(options.families, options.thin, options.json, **settings)
    if options.tasks is not None:
        return learn_tasks(options.tasks or list(TASK_GOALS), options.epochs, options.json)
    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        common = {"data": write_scenes(folder), "epochs": options.epochs, "imgsz": 160, "val_every": 100, "quiet": True}
        for fusion in FUSIONS:  # MCF comes last, and starts from the thermal model
            start = folder / "ir" / "last.pt" if fusion == "mcf" else None
            scores = evaluate(train(f"yolo11n-{fusion}", weights=start, output=folder / fusion, **common).last, folder)
            results[fusion] = {"ap50": round(scores.ap50, 3), "ap": round(scores.ap, 3)}
            print(fusion, results[fusion], flush=True)
    if options.json:
        write_json(options.json, results)
    single = max(results[name]["ap"] for name in ("rgb", "ir"))
    if behind := [name for name, row in results.items() if name not in ("rgb", "ir") and row["ap"] <= single]:
        sys.exit(f"No better than a single sensor: {', '.join(behind)}")


if __name__ == "__main__":
    main()
