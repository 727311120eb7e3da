"""`evaluate`: the accuracy of a model file, on the backend that runs it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.data.config import SPLITS
from rgbt_deploy.data.dataset import FOR_VALIDATION, config_of, open_dataset
from rgbt_deploy.data.drafts import agreement_note
from rgbt_deploy.data.samples import Dataset, Sample
from rgbt_deploy.data.splits import UNSPLIT, SavedSplit, trained_on, with_train_and_val
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.evaluation.metrics import Scores
from rgbt_deploy.evaluation.mistakes import Mistakes
from rgbt_deploy.evaluation.plots import draw_scores
from rgbt_deploy.evaluation.scorer import Scorer
from rgbt_deploy.files import PathLike, guard_outputs
from rgbt_deploy.frames.formats import format_named
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import make_pair
from rgbt_deploy.frames.pairing import PairBy
from rgbt_deploy.runtime.engine import ENGINE_OPTIONS, RGBTEngine
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.selection import Classes, Conf, Selection, checked_selection
from rgbt_deploy.threads import read_ahead
from rgbt_deploy.typos import refuse_unknown

CONF = 0.001
PICTURES = ("pr.png", "misses.jpg", "false_alarms.jpg")


def _chosen_pairs(dataset: Dataset, split: PathLike | None) -> tuple[list[Sample], str]:
    if split == UNSPLIT or (not split and len(dataset.samples) == 1 and {"val", "test"}.isdisjoint(dataset.splits)):
        return dataset.samples, "all pairs"
    name = str(split or next((name for name in ("val", "test") if name in dataset.splits), "val"))
    if name in dataset.splits:
        return dataset.splits[name], f"the {name} split"
    if name not in ("train", "val"):
        raise InputError(f"split is {split!r}. Pass one of {', '.join({*dataset.splits, UNSPLIT})}, or a split.json.")
    title = (
        f"the {name} split that training would make now, which may not be this model's (--split all takes every pair)"
    )
    return with_train_and_val(dataset).splits[name], title


def validation_pairs(
    dataset: Dataset, split: PathLike | None = None, run: Path | None = None
) -> tuple[list[Sample], str]:
    """The pairs of a split or of a split.json, and what they are. By default, those that the run held out."""
    named = split in (None, "train", "val", UNSPLIT, *dataset.splits) or not Path(str(split)).is_file()
    file = (run and run / "split.json") if named else Path(str(split))
    saved = SavedSplit.read(dataset, file) if file and file.is_file() else None
    if saved and (not named or (saved.fits and split in (None, "train", "val") and split not in dataset.splits)):
        side = "train" if split == "train" else "val"
        samples = with_train_and_val(dataset, file).splits[side]
        title = f"the {side} split of {file}"
        if saved.lost:
            title += f", of whose pairs the dataset now lacks {len(saved.lost):,}"
        if unlisted := len(dataset.samples) - len({sample.rgb for sample in saved.train + saved.val}):
            title += f". The dataset has {unlisted:,} pairs that it does not list"
    else:
        samples, title = _chosen_pairs(dataset, split)
    if saved and split != "train" and (leak := trained_on(saved, samples)):
        title += f". The model was trained on {leak:,} of these {len(samples):,} pairs, so its scores read too high"
    return samples, title


def _open_for(engine: RGBTEngine, data: PathLike, split: PathLike | None, options: dict[str, Any]) -> Dataset:
    """Only the split in use is read, unless a run's split.json says which pairs that has."""
    opened = partial(open_dataset, data, task=engine.spec.task, **options)
    if split and split not in SPLITS:
        return opened()
    dataset = opened(use=[(str(split),)] if split else FOR_VALIDATION)
    file = engine.path.with_name("split.json")
    if not split and file.is_file() and list(dataset.splits) in (["val"], ["test"]):
        saved = SavedSplit.read(dataset, file)
        if saved.train or (saved.val and saved.val != dataset.samples):
            return opened()
    return dataset


