"""Every fusion mode learns the generated scenes from scratch, and beats each single sensor there.

python -m benchmarks.learning [--epochs 10] [--json FILE]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from rgbt_deploy import evaluate, train
from rgbt_deploy.data.synthetic import write_scenes
from rgbt_deploy.files import write_json
from rgbt_deploy.nn.fusion import FUSIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--json")
    options = parser.parse_args()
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
