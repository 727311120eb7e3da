"""Tiles and realignment on real pairs: python -m benchmarks.drones best.pt DATA [--only tiles|realign]

Tiles are measured on 3x3 sheets of the validation pairs, and realignment on those pairs played over and over while the
thermal frames drift to the right.
"""

import argparse
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Generator
from pathlib import Path

import numpy as np

from rgbt_deploy import RGBTEngine, detect, export
from rgbt_deploy.data.dataset import FOR_VALIDATION, open_dataset
from rgbt_deploy.data.samples import Dataset, Sample
from rgbt_deploy.evaluation.evaluate import _class_ids, _shifted
from rgbt_deploy.evaluation.scorer import Scorer
from rgbt_deploy.files import write_json
from rgbt_deploy.frames.geometry import place
from rgbt_deploy.frames.tiles import views_of
from rgbt_deploy.prediction import realign
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions, steady_states

SIZE = 480, 640
SCORING = {"conf": 0.001, "multi_label": True}
DRIFT = 12
PASSES = 6


def sheet(samples: list[Sample], side: int) -> tuple[Sample, list[np.ndarray]]:
    frames = [np.stack(sensor) for sensor in zip(*(sample.frames() for sample in samples))]
    frames = [np.vstack([np.hstack(row) for row in np.split(sensor, side)]) for sensor in frames]
    corners = [(index % side * SIZE[1], index // side * SIZE[0]) for index in range(len(samples))]
    labels = np.vstack([sample.labels + np.array([*corner, *corner, 0, 0]) for sample, corner in zip(samples, corners)])
    return Sample("", "", frames[0].shape[:2], frames[1].shape[:2], labels), frames


def scorer_for(engine: RGBTEngine, dataset: Dataset) -> Scorer:
    return Scorer(engine.spec, dataset.class_names, _class_ids(dataset, engine.spec))


def tiles(engine: RGBTEngine, weights: str, dataset: Dataset) -> dict:
    samples = dataset.samples
    sheets = [sheet(samples[start : start + 9], 3) for start in range(0, len(samples) - 8, 9)]
    results = {}
    with RGBTEngine(weights, imgsz=(3 * SIZE[0], 3 * SIZE[1])) as large:
        for name, each, tile in (("shrunk", engine, False), ("tiled", engine, True), ("full_size", large, False)):
            scorer = scorer_for(each, dataset)
            for sample, frames in sheets:
                found = each.infer(*frames, tile=tile, **SCORING)
                scorer.add(found, sample, found.placement)
            scores = scorer.scores()
            results[name] = {"ap50": round(scores.ap50, 3), "ap": round(scores.ap, 3)}

    ratios = []
    for _, frames in sheets * 2:
        started = time.perf_counter()
        found = engine.infer(*frames, tile=True)
        seconds = time.perf_counter() - started
        views = len(views_of(engine.spec, found.placement))
        ratios.append(seconds / sum(engine.stage_times(*samples[0].frames(), views)["network"]))
    results |= {"views": views, "times_their_network": round(statistics.median(ratios), 3)}

    for side in (2, 6):
        _, frames = sheet(samples[: side * side], side)
        tracemalloc.start()
        engine.infer(*frames, tile=True)
        results[f"peak_mb_beyond_{side}x{side}_frames"] = round(tracemalloc.get_traced_memory()[1] / 1e6, 1)
        tracemalloc.stop()
    return results


class Drifting(PairedSource):
    def __init__(self, samples: list[Sample], drift: int) -> None:
        super().__init__({}, SourceOptions(check_swap=False))
        self._frames = [sample.frames() for sample in samples] * PASSES
        self._drift = drift

    def _read(self) -> Generator[FramePair, None, None]:
        for index, (rgb, ir) in enumerate(self._frames):
            shift = round(self._drift * index / (len(self._frames) - 1))
            yield FramePair(rgb, _shifted(ir, shift), steady_states(("rgb", "ir")), time=index / 30)


def realignment(engine: RGBTEngine, dataset: Dataset) -> dict:
    samples = dataset.samples
    results = {}
    for drift, realigned in ((0, False), (0, True), (DRIFT, False), (DRIFT, True)):
        scorer = scorer_for(engine, dataset)
        for result in detect(engine, Drifting(samples, drift), realign=realigned, **SCORING):
            scorer.add(result.found, samples[result.index % len(samples)], place(SIZE, SIZE, SIZE))
        row = {"ap": round(scorer.scores().ap, 4), "last_correction": result.to_dict().get("correction")}
        results[f"drift_{drift}{'_realigned' * realigned}"] = row

    # With no network, all the CPU's time that is not this thread's is the measuring's, with OpenCV's own threads.
    pairs = [engine._pair(*sample.frames()) for sample in samples]
    realigner = realign.Realigner(realign.SHARE_OF_A_CORE)
    started = time.monotonic(), time.process_time() - time.thread_time()
    for pair in pairs * 3:
        realigner.update(pair)
        time.sleep(1 / 30)
    others = time.process_time() - time.thread_time() - started[1]
    return results | {"share_of_a_core": round(others / (time.monotonic() - started[0]), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("data")
    parser.add_argument("--only", choices=("tiles", "realign"))
    parser.add_argument("--json")
    given = parser.parse_args()
    dataset = open_dataset(given.data, use=FOR_VALIDATION)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        exported = export(given.weights, format="onnx", imgsz=SIZE, output=Path(folder))
        with RGBTEngine(exported.files["onnx"]) as engine:
            if given.only != "realign":
                results["tiles"] = tiles(engine, given.weights, dataset)
            if given.only != "tiles":
                results["realign"] = realignment(engine, dataset)
    print(results)
    if given.json:
        write_json(given.json, results)


if __name__ == "__main__":
    main()
