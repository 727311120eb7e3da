"""Opening a dataset: a data.yaml, or a folder as it was downloaded."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from rgbt_deploy.data.annotate import Annotator
from rgbt_deploy.data.config import Config, as_camera, as_fate, read_config
from rgbt_deploy.data.formats import unread_format
from rgbt_deploy.data.layout import Layout, Pairs
from rgbt_deploy.data.matching import LabelIndex
from rgbt_deploy.data.notes import leaks, left_out, passed_over
from rgbt_deploy.data.paths import existing_path
from rgbt_deploy.data.samples import Dataset, Sample, refuse
from rgbt_deploy.data.splits import UNSPLIT
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.files import PathLike
from rgbt_deploy.frames.names import Words, suffix
from rgbt_deploy.frames.pairing import PairBy, pairing_by
from rgbt_deploy.frames.swap import swap_evidence
from rgbt_deploy.spec.model import MAX_CLASSES
from rgbt_deploy.spec.rig import as_rig
from rgbt_deploy.tasks import task_named
from rgbt_deploy.tasks.rows import ANY_CLASS, LABEL_CLASS, is_region

Read = dict[tuple[str, str], tuple[Sample, bool]]  # each pair's sample, and whether a file labelled it
Use = Sequence[Sequence[str]]  # for each split that is needed, the dataset's splits that can serve, best first
FOR_VALIDATION: Use = [("val", "test")]
FOR_TRAINING: Use = [("train", UNSPLIT), *FOR_VALIDATION]
_SWAP_SAMPLES = 8


def _renumber(samples: list[Sample], met: list[str], names: list[str]) -> None:
    if met != names[: len(met)]:
        places = {name: index for index, name in enumerate(names)}
        ids = np.array([*(places.get(name, ANY_CLASS) for name in met), ANY_CLASS])
        for sample in samples:
            sample.labels[:, LABEL_CLASS] = ids[sample.labels[:, LABEL_CLASS].astype(int)]


def _labelled_splits(layout: Layout, read: Read, labelled: bool, yolo: bool) -> dict[str, list[Sample]]:
    splits = {}
    for split, pairs in layout.splits.items():
        found = [read[pair] for pair in dict.fromkeys(pairs)]
        missing = [sample.rgb for sample, known in found if labelled and not known]
        # Only in YOLO's layout does no file mean no objects. KAIST, for one, labels just some of its frames.
        usual = "background" if yolo else "skip"
        asked = layout.config.unlabelled or usual
        background = asked == "background" and len(missing) < len(found)
        if len(missing) == len(found) > 0 and split in ("train", "val"):
            raise DataError(f"No pair of the {split} split has labels, for example {missing[0]}. Add them.")
        if missing:
            fate = "count as background" if background else "are left out"
            layout.notes.append(f"{len(missing):,} pairs have no labels and {fate}, for example {missing[0]}.")
        if kept := [sample for sample, known in found if known or background or not labelled]:
            splits[split] = kept
        elif not found and split != "test":
            raise DataError(f"{layout.config.file}: {split} holds no frames. Correct its path, or leave it out.")
    if "train" in splits and (rest := splits.get(UNSPLIT)):
        layout.notes.append(
            f"{len(rest):,} pairs are in none of the splits and are not used, for example {rest[0].rgb}."
        )
    return splits


def _set_aside(layout: Layout, use: Use | None) -> dict[str, Pairs]:
    """Take out the splits that are not needed. If one that is needed is lacking, it will be made of the others."""
    absent = layout.config.absent
    stated = [*layout.splits, *absent]
    chosen = [next((split for split in choices if split in stated), None) for choices in use or ()]
    if not use or None in chosen:
        chosen = [*layout.splits, "train", "val"]
    for split, error in absent.items():
        if split in chosen:
            raise error
        layout.notes.append(f"The {split} split is not there, and is not needed.")

    aside = {split: layout.splits.pop(split) for split in list(layout.splits) if split not in chosen}
    for split, pairs in aside.items():
        which = "in none of the splits" if split == UNSPLIT else f"in the {split} split"
        if pairs:
            layout.notes.append(f"{len(pairs):,} pairs are {which} and are not used, for example {pairs[0][0]}.")
    return aside


def _read_pairs(layout: Layout, index: LabelIndex, annotator: Annotator, aside: dict[str, Pairs]) -> Read:
    for file, error in index.unreadable.items():
        if index.split_of_file(file) not in aside:
            raise error
    problems = []
    for split, faults in layout.problems.items():
        if split == UNSPLIT or split not in aside:
            problems += faults
    read: Read = {}
    for pair in dict.fromkeys(pair for pairs in layout.splits.values() for pair in pairs):
        try:
            read[pair] = annotator.sample(*pair)
        except DataError as error:
            problems.append(str(error))
    refuse(layout.config.file, list(dict.fromkeys(problems)))
    return read


def _unused_files(
    layout: Layout, files: Sequence[str], used: set[str], index: LabelIndex, aside: dict[str, Pairs]
) -> list[str]:
    """Those that are not frames or labels of any split."""
    known = set(used)
    for pairs in [*layout.splits.values(), *aside.values()]:
        known.update(frame for pair in pairs for frame in pair)
    for pairs in aside.values():
        known.update(match.file for pair in pairs for match in index.find(*pair))
    return [file for file in files if file not in known]


def _check_swap(config: Config, samples: list[Sample]) -> None:
    chosen = samples[:: len(samples) // _SWAP_SAMPLES + 1]
    with suppress(InputError):  # a damaged frame is reported, with all the others, when they are decoded
        names_swapped = Words().swapped(chosen[0].rgb, chosen[0].ir)
        if evidence := swap_evidence((sample.frames() for sample in chosen), names_swapped):
            raise DataError(
                f"{config.file}: the visible and thermal frames look swapped, like {chosen[0].rgb} and {chosen[0].ir}: "
                f"{evidence}. Exchange them, or if they are right, write `check_swap: false` in data.yaml."
            )


def config_of(data: PathLike) -> Config:
    if not isinstance(data, str | os.PathLike):
        raise DataError(f"data is {data!r}. Pass the path of a data.yaml or of a dataset's folder.")
    return read_config(existing_path(os.fspath(data), [Path()], "data"))


def open_dataset(
    data: PathLike,
    *,
    pair_by: PairBy | None = None,
    labels: PathLike | None = None,
    labels_on: str | None = None,
    unlabelled: str | None = None,
    reasonable: bool = False,
    need_labels: bool = True,
    task: str = "detect",
    use: Use | None = None,
) -> Dataset:
    """Find, pair and check every file, without decoding frames. One DataError lists all that is wrong.

    pair_by: your words for visible and thermal in the files' paths, or a file that lists the pairs.
    labels: the folder or COCO file to use, where there are several that disagree.
    labels_on: "visible" or "thermal", the camera that the labels were drawn on.
    unlabelled: "skip" or "background", for pairs with no label file. By default, background only in YOLO's layout.
    reasonable: ignore objects outside KAIST's subset of that name: small, heavily occluded or at the frame's edge.
    need_labels: if false, a dataset with no labels at all opens too, with no classes.
    task: what to read of the labels; see docs/tasks.md.
    use: read only these splits, like FOR_TRAINING. By default, all.
    """
    wanted = task_named(task)
    config = config_of(data)
    if pair_by:
        config.pairing = pairing_by(pair_by)
    if labels:
        config.labels = [existing_path(os.fspath(labels), [Path(), config.root], "labels")]
    if labels_on:
        config.labels_on = as_camera(labels_on)
    if unlabelled:
        config.unlabelled = as_fate(unlabelled)

    layout = Layout(config)
    label_files = dict(layout.label_files() if wanted.has_boxes else ())
    index = LabelIndex(label_files.items(), config.words, config.root.as_posix())
    for pair in layout.splits.pop(UNSPLIT, []) if index.class_names else ():
        layout.splits[index.split_of(*pair) or UNSPLIT].append(pair)
    layout.notes += leaks(layout.splits)
    if use and wanted.has_boxes and not any(index.find(*pair) for pair in layout.splits.get("test", ())):
        use = [[split for split in choices if split != "test"] for choices in use]  # contests withhold its labels
    aside = _set_aside(layout, use)
    annotator = Annotator(config, index, reasonable, wanted)
    read = _read_pairs(layout, index, annotator, aside)

    classes = annotator.classes()
    keypoints = annotator.reader.keypoints
    names = list(classes)
    samples = [sample for sample, _ in read.values()]
    labelled = any(found for _, found in read.values())
    files = list(dict.fromkeys([*label_files, *layout.walked()]))
    if (need_labels and not (labelled and names)) or len(names) > MAX_CLASSES:
        where = f" in {' and '.join(layout.splits)}" if aside else ""
        advice = "Put YOLO .txt or VOC .xml files named like the frames in labels/, or pass --labels."
        raise DataError(
            f"{config.file} has {len(read):,} pairs{where}, but labels for {len(names) if labelled else 0} classes, "
            f"not 1 to {MAX_CLASSES}. {unread_format(files) or advice}"
        )
    _renumber(samples, annotator.naming.met, names)
    splits = _labelled_splits(layout, read, labelled, annotator.relative)
    if need_labels and (lacking := wanted.dataset_lacks(names, keypoints)):
        raise DataError(f"{config.file} has {lacking}. See docs/tasks.md for the labels that {task} reads.")
    if config.check_swap:
        _check_swap(config, samples)

    used = {config.file.as_posix(), config.rig or "", *layout.lists, *index.id_names, *annotator.files}
    unused = _unused_files(layout, files, used, index, aside)
    kept = [file for file in label_files if suffix(file) != ".json"]
    kept += [frame for pairs in aside.values() for pair in pairs for frame in pair]
    return Dataset(
        root=config.root,
        class_names=tuple(names),
        splits=splits,
        rig=as_rig(config.rig),
        labels_on=config.labels_on,
        notes=(*layout.notes, *passed_over(unused), *left_out(config, index, annotator, names, aside)),
        task=task,
        keypoints=keypoints,
        class_ids=tuple(classes.values()),
        files=(*used, *index.class_names, *index.unreadable, *kept),
    )


def describe(dataset: Dataset) -> str:
    """Pairs, frame sizes, and boxes and their median size per class."""
    lines = [f"Dataset {dataset.root}"]
    for split, samples in dataset.splits.items():
        sizes = Counter((sample.rgb_size, sample.ir_size) for sample in samples)
        (rgb, ir), _ = sizes.most_common(1)[0]
        others = f" and {len(sizes) - 1} other sizes" if len(sizes) > 1 else ""
        lines.append(f"  {split}: {len(samples):,} pairs, visible {rgb[0]}x{rgb[1]}, thermal {ir[0]}x{ir[1]}{others}")
        labels = np.concatenate([sample.labels for sample in samples])
        objects = labels[~is_region(labels)]
        for class_id, name in enumerate(dataset.class_names):
            boxes = objects[objects[:, LABEL_CLASS] == class_id]
            line = f"    {name}: {len(boxes):,} boxes"
            if len(boxes):
                width, height = np.median(boxes[:, 2:4] - boxes[:, :2], 0)
                line += f", median {height:.0f}x{width:.0f}"
            lines.append(line)
        if len(objects) < len(labels):
            lines.append(f"    {len(labels) - len(objects):,} ignore regions")
        if drafts := sum(sample.draft for sample in samples):
            lines.append(f"    {drafts:,} pairs are model-labelled")
    return "\n".join([*lines, *(f"  {note}" for note in dataset.notes)])
