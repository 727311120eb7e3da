"""What drafts and the defaults are worth: YOLO11n mid-P3 from COCO weights at 320 px, scored on real labels.

python -m benchmarks.labelling --shared ../shared --work FOLDER [--cases msrs ...] [--seeds 0 1] [--json FILE]

Drafts and finished runs in the work folder are used again, so several processes can share the cases.
"""

import argparse
import math
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rgbt_deploy import evaluate, label, train
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.drafts import with_drafts
from rgbt_deploy.data.splits import with_train_and_val
from rgbt_deploy.files import write_json

MOST_PAIRS = 10_000  # that a run sees
BATCH = 8  # the default for so few pairs
MSRS = "data/msrs"
LLVIP = "data/llvip-small/labelled"
FRAMES = {
    MSRS: ["data/msrs/images/{}/train"],
    LLVIP: ["data/llvip-small/labelled/train/{}", "data/llvip-small/unlabelled/{}"],
}


class Case(NamedTuple):
    dataset: str
    real: bool  # whether its training labels are used
    drafts: bool
    target: float | None


CASES = {
    "llvip-drafts": Case(LLVIP, False, True, 0.61),
    "msrs-drafts": Case(MSRS, False, True, 0.35),
    "llvip-mix": Case(LLVIP, True, True, 0.63),
    "msrs": Case(MSRS, True, False, 0.46),
    "llvip": Case(LLVIP, True, False, None),
}


def drafts_of(dataset: str, shared: Path, work: Path) -> Path:
    folder = work / f"drafts-{dataset.split('/')[1]}"
    if not folder.exists():
        classes = open_dataset(shared / dataset).class_names
        for frames in FRAMES[dataset]:
            sources = (shared / frames.format(sensor) for sensor in ("visible", "infrared"))
            label(shared / "weights/yolo11n_coco.pt", next(sources), next(sources), folder, classes=classes)
    return folder


def trained(name: str, seed: int, shared: Path, work: Path) -> Path:
    case = CASES[name]
    folder = work / f"{name}-{seed}"
    if (folder / "last.pt").exists():
        return train(resume=folder, quiet=True).last
    data = shared / case.dataset if case.real else drafts_of(case.dataset, shared, work)
    drafts = drafts_of(case.dataset, shared, work) if case.real and case.drafts else None
    dataset = with_train_and_val(open_dataset(data))
    pairs = len((with_drafts(dataset, open_dataset(drafts)) if drafts else dataset).splits["train"])
    epochs = MOST_PAIRS // (math.ceil(pairs / BATCH) * BATCH)
    weights = shared / "weights/yolo11n_coco.pt"
    settings = {"drafts": drafts, "weights": weights, "imgsz": 320, "epochs": epochs, "seed": seed, "val_every": epochs}
    return train("yolo11n-mid-p3", data, output=folder, quiet=True, **settings).last  # type: ignore[arg-type]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "both"], default=[*CASES, "both"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--json")
    options = parser.parse_args()
    shared = options.shared
    results: dict[str, object] = {}
    for name in options.cases:
        if name == "both":
            weights = shared / "weights/yolo11n_coco.pt"
            scores = {kind: evaluate(weights, shared / MSRS, modality=kind) for kind in ("rgb", "ir", "both")}
            results[name] = {kind: {"ap50": round(s.ap50, 4), "ap": round(s.ap, 4)} for kind, s in scores.items()}
        else:
            weights_by_seed = [trained(name, seed, shared, options.work) for seed in options.seeds]
            runs = [evaluate(path, shared / CASES[name].dataset, split="val") for path in weights_by_seed]
            results[name] = {
                "ap": round(fmean(run.ap for run in runs), 4),
                "ap50": round(fmean(run.ap50 for run in runs), 4),
                "ap_by_seed": [round(run.ap, 4) for run in runs],
                "target": CASES[name].target,
            }
        print(name, results[name], flush=True)
    if options.json:
        write_json(options.json, results)


if __name__ == "__main__":
    main()
