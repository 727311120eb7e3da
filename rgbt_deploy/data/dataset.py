"""Opening a dataset: a data.yaml, or a folder as it was downloaded."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from rgbt_deploy.data.annotate import Annotator
from rgbt_deploy.data.config import Config, as_camera, existing_path, read_config
from rgbt_deploy.data.layout import Layout
from rgbt_deploy.data.matching import LabelIndex
from rgbt_deploy.data.notes import leaks, passed_over
from rgbt_deploy.data.samples import Dataset, Sample, refuse
from rgbt_deploy.data.splits import UNSPLIT
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.files import PathLike
from rgbt_deploy.frames.pairing import Words, suffix
from rgbt_deploy.frames.swap import swap_evidence
from rgbt_deploy.spec.model import MAX_CLASSES
from rgbt_deploy.spec.rig import as_rig
from rgbt_deploy.tasks import task_named
from rgbt_deploy.tasks.rows import ANY_CLASS, LABEL_CLASS, is_region

Read = dict[tuple[str, str], tuple[Sample, bool]]  # each pair's sample, and whether a file labelled it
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
        background = yolo and len(missing) < len(found)
        if len(missing) == len(found) > 0 and split in ("train", "val"):
            raise DataError(f"No pair of the {split} split has labels, for example {missing[0]}. Add them.")
        if missing:
            fate = "count as background" if background else "are left out"
            layout.notes.append(f"{len(missing):,} pairs have no labels and {fate}, for example {missing[0]}.")
        if kept := [sample for sample, known in found if known or background or not labelled]:
            splits[split] = kept
        elif not found and split != "test":
            raise DataError(f"{layout.config.file}: {split} holds no frames. Correct its path, or leave it out.")
    return splits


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
    labels: PathLike | None = None,
    labels_on: str | None = None,
    reasonable: bool = False,
    need_labels: bool = True,
    task: str = "detect",
) -> Dataset:
    """Find, pair and check every file, without decoding frames. One DataError lists all that is wrong.

    labels: the folder or COCO file to use, where there are several that disagree.
    labels_on: "visible" or "thermal", the camera that the labels were drawn on.
    reasonable: ignore objects outside KAIST's subset of that name: small, heavily occluded or at the frame's edge.
    need_labels: if false, a dataset with no labels at all opens too, with no classes.
    task: what to read of the labels; see docs/tasks.md.
    """
    wanted = task_named(task)
    config = config_of(data)
    if labels:
        config.labels = [existing_path(os.fspath(labels), [Path(), config.root], "labels")]
    if labels_on:
        config.labels_on = as_camera(labels_on)
    layout = Layout(config)
    label_files = dict(layout.label_files() if wanted.has_boxes else ())
    index = LabelIndex(label_files.items(), config.words, config.root.as_posix())
    for pair in layout.splits.pop(UNSPLIT, []) if index.class_names else ():
        layout.splits[index.split_of(pair[0]) or UNSPLIT].append(pair)
    annotator = Annotator(config, index, reasonable, wanted)
    read: Read = {}
    for pair in dict.fromkeys(pair for pairs in layout.splits.values() for pair in pairs):
        try:
            read[pair] = annotator.sample(*pair)
        except DataError as error:
            layout.problems.append(str(error))
    refuse(config.file, list(dict.fromkeys(layout.problems)))

    classes = annotator.classes()
    keypoints = annotator.reader.keypoints
    names = list(classes)
    samples = [sample for sample, _ in read.values()]
    labelled = any(found for _, found in read.values())
    if (need_labels and not (labelled and names)) or len(names) > MAX_CLASSES:
        raise DataError(
            f"{config.file} has {len(read):,} pairs, but labels for {len(names) if labelled else 0} classes, not 1 to "
            f"{MAX_CLASSES}. Put YOLO .txt or VOC .xml files named like the frames in labels/, or pass --labels."
        )
    _renumber(samples, annotator.naming.met, names)
    splits = _labelled_splits(layout, read, labelled, annotator.relative)
    if need_labels and (lacking := wanted.dataset_lacks(names, keypoints)):
        raise DataError(f"{config.file} has {lacking}. See docs/tasks.md for the labels that {task} reads.")
    if config.check_swap:
        _check_swap(config, samples)

    used = {config.file.as_posix(), config.rig or "", *layout.lists, *index.id_names, *annotator.files}
    frames = {frame for pair in read for frame in pair}
    unused = [file for file in dict.fromkeys([*label_files, *layout.walked()]) if not (file in used or file in frames)]
    notes = [*layout.notes, *leaks(splits), *passed_over(config, splits, unused, index, annotator, names)]
    return Dataset(
        root=config.root,
        class_names=tuple(names),
        splits=splits,
        rig=as_rig(config.rig),
        labels_on=config.labels_on,
        notes=tuple(notes),
        task=task,
        keypoints=keypoints,
        class_ids=tuple(classes.values()),
        files=(*used, *index.class_names, *(file for file in label_files if suffix(file) != ".json")),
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
    return "\n".join([*lines, *(f"  {note}" for note in dataset.notes)])
