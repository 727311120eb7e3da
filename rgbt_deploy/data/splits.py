"""Training and validation splits: the dataset's own, a saved one, or a new one that does not leak."""

import json
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rgbt_deploy.data.samples import Dataset, Sample
from rgbt_deploy.data.text import LARGE_FILE
from rgbt_deploy.errors import DataError
from rgbt_deploy.files import PathLike, check_version, read_limited, write_json
from rgbt_deploy.frames.names import natural_order
from rgbt_deploy.tasks import task_named
from rgbt_deploy.tasks.rows import LABEL_CLASS

Splits = dict[str, list[Sample]]

SPLIT_VERSION = 1
UNSPLIT = "all"
VAL_SHARE = 0.2
_BLOCKS = 20
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", re.IGNORECASE)
_KAIST_SET = re.compile(r"set(0\d|1[01])", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d{1,18})\D*")


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a folder or file is named for."""
    found = _SPLIT.search(name)
    return found[1].lower() if found else None


@lru_cache(maxsize=1024)
def split_of(folder: str, kaist: bool) -> str:
    """By the innermost folder that is named for a split. KAIST trains on its sets 00 to 05, and tests on the rest."""
    for name in reversed(folder.split("/")):
        if split := split_named(name):
            return split
        if kaist and _KAIST_SET.fullmatch(name):
            return "train" if int(name[3:]) < 6 else "test"
    return UNSPLIT


def _recording(sample: Sample) -> str:
    """A frame's path up to its last number. That may be one frame's alone, as in frame0001_cam1."""
    folder, _, name = sample.rgb.rpartition("/")
    found = _NUMBERED.fullmatch(name.rpartition(".")[0])
    return f"{folder}/{found[1]}" if found else folder


def _blocks(groups: Iterable[list[Sample]], size: int) -> list[list[Sample]]:
    """Neighbouring groups, joined until they have `size` pairs."""
    blocks: list[list[Sample]] = []
    for group in groups:
        if not blocks or len(blocks[-1]) >= size:
            blocks.append([])
        blocks[-1] += group
    return blocks


def _hold_out(groups: list[list[Sample]], wanted: float) -> list[Sample]:
    held: list[Sample] = []
    for group in random.Random(0).sample(groups, len(groups)):  # not the run's seed: runs must be comparable
        if abs(len(held) + len(group) - wanted) < abs(len(held) - wanted):
            held += group
    return held


def make_split(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample], str]:
    """Training and validation pairs, and by what. Neighbouring frames are nearly copies, so they stay together."""
    ordered = sorted(samples, key=lambda sample: natural_order(sample.rgb))
    recordings = defaultdict(list)
    for sample in ordered:
        recordings[_recording(sample)].append(sample)
    wanted = max(len(samples) * VAL_SHARE, 1)
    size = math.ceil(len(samples) / _BLOCKS)
    held = _hold_out(_blocks(recordings.values(), size), wanted)
    unit = f"block of {size} neighbouring frames"
    if len(held) < wanted / 2:
        held = _hold_out(_blocks(([sample] for sample in ordered), size), wanted)
    elif min(map(len, recordings.values())) >= max(size, 2):
        unit = "recording"
    files = {sample.rgb for sample in held}
    return [s for s in samples if s.rgb not in files], [s for s in samples if s.rgb in files], unit


def _split_each_class(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample], str]:
    """A class's folder looks like one recording, and must not be held out whole."""
    classes = defaultdict(list)
    for sample in samples:
        classes[sample.labels[:, LABEL_CLASS].tobytes()].append(sample)
    held = [sample for group in classes.values() if len(group) > 1 for sample in make_split(group)[1]]
    files = {sample.rgb for sample in held}
    return [sample for sample in samples if sample.rgb not in files], held, "neighbouring frames of each class"


def _name(dataset: Dataset, sample: Sample) -> str:
    return sample.rgb.removeprefix(f"{dataset.root.as_posix()}/")


def save_split(dataset: Dataset, path: PathLike) -> None:
    names = {split: [_name(dataset, sample) for sample in dataset.splits[split]] for split in ("train", "val")}
    write_json(path, {"version": SPLIT_VERSION, **names})