def _class_ids(dataset: Dataset, spec: ModelSpec) -> list[int | None]:
    """The dataset's class for each of the model's. Where a side has only numbers, they keep their meaning."""
    unnamed = all(map(str.isdecimal, spec.class_names)), all(map(str.isdecimal, dataset.class_names))
    if unnamed[0] != unnamed[1]:
        numbers = map(int, spec.class_names) if unnamed[0] else range(len(spec.class_names))
        places = {number: place for place, number in enumerate(dataset.class_ids or range(len(dataset.class_names)))}
        return [places.get(number) for number in numbers]
    ids = match_classes(spec.class_names, dataset.class_names)
    if all(index is None for index in ids):
        raise DataError(
            f"The model's classes ({', '.join(spec.class_names[:10])}) are none of those of {dataset.root} "
            f"({', '.join(dataset.class_names[:10])}). Give them the same names in data.yaml."
        )
    return ids


def _check_task(dataset: Dataset, spec: ModelSpec) -> None:
    ours, theirs = (f"{of.keypoints.count} keypoints" if of.keypoints else of.task for of in (spec, dataset))
    if ours != theirs:
        raise DataError(f"{spec.model} is for {ours}, but {dataset.root} is for {theirs}. Pass a dataset that fits it.")


def _shifted(frame: np.ndarray, shift: int) -> np.ndarray:
    return frame.take(np.arange(-shift, frame.shape[1] - shift), 1, mode="clip") if shift else frame


def _detections(
    engine: RGBTEngine, samples: Sequence[Sample], without: str | None, shift: int, **options: Any
) -> Iterator[tuple[Detections, Sample, Placement]]:
    """Each pair's detections, and where its labels land on the model's canvas."""
    spec = engine.spec

    def load(sample: Sample) -> tuple[np.ndarray, np.ndarray, Sample, Placement]:
        rgb, ir = sample.frames(spec.takes_raw_counts)
        try:
            placement = make_pair(spec, rgb, ir).placement
        except InputError as error:
            raise DataError(f"{sample.rgb} with {sample.ir}: {error}") from error
        frames: dict[str, Any] = {"rgb": rgb, "ir": _shifted(ir, shift)}
        if not format_named(engine.channel_order).bgr:
            frames = {name: frame[..., ::-1] if frame.ndim == 3 else frame for name, frame in frames.items()}
        if without and spec.missing_sensor and isinstance(spec.rig, Rig):
            frames[without] = None
        elif without:  # what the network sees for None, but it keeps the frame's size and works on any model
            frames[without] = np.full_like(frames[without], 255 * (without == "ir" and spec.thermal.invert), np.uint8)
        return frames["rgb"], frames["ir"], sample, placement

    loaded = read_ahead(load, samples)
    while chunk := list(islice(loaded, spec.batch)):
        rgbs, irs, given, placements = zip(*chunk)
        yield from zip(engine.infer_batch(rgbs, irs, **options), given, placements)


def _scored_classes(ids: Sequence[int | None], wanted: Sequence[int] | None) -> list[int | None]:
    """`ids`, without the classes that the caller did not ask for."""
    return [found if wanted is None or index in wanted else None for index, found in enumerate(ids)]


