"""Which label files describe which pair.

A label file fits a frame if it has the frame's stem and its folders are among the frame's, leaving aside the words
for sensors and for kinds of folder. So Annotations/1.xml fits visible/train/1.jpg, and labels/val/1.txt does not.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from rgbt_deploy.data.labels import Labels, read_coco
from rgbt_deploy.data.splits import split_named
from rgbt_deploy.frames.images import IMAGE_SUFFIXES
from rgbt_deploy.frames.pairing import Words, suffix

Folders = tuple[str, ...]
LabelSource = str | Labels  # a file of one frame, not yet read, or a frame's part of a COCO file

LABEL_FOLDER = re.compile(r"label|annot", re.IGNORECASE)
_KIND = re.compile(r"(?:label|annot|image|vehicules)[a-z]*(\d*)", re.IGNORECASE)


def _plain(name: str) -> str:
    """Of a folder for one kind of file, only its split or size tells: Annotations512 goes with Vehicules512."""
    kind = _KIND.search(name)
    return split_named(name) or (kind[1] if kind else name)


def _last_parts(name: str) -> str:
    """An absolute path in a COCO file is of the machine that wrote it."""
    return name.rpartition("/")[2] if name[:1] == "/" or name[1:3] == ":/" else name


class LabelIndex:
    def __init__(self, files: Iterable[tuple[str, str]], words: Words, root: str) -> None:
        self.class_names: dict[str, list[str]] = {}  # by COCO file
        self.id_names: list[str] = []  # files that name YOLO's class ids
        self.coco_images = 0
        self._words = words
        self._root = f"{root}/"  # only the dataset's own folders count
        self._folders = cache(lambda folders: tuple(filter(None, map(_plain, folders))))
        self._by_stem: dict[str, list[tuple[Folders, str | None, LabelSource]]] = defaultdict(list)
        self._fits = cache(self._fit)
        for file, path in files:
            if suffix(file) in (".txt", ".xml"):
                self._add(path[:-4] if suffix(path[:-4]) in IMAGE_SUFFIXES else path, None, file)  # a.png.txt
                if file.endswith("/classes.txt"):
                    self.id_names.append(file)
            elif suffix(file) == ".json" and (coco := read_coco(file)):
                self.class_names[file] = coco[0]
                self.coco_images += len(coco[1])
                for name, labels in coco[1].items():
                    self._add(_last_parts(name), split_named(file.rpartition("/")[2]), labels)

    def _add(self, path: str, split: str | None, source: LabelSource) -> None:
        folders, stem = self._words.key(path.removeprefix(self._root))
        self._by_stem[stem].append((self._folders(folders), split, source))

    def _fit(self, theirs: Folders, split: str | None, mine: Folders) -> bool:
        splits = {
            "train" if name == "train" else "val" for name in (split, *mine[-2:]) if name in ("train", "val", "test")
        }
        remaining = iter(mine)
        return (not split or len(splits) < 2) and all(folder in remaining for folder in theirs)

    def find(self, frame: str) -> list[LabelSource]:
        folders, stem = self._words.key(frame.removeprefix(self._root))
        mine = self._folders(folders)
        # Some releases of KAIST's labels have the folders in the name: set00_V000_I01217.txt
        entries = self._by_stem.get(stem) or self._by_stem.get("_".join((*mine[-2:], stem)), [])
        return [source for theirs, split, source in entries if self._fits(theirs, split, mine)]

    def split_of(self, frame: str) -> str | None:
        """The split of the COCO file that lists a frame, like train.json."""
        files = (source.file for source in self.find(frame) if isinstance(source, Labels))
        return next((split_named(file.rpartition("/")[2]) for file in files), None)
