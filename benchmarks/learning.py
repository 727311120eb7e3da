"""Every fusion mode learns the generated scenes from scratch, and beats each single sensor there.

With --tasks, segmentation, pose and classification learn them instead, and are measured through ONNX Runtime.

python -m benchmarks.learning [--tasks] [--epochs 10] [--json FILE]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from rgbt_deploy import evaluate, export, train
from rgbt_deploy.data.synthetic import write_scenes
from rgbt_deploy.data.synthetic_tasks import write_task_scenes
from rgbt_deploy.files import write_json
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.spec import TASKS

# For each task: the input's long side, and the figure that it must reach. Untrained, AP50 is 0 and top-1 a third.
TASK_GOALS = {"segment": (160, "ap50", 0.5), "pose": (160, "ap50", 0.5), "classify": (64, "top1", 0.8)}


def learn_tasks(epochs: int, json: str | None) -> None:
    results = {}
    for task, (imgsz, _, _) in TASK_GOALS.items():
        with tempfile.TemporaryDirectory() as folder:
            data, name = write_task_scenes(folder, task), f"yolo11n-mid-p3{TASKS[task]}"
            run = train(name, data, epochs=epochs, imgsz=imgsz, val_every=100, quiet=True, output=Path(folder, "run"))
            scores = evaluate(export(run.last, format="onnx").files["onnx"], data)
        figures = {"ap50": scores.ap50, "ap": scores.ap, **scores.more}
        results[task] = {"model": name, "imgsz": imgsz, "epochs": epochs} | {k: round(v, 3) for k, v in figures.items()}
        print(task, results[task], flush=True)
    if json:
        write_json(json, results)
    if behind := [task for task, (_, figure, goal) in TASK_GOALS.items() if results[task][figure] < goal]:
        sys.exit(f"Not learnt: {', '.join(behind)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--json")
    parser.add_argument("--tasks", action="store_true")
    options = parser.parse_args()
    if options.tasks:
        return learn_tasks(options.epochs, options.json)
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
