"""AP of trained models with both sensors, with one lost, with thermal shifted, and with thermal as 16-bit counts.

python -m benchmarks.accuracy --data ../shared/data/msrs runs/train1/last.pt ... [--json FILE]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from rgbt_deploy import RGBTEngine, evaluate
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.samples import Dataset
from rgbt_deploy.evaluation.evaluate import validation_pairs
from rgbt_deploy.files import write_json
from rgbt_deploy.frames.images import write_image


def as_counts(dataset: Dataset, folder: Path) -> Dataset:
    """Counts from 7000 to 8020 with noise of 2, and 30 hot and 30 dead pixels in each frame."""
    rng, samples = np.random.default_rng(0), []
    for index, sample in enumerate(validation_pairs(dataset)[0]):
        ir = np.atleast_3d(sample.frames()[1])[..., 0]
        counts = rng.normal(7000 + 4.0 * ir, 2).round().astype(np.uint16)
        counts.flat[rng.integers(counts.size, size=60)] = np.repeat([0, 16383], 30)
        write_image(path := folder / f"{index}.png", counts)
        samples.append(sample._replace(ir=str(path)))
    return replace(dataset, splits={"val": samples})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="+", type=Path)
    parser.add_argument("--data", required=True)
    parser.add_argument("--json")
    options = parser.parse_args()
    dataset, results = open_dataset(options.data), {}
    with tempfile.TemporaryDirectory() as folder:
        counts = as_counts(dataset, Path(folder))
        for path in options.weights:
            with RGBTEngine(path) as engine:
                plain = evaluate(engine, dataset)
                row = {"ap50": plain.ap50, "ap": plain.ap}
                if engine.spec.channels("ir"):
                    row["ap_16_bit"] = evaluate(engine, counts).ap
                if len(engine.spec.inputs) > 1:
                    row |= {f"ap_without_{name}": evaluate(engine, dataset, without=name).ap for name in ("ir", "rgb")}
                    row |= {f"ap_shift_{pixels}": evaluate(engine, dataset, shift=pixels).ap for pixels in (5, 10)}
            results[name := f"{path.parent.name}/{path.name}"] = {key: round(value, 4) for key, value in row.items()}
            print(name, results[name], flush=True)
    if options.json:
        write_json(options.json, results)


if __name__ == "__main__":
    main()
