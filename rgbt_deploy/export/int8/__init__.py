"""INT8: as many convolutions as the accuracy limit allows, chosen by measurement on the user's own pairs."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from rgbt_deploy.data.samples import Dataset, Sample
from rgbt_deploy.errors import ExportError
from rgbt_deploy.evaluation.evaluate import evaluate
from rgbt_deploy.export.graph import SourceGraph
from rgbt_deploy.export.int8.calibrate import Inputs, by_harm, clip_limits, runner
from rgbt_deploy.export.int8.qdq import Convolution, quantisable_layers, quantised
from rgbt_deploy.frames.pair import network_inputs
from rgbt_deploy.frames.probe import probe_pair
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.tasks.rows import is_region

CALIBRATION_PAIRS = 64
SENSITIVITY_PAIRS = 6
VALIDATION_PAIRS = 500
_STEPS = (0.9, 0.8, 0.7, 0.55, 0.4, 0.25)  # shares of the quantisable work, tried in turn
_LEAST_AP = 0.02
_SURE = 0.5
_UNSURE = 0.1


def _spaced(samples: Sequence[Sample], count: int) -> list[Sample]:
    return [samples[index] for index in np.linspace(0, len(samples) - 1, min(count, len(samples)), dtype=int)]


def _labelled_by(engine: RGBTEngine, dataset: Dataset) -> Dataset:
    """The pairs labelled by a model. Its unsure boxes are ignore regions, since any rounding can tip those."""

    def label(sample: Sample) -> Sample:
        found = engine.infer(*sample.frames(engine.spec.takes_raw_counts), conf=_UNSURE)
        labels = np.column_stack([found.boxes, found.class_ids, found.scores < _SURE]).astype(np.float32)
        return sample._replace(labels=labels, camera="rgb")

    samples = list(map(label, dataset.splits["val"]))
    if not any(not is_region(sample.labels).all() for sample in samples):
        raise ExportError(
            f"{dataset.root} has no labels and the model finds no object in it, so what INT8 costs cannot be measured. "
            "Pass --data with pairs that show its objects."
        )
    return replace(dataset, class_names=engine.class_names, class_ids=(), splits={"val": samples}, labels_on="rgb")


def _open(source: SourceGraph, folder: str) -> RGBTEngine:
    path = Path(folder) / "trial.onnx"
    path.write_bytes(source.graph.SerializeToString())
    return RGBTEngine(path, device="cpu", check=False)


def _choices(
    graph: onnx.ModelProto, layers: list[Convolution], limits: dict[str, float], frames: Iterable[Inputs]
) -> Iterator[list[Convolution]]:
    """All the layers; then, only if that fails, ever fewer of those that do least harm."""
    yield layers
    groups = by_harm(graph, layers, limits, list(frames))
    work = np.cumsum([sum(layer.work for layer in group) for group in groups])
    for count in dict.fromkeys(int(np.searchsorted(work, step * work[-1])) + 1 for step in _STEPS):
        yield [layer for group in groups[:count] for layer in group]


def quantise(
    source: SourceGraph,
    dataset: Dataset,
    max_loss: float,
    finish: Callable[[SourceGraph], SourceGraph],
    notes: list[str],
) -> SourceGraph:
    """`source` is float32, for a batch of one. `finish` turns a trial into what is measured and then written."""
    graph = source.graph
    spec = source.metadata.spec
    samples = dataset.splits.get("train") or dataset.samples
    held = _spaced(dataset.splits.get("val") or dataset.splits.get("test") or samples, VALIDATION_PAIRS)
    validation = replace(dataset, splits={"val": held})
    labelled = any(len(sample.labels) for sample in held)

    def inputs(sample: Sample) -> Inputs:
        return network_inputs(spec, sample.pair(spec))

    with tempfile.TemporaryDirectory() as folder:

        def score(trial: SourceGraph) -> float:
            with _open(trial, folder) as engine:
                scores = evaluate(engine, validation)
            return scores.ap if labelled else scores.ap50

        if not labelled:
            with _open(source, folder) as engine:
                validation = _labelled_by(engine, validation)
        baseline = score(source)
        measure = (
            f"AP on {len(held)} labelled pairs" if labelled else f"AP50 against the float model on {len(held)} pairs"
        )
        if labelled and any(sample.draft for sample in held):
            measure = f"agreement, as AP, on {len(held)} pairs with model-made labels"
        if baseline < _LEAST_AP:
            raise ExportError(
                f"The float model finds next to nothing in {dataset.root} ({measure}: {baseline:.4f}), so what INT8 "
                "costs cannot be measured. Pass --data with pairs that show its objects, and check --imgsz and --rig."
            )

        assert source.metadata.head
        layers = quantisable_layers(graph, source.metadata.head)
        limits = clip_limits(graph, layers, [partial(inputs, sample) for sample in _spaced(samples, CALIBRATION_PAIRS)])
        probe = network_inputs(spec, probe_pair(spec, source.metadata.reference.seed))
        tried = []
        for chosen in _choices(graph, layers, limits, map(inputs, _spaced(samples, SENSITIVITY_PAIRS))):
            trial = quantised(graph, chosen, limits)
            share = sum(layer.work for layer in chosen)
            reference = source.metadata.reference.with_noise(runner(trial)(probe)[0][0])
            result = finish(
                SourceGraph(trial, replace(source.metadata, spec=replace(spec, int8=share), reference=reference))
            )
            loss = baseline - score(result)
            if loss <= max_loss:
                notes.append(
                    f"INT8 does {share:.0%} of the convolutions' work. {measure}: {baseline - loss:.4f}, "
                    f"against {baseline:.4f} in float32. On a CPU, run it with --backend openvino: "
                    "in ONNX Runtime it is slower than float32."
                )
                return result
            tried.append(f"{loss:.3f} with {share:.0%}")
    raise ExportError(
        f"INT8 loses more than {max_loss:g} {measure}: {', '.join(tried)} of the convolutions' work in INT8. "
        "Raise --max-ap-loss, or export with --fp16 alone."
    )
