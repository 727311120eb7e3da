"""What a dataset's summary tells its user: all that was passed over, and pairs that are in two splits."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from rgbt_deploy.data.annotate import Annotator
from rgbt_deploy.data.config import Config
from rgbt_deploy.data.layout import Pairs
from rgbt_deploy.data.matching import LabelIndex
from rgbt_deploy.frames.images import IMAGE_SUFFIXES
from rgbt_deploy.frames.names import suffix


def leaks(splits: Mapping[str, Pairs]) -> Iterator[str]:
    real_folder = cache(os.path.realpath)

    def real_paths(split: str) -> set[tuple[str, str]]:
        paths = (rgb.rpartition("/") for rgb, _ in splits.get(split, ()))
        return {(real_folder(folder), name) for folder, _, name in paths}

    trained = real_paths("train")
    for split in ("val", "test"):
        if shared := len(trained & real_paths(split)):
            yield f"{shared:,} pairs are in both train and {split}: they are not held out, so scores read too high."


def _kind(file: str) -> str:
    if suffix(file) in IMAGE_SUFFIXES:
        return "images are in no pair that is used"
    if suffix(file) in (".txt", ".xml", ".json"):
        return "text, XML or JSON files give no labels that are used"
    return "other files are passed over"


def passed_over(unused: Sequence[str]) -> Iterator[str]:
    kinds: dict[str, list[str]] = {}
    for file in unused:
        kinds.setdefault(_kind(file), []).append(file)
    for kind, files in kinds.items():
        yield f"{len(files):,} {kind}, for example {files[0]}."


def left_out(
    config: Config, index: LabelIndex, annotator: Annotator, names: Sequence[str], unused_splits: Collection[str]
) -> Iterator[str]:
    in_use = [file for file in index.coco_images if index.split_of_file(file) not in unused_splits]
    if frameless := sum(index.coco_images[file] - annotator.coco_images[file] for file in in_use):
        yield f"{frameless:,} images that COCO files list are none of the frames."
    if annotator.empty_boxes:
        yield f"{annotator.empty_boxes:,} boxes have no area and are left out."
    if annotator.boxless_objects:
        yield f"{annotator.boxless_objects:,} objects are only a point, or have no class, and are left out."
    if annotator.skipped_boxes:
        yield f"{annotator.skipped_boxes:,} boxes are of classes in `skip`, and count as background."
    if entries := annotator.naming.unmatched(names):
        yield f"{config.file}: no label has these classes of `ignore` or `skip`: {', '.join(entries)}."
    if config.other_keys:
        yield f"{config.file}: these keys are passed over: {', '.join(config.other_keys)}."
