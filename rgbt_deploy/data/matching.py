"""Which label files describe which pair.

A label file fits a frame if it has the frame's stem and its folders are among the frame's, leaving aside the words
for sensors and for kinds of folder. So Annotations/1.xml fits visible/train/1.jpg, and labels/val/1.txt does not.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from rgbt_deploy.data.formats import OF_ONE_FRAME
from rgbt_deploy.data.formats.base import Labels
from rgbt_deploy.data.formats.coco import read_coco
from rgbt_deploy.data.splits import split_named
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.images import IMAGE_SUFFIXES
from rgbt_deploy.frames.names import Key, Words, folder_of, name_of, suffix

Folders = tuple[str, ...]
LabelSource = str | Labels  # a file of one frame, not yet read, or a frame's part of a COCO file

LABEL_SUFFIXES = (*OF_ONE_FRAME, ".json")
CLASS_LISTS = ("classes.txt", "class.txt", "obj.names", "classes.names", "_darknet.labels")  # name YOLO's class ids
LABEL_FOLDER = re.compile(r"label|annot", re.IGNORECASE)
_KIND = re.compile(r"(?:label|annot|image|vehicules)[a-z]*(\d*)", re.IGNORECASE)


class _Entry(NamedTuple):
    folders: Folders
    split: str | None  # that its COCO file is named for
    source: LabelSource


class Match(NamedTuple):
    source: LabelSource
    camera: str | None  # whose frame it is named for, where the two have different names

    @property
    def file(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.file


def _telling_part(folder: str) -> str:
    """Of a folder for one kind of file, only its split or size tells: Annotations512 goes with Vehicules512."""
    kind = _KIND.search(folder)
    return split_named(folder) or (kind[1] if kind else folder)


def _telling_parts(folders: Folders) -> Folders:
    return tuple(filter(None, map(_telling_part, folders)))


def _fits(label_folders: Folders, split: str | None, frame_folders: Folders) -> bool:
    sides = {name == "train" for name in (split, *frame_folders[-2:]) if name in ("train", "val", "test")}
    if split and len(sides) > 1:
        return False
    remaining = iter(frame_folders)
    return all(folder in remaining for folder in label_folders)


def _own_part(name: str) -> str:
    """A path in a COCO file that is absolute, or leads out of its folder, is of the machine that wrote it."""
    return name_of(name) if name.startswith(("/", "../")) or name[1:3] == ":/" else name


class LabelIndex:
    def __init__(self, files: Iterable[tuple[str, str]], words: Words, root: str) -> None:
        self.class_names: dict[str, list[str]] = {}  # by COCO file
        self.coco_images: dict[str, int] = {}  # likewise
        self.unreadable: dict[str, DataError] = {}  # likewise
        self.id_names: list[str] = []  # files that name YOLO's class ids
        self._words = words
        self._root = f"{root}/"  # only the dataset's own folders count
        self._by_stem: dict[str, list[_Entry]] = defaultdict(list)
        self._telling_parts = cache(_telling_parts)
        self._fits = cache(_fits)

        for file, path in files:
            if name_of(file) in CLASS_LISTS:
                self.id_names.append(file)
            elif suffix(file) in OF_ONE_FRAME:
                has_frames_suffix = suffix(path[:-4]) in IMAGE_SUFFIXES  # a.png.txt
                self._add(path[:-4] if has_frames_suffix else path, None, file)
            elif suffix(file) == ".json":
                self._add_coco(file)

    def split_of_file(self, file: str) -> str | None:
        """The split that a COCO file, or the folder that it lies in, is named for."""
        folder = folder_of(file.removeprefix(self._root))
        return split_named(name_of(file)) or split_named(name_of(folder))

    def _add_coco(self, file: str) -> None:
        try:
            coco = read_coco(file)
        except DataError as error:  # which matters only if its split is used
            self.unreadable[file] = error
            return
        if coco:
            self.class_names[file] = coco.class_names
            self.coco_images[file] = len(coco.by_image)
            split = self.split_of_file(file)
            for name, labels in coco.by_image.items():
                self._add(_own_part(name), split, labels)

    def _key(self, path: str) -> Key:
        folders, stem = self._words.key(path.removeprefix(self._root))
        return self._telling_parts(folders), stem

    def _add(self, path: str, split: str | None, source: LabelSource) -> None:
        folders, stem = self._key(path)
        self._by_stem[stem].append(_Entry(folders, split, source))

    def _named_for(self, key: Key) -> list[LabelSource]:
        folders, stem = key
        # Some releases of KAIST's labels have the folders in the name: set00_V000_I01217.txt
        entries = self._by_stem.get(stem) or self._by_stem.get("_".join((*folders[-2:], stem)), [])
        return [entry.source for entry in entries if self._fits(entry.folders, entry.split, folders)]

    def find(self, rgb: str, ir: str) -> list[Match]:
        keys = {"rgb": self._key(rgb), "ir": self._key(ir)}
        if keys["rgb"][1] == keys["ir"][1]:
            sources = self._named_for(keys["rgb"])
            if keys["ir"] != keys["rgb"]:
                sources += [source for source in self._named_for(keys["ir"]) if source not in sources]
            return [Match(source, None) for source in sources]
        return [Match(source, camera) for camera, key in keys.items() for source in self._named_for(key)]

    def split_of(self, rgb: str, ir: str) -> str | None:
        """The split of the COCO file that lists a pair, like train.json."""
        files = (match.file for match in self.find(rgb, ir) if isinstance(match.source, Labels))
        return next(map(self.split_of_file, files), None)
