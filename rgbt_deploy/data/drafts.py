"""Model-labelled pairs beside those that people labelled."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.data.samples import Dataset, Sample
from rgbt_deploy.errors import DataError
from rgbt_deploy.spec.rig import SAME_VIEW
from rgbt_deploy.tasks.rows import ANY_CLASS, LABEL_CLASS


def agreement_note(samples: Sequence[Sample]) -> str:
    drafts = sum(sample.draft for sample in samples)
    return (
        f"{drafts:,} of the {len(samples):,} validation pairs are model-labelled, so the scores are agreement with "
        "that model, and not accuracy."
    )


def _not_among(samples: Sequence[Sample], others: Sequence[Sample]) -> list[Sample]:
    """`label` copies a visible frame's file as it is. Only files whose length is on both sides are read."""
    ours, theirs = ({sample.rgb: Path(sample.rgb).stat().st_size for sample in side} for side in (samples, others))
    lengths = set(ours.values()) & set(theirs.values())

    def digest(file: str) -> bytes:
        return hashlib.blake2b(Path(file).read_bytes()).digest()

    known = {digest(file) for file, length in theirs.items() if length in lengths}
    return [sample for sample in samples if ours[sample.rgb] not in lengths or digest(sample.rgb) not in known]


def with_drafts(dataset: Dataset, drafts: Dataset) -> Dataset:
    """The dataset, training also on those pairs of `drafts` that it does not have itself."""
    places = match_classes(drafts.class_names, dataset.class_names)
    if lacking := [name for index, name in enumerate(dataset.class_names) if index not in places]:
        raise DataError(
            f"{drafts.root} has no class {', '.join(lacking)}, so its pairs would teach that as background. Draft "
            f"with a model that has every class of {dataset.root}, like one that was trained on it."
        )
    if (drafts.rig or SAME_VIEW) != (dataset.rig or SAME_VIEW):
        raise DataError(f"{drafts.root} has another rig than {dataset.root}, and a model has one. Pass it as --rig.")

    new_ids = {ANY_CLASS: ANY_CLASS} | {old: new for old, new in enumerate(places) if new is not None}
    added = []
    for sample in _not_among(drafts.samples, dataset.samples):
        labels = sample.labels[np.isin(sample.labels[:, LABEL_CLASS], list(new_ids))]
        labels[:, LABEL_CLASS] = [new_ids[int(old)] for old in labels[:, LABEL_CLASS]]
        added.append(sample._replace(labels=labels))
    note = f"{len(added):,} pairs of {drafts.root} are trained on too."
    if copies := len(drafts.samples) - len(added):
        note += f" Its other {copies:,} are in {dataset.root} already."
    splits = dataset.splits | {"train": dataset.splits["train"] + added}
    return replace(dataset, splits=splits, notes=(*dataset.notes, note), files=(*dataset.files, *drafts.files))