class SavedSplit(NamedTuple):
    """The pairs of a dataset that a run's split.json lists."""

    train: list[Sample]
    val: list[Sample]
    lost: list[str]  # names that the dataset lacks

    @classmethod
    def read(cls, dataset: Dataset, path: PathLike) -> "SavedSplit":
        try:
            stored = json.loads(read_limited(path, LARGE_FILE))
            check_version("split", stored["version"], SPLIT_VERSION)
            known = _by_name(dataset, {*stored["train"], *stored["val"]})
            train, val = ([known[name] for name in stored[split] if name in known] for split in ("train", "val"))
            return cls(train, val, [name for name in stored["train"] + stored["val"] if name not in known])
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise DataError(f"{path} is not a split file ({error}). Pass the split.json of a training run.") from error

    @property
    def fits(self) -> bool:
        """Whether it was made for this dataset, and not for one with some names in common."""
        return bool(self.train and self.val) and len(self.lost) < len(self.train) + len(self.val)


def _by_name(dataset: Dataset, names: set[str]) -> dict[str, Sample]:
    """The run may have been given a folder above or below this dataset's, so a name may be any ending of a path."""
    exact = {_name(dataset, sample): sample for sample in dataset.samples}
    if not names.isdisjoint(exact):
        return exact
    found: dict[str, Sample] = {}
    for sample in dataset.samples:
        parts = sample.rgb.split("/")
        found |= dict.fromkeys(names.intersection("/".join(parts[start:]) for start in range(len(parts))), sample)
    return found


def _made_split(dataset: Dataset, pool: Sequence[Sample], earlier: SavedSplit | None) -> tuple[Splits, str]:
    split = make_split if task_named(dataset.task).has_boxes else _split_each_class
    if not (earlier and earlier.train and earlier.val):
        train, held, unit = split(pool)
        return {"train": train, "val": held}, f"The dataset has no split, so a fifth is held out, by {unit}."
    known = {sample.rgb for sample in earlier.train + earlier.val}
    new = [sample for sample in pool if sample.rgb not in known]
    if len(new) >= 1 / VAL_SHARE:
        train, held, _ = split(new)
    else:
        train = new
        held = []
    note = "The dataset has no split, so pairs stay on the side that they had in the starting weights' run."
    return {"train": earlier.train + train, "val": earlier.val + held}, note


def _saved_split(dataset: Dataset, path: PathLike) -> tuple[Splits, list[str]]:
    split = SavedSplit.read(dataset, path)
    if not split.fits:
        lacking = f"lists {split.lost[0]} and others, which {dataset.root} lacks" if split.lost else "is empty"
        raise DataError(f"{path} {lacking}. Use the dataset that it was made for.")
    notes = [f"The split is that of {Path(path)}."]
    if split.lost:
        notes.append(f"{len(split.lost):,} of its pairs are no longer in the dataset, for example {split.lost[0]}.")
    unlisted = len(dataset.samples) - len({sample.rgb for sample in split.train + split.val})
    if unlisted:
        notes.append(f"{unlisted:,} pairs of the dataset are not in it, and are not used.")
    return {"train": split.train, "val": split.val}, notes


def _own_split(dataset: Dataset, earlier: SavedSplit | None) -> tuple[Splits, list[str]]:
    given = dataset.splits
    train = given.get("train") or given.get(UNSPLIT)
    if train and "val" in given:
        return {"train": train, "val": given["val"]}, []
    if train and "test" in given:
        return {"train": train, "val": given["test"]}, ["The test split is used to validate."]
    pool = given.get("train") or dataset.samples
    if len(pool) < 2:
        raise DataError(f"{dataset.root} has one labelled pair. Training and validation need at least one each.")
    splits, note = _made_split(dataset, pool, earlier)
    return splits, [note]


def with_train_and_val(dataset: Dataset, saved: PathLike | None = None, earlier: Path | None = None) -> Dataset:
    """The dataset with just those two splits. The test split stands in for a missing validation split.

    saved: a split.json to use.
    earlier: where the split.json of the starting weights would be. What they were trained on is not held out.
    """
    before = None
    if earlier and earlier.is_file():
        before = SavedSplit.read(dataset, earlier)
    if saved:
        splits, notes = _saved_split(dataset, saved)
    else:
        splits, notes = _own_split(dataset, before)
    leak = trained_on(before, splits["val"]) if before else 0
    if leak:
        notes.append(f"The starting weights were trained on {leak:,} of the validation pairs, so scores read too high.")
    return replace(dataset, splits=splits, notes=(*dataset.notes, *notes))


def trained_on(split: SavedSplit, samples: Iterable[Sample]) -> int:
    """How many of the pairs a run was trained on."""
    return len({sample.rgb for sample in split.train} & {sample.rgb for sample in samples})
