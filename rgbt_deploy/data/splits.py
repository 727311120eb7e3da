"""Training and validation splits: the dataset's own, a saved one, or a new one that does not leak."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from rgbt_deploy.data.samples import Dataset, Sample
from rgbt_deploy.data.text import LARGE_FILE
from rgbt_deploy.errors import DataError
from rgbt_deploy.files import PathLike, check_version, read_limited, write_json

SPLIT_VERSION = 1
UNSPLIT = "all"
VAL_SHARE = 0.2
_BLOCKS = 20
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])|^set(0\d|1[01])$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d{1,18})\D*")


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a folder or file is named for."""
    found = _SPLIT.search(name)
    return found[1].lower() if found and found[1] else None


@lru_cache(maxsize=1024)
def split_of(folder: str, kaist: bool) -> str:
    for name in reversed(folder.split("/")):
        if (found := _SPLIT.search(name)) and (found[1] or kaist):
            return found[1].lower() if found[1] else "train" if int(found[2]) < 6 else "test"
    return UNSPLIT


def _position(sample: Sample) -> tuple[str, int]:
    """The recording that a frame is from, and its number in it."""
    folder, _, name = sample.rgb.rpartition("/")
    found = _NUMBERED.fullmatch(name.rpartition(".")[0])
    return (f"{folder}/{found[1]}", int(found[2])) if found else (folder, 0)


def _hold_out(groups: list[list[Sample]], wanted: float) -> list[Sample]:
    held: list[Sample] = []
    for group in random.Random(0).sample(groups, len(groups)):  # not the run's seed: runs must be comparable
        if abs(len(held) + len(group) - wanted) < abs(len(held) - wanted):
            held += group
    return held


def make_split(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample], str]:
    """Training and validation pairs, and by what. Neighbouring frames are nearly copies, so they stay together."""
    ordered, recordings = sorted(samples, key=_position), defaultdict(list)
    for sample in ordered:
        recordings[_position(sample)[0]].append(sample)
    wanted, unit = max(len(samples) * VAL_SHARE, 1), "recording"
    held = _hold_out(list(recordings.values()), wanted)
    if len(held) < wanted / 2:
        size = -(-len(samples) // _BLOCKS)
        held = _hold_out([ordered[start : start + size] for start in range(0, len(ordered), size)], wanted)
        unit = f"block of {size} neighbouring frames"
    files = {sample.rgb for sample in held}
    return [s for s in samples if s.rgb not in files], [s for s in samples if s.rgb in files], unit


def _split_each_class(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample], str]:
    """A class's folder looks like one recording, and must not be held out whole."""
    classes = defaultdict(list)
    for sample in samples:
        classes[sample.labels[:, 4].tobytes()].append(sample)
    held = [sample for group in classes.values() if len(group) > 1 for sample in make_split(group)[1]]
    files = {sample.rgb for sample in held}
    return [sample for sample in samples if sample.rgb not in files], held, "neighbouring frames of each class"


def _name(dataset: Dataset, sample: Sample) -> str:
    return sample.rgb.removeprefix(f"{dataset.root.as_posix()}/")


def save_split(dataset: Dataset, path: PathLike) -> None:
    names = {split: [_name(dataset, sample) for sample in dataset.splits[split]] for split in ("train", "val")}
    write_json(path, {"version": SPLIT_VERSION, **names})


def _saved(dataset: Dataset, path: PathLike) -> Mapping[str, list[Sample]]:
    known = {_name(dataset, sample): sample for sample in dataset.samples}
    try:
        stored = json.loads(read_limited(path, LARGE_FILE))
        check_version("split", stored["version"], SPLIT_VERSION)
        if lost := [name for split in ("train", "val") for name in stored[split] if name not in known]:
            raise DataError(
                f"{path} lists {lost[0]}, which {dataset.root} lacks. Use the dataset that it was made for."
            )
        return {split: [known[name] for name in stored[split]] for split in ("train", "val")}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is not a split file ({error}). Pass the split.json of a training run.") from error


def with_train_and_val(dataset: Dataset, saved: PathLike | None = None) -> Dataset:
    """The dataset with just those two splits. The test split stands in for a missing validation split."""
    given, held = dataset.splits, dataset.splits.get("val") or dataset.splits.get("test")
    if saved:
        splits, note = dict(_saved(dataset, saved)), f"The split is that of {Path(saved)}."
    elif held and (train := given.get("train") or given.get(UNSPLIT)):
        splits, note = {"train": train, "val": held}, "" if "val" in given else "The test split is used to validate."
    elif len(pool := given.get("train") or dataset.samples) < 2:
        raise DataError(f"{dataset.root} has one labelled pair. Training and validation need at least one each.")
    else:
        train, held, unit = (_split_each_class if dataset.task == "classify" else make_split)(pool)
        splits, note = {"train": train, "val": held}, f"The dataset has no split, so a fifth is held out, by {unit}."
    return replace(dataset, splits=splits, notes=(*dataset.notes, note) if note else dataset.notes)