def _score(
    engine: RGBTEngine,
    dataset: Dataset,
    split: PathLike | None,
    selection: Selection,
    without: str | None,
    shift: int,
    progress: bool,
    pictures: Sequence[Path],
) -> Scores:
    from rich.progress import track

    _check_task(dataset, engine.spec)
    samples, title = validation_pairs(dataset, split, engine.path.parent)
    replace(dataset, splits={"val": samples}).placements(engine.spec)  # for its errors, ahead of any work
    matched = _class_ids(dataset, engine.spec)
    ids = _scored_classes(matched, selection.classes)
    if None in ids:
        selection = selection._replace(classes=tuple(index for index, found in enumerate(ids) if found is not None))

    mistakes = Mistakes(dataset.class_names)
    scorer = Scorer(engine.spec, dataset.class_names, ids, by_size=True, mistakes=mistakes)
    results: Iterable[Any] = _detections(engine, samples, without, shift, **selection.keywords())
    if progress:
        results = track(results, "Validating", len(samples), transient=True)
    for result in results:
        scorer.add(*result)
    scores = scorer.scores()
    if not scores.classes:
        raise DataError(
            f"There is no object of the model's classes in {title} of {dataset.root}. Pass another --split."
        )

    notes = [*dataset.notes, f"Measured on {title}."]
    if lacking := [name for index, name in enumerate(dataset.class_names) if index not in matched]:
        notes.append(f"The model lacks these classes, so they are not counted: {', '.join(lacking)}.")
    if scores.model_labelled:
        notes.append(agreement_note(samples))
    misses, alarms = mistakes.worst(scores)
    if pictures:
        draw_scores(pictures[0], scores)
        mistakes.draw(pictures[1], engine.spec, misses)
        mistakes.draw(pictures[2], engine.spec, alarms)
    return replace(
        scores,
        notes=notes,
        misses=list(map(mistakes.described, misses)),
        false_alarms=list(map(mistakes.described, alarms)),
    )


def evaluate(
    weights: PathLike | RGBTEngine,
    data: PathLike | Dataset,
    *,
    conf: Conf = CONF,
    iou: float | None = None,
    max_det: int = 300,
    classes: Classes = None,
    agnostic: bool = False,
    multi_label: bool = True,
    tile: bool = False,
    split: PathLike | None = None,
    pair_by: PairBy | None = None,
    labels: PathLike | None = None,
    labels_on: str | None = None,
    unlabelled: str | None = None,
    reasonable: bool = False,
    without: str | None = None,
    shift: int = 0,
    progress: bool = False,
    output: PathLike | None = None,
    outputs: Sequence[Path | None] = (),
    **engine_options: Any,
) -> Scores:
    """COCO's AP and more, for any model file or an open engine. See docs/validation.md.

    conf to tile: as for `infer`, but with the defaults that COCO's AP assumes.
    split: "train", "val", "test", "all" or a run's split.json.
    without: "rgb" or "ir", to measure with that sensor lost. `shift` moves the thermal frame right by so many pixels.
    output: a folder for the curves, and for pictures of the worst misses and false alarms.
    outputs: files that the caller will write. One that is read here is refused before any work.
    engine_options: those of RGBTEngine, such as device, imgsz, rig and thermal.
    """
    refuse_unknown(engine_options, [*(evaluate.__kwdefaults__ or ()), *ENGINE_OPTIONS])
    if without not in (None, "rgb", "ir"):
        raise InputError(f"without is {without!r}. Pass 'rgb' or 'ir'.")
    with ExitStack() as stack:
        if isinstance(weights, RGBTEngine):
            if engine_options:
                raise InputError(f"{', '.join(engine_options)} cannot change an open engine. Pass that to RGBTEngine.")
            engine = weights
        else:
            # The model's task says how to read the labels, so the engine opens first, with only the dataset's rig.
            stated_rig = data.rig if isinstance(data, Dataset) else config_of(data).rig
            engine_options["rig"] = engine_options.get("rig") or stated_rig
            engine = stack.enter_context(RGBTEngine(weights, **engine_options))
        selection = checked_selection(engine.spec, conf, iou, max_det, classes, agnostic, multi_label, tile, {})

        if not isinstance(data, Dataset):
            options = {"pair_by": pair_by, "labels": labels, "labels_on": labels_on, "unlabelled": unlabelled}
            data = _open_for(engine, data, split, options | {"reasonable": reasonable})
        pictures = [Path(output) / name for name in PICTURES] if output else []
        if pictures or any(outputs):
            read = engine.path, engine.path.with_name("split.json"), split, engine_options.get("rig")
            guard_outputs([*outputs, *pictures], [*read, *data.inputs()])
        return _score(engine, data, split, selection, without, shift, progress, pictures)
