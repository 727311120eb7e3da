"""Which visible frame goes with which thermal one.

Two files are a pair if their paths are the same but for the words that name a sensor. So a word that both paths have,
in a parent folder or anywhere else, decides nothing. Paths are strings with forward slashes, which is several times
faster than pathlib on a large dataset.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.images import IMAGE_SUFFIXES

VISIBLE = ("visible", "vis", "vi", "rgb", "color", "colour", "co", "eo")
THERMAL = ("infrared", "thermal", "lwir", "mwir", "tir", "nir", "ir", "previewdata")


def suffix(file: str) -> str:
    return file[file.rfind(".") :].lower()


def natural_order(file: str) -> list[Any]:
    """A key for sorting, by which frame9 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", file))]


def walk(folder: str, _above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every file below a folder, through links, without hidden ones."""
    try:
        if (real := os.path.realpath(folder)) in _above:
            return
        with os.scandir(folder) as found:
            entries = sorted((entry.name, entry.is_dir()) for entry in found)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot list {folder}: {getattr(error, 'strerror', error)}. Check the path.") from error
    for name, is_folder in entries:
        if name[0] != "." and name != "__MACOSX":
            yield from walk(f"{folder}/{name}", _above | {real}) if is_folder else [f"{folder}/{name}"]


class Words:
    """The words that name each sensor in a dataset's paths."""

    def __init__(self, visible: Sequence[str] = VISIBLE, thermal: Sequence[str] = THERMAL) -> None:
        self._thermal = {word.lower() for word in thermal}
        words = "|".join(map(re.escape, sorted({*visible, *thermal}, key=len, reverse=True)))
        self._pattern = re.compile(rf"[-_. ]?(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
        self.folder = cache(self._folder)

    def without(self, name: str) -> str:
        return self._pattern.sub("", name).strip("-_. ")

    def _folder(self, folder: str) -> tuple[str, ...]:
        return tuple(filter(None, map(self.without, folder.split("/"))))

    def key(self, file: str) -> tuple[tuple[str, ...], str]:
        """A file's folders and stem without the sensors' words."""
        folder, _, name = file.rpartition("/")
        return self.folder(folder), self.without(name.rpartition(".")[0] or name)

    def sensors(self, path: str) -> list[str]:
        """The sensors that a path names, in order."""
        return ["ir" if word.lower() in self._thermal else "rgb" for word in self._pattern.findall(path)]

    def swapped(self, visible: str, thermal: str) -> bool:
        """Whether the words in which two paths differ all name the other's sensor."""
        in_visible = Counter(self.sensors(visible))
        in_thermal = Counter(self.sensors(thermal))
        return set(in_visible - in_thermal) == {"ir"} and set(in_thermal - in_visible) == {"rgb"}

    def twins(self, folder: Path, root: Path) -> list[str]:
        """The folders, itself among them, whose paths differ from this one's only in sensors' words."""
        parts = folder.relative_to(root).parts if folder.is_relative_to(root) else folder.parts[1:][-3:]
        found = [folder.parents[len(parts) - 1] if parts else folder]
        for part in parts:
            plain = self.without(part)
            found = [f for above in found for f in above.iterdir() if self.without(f.name) == plain and f.is_dir()]
        return sorted({twin.as_posix() for twin in (folder, *found)})


def find_pairs(files: Iterable[str], words: Words) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """The (visible, thermal) pairs among the images, and what is wrong with each image that is left over."""
    groups = defaultdict(list)
    for file in files:
        if suffix(file) in IMAGE_SUFFIXES:
            groups[words.key(file)].append(file)
    pairs = []
    left = {}
    for group in groups.values():
        heat = [words.sensors(file).count("ir") for file in group]
        if len(group) == 2 and heat[0] != heat[1]:
            pairs.append((group[0], group[1]) if heat[0] < heat[1] else (group[1], group[0]))
        elif len(group) == 1:
            left[group[0]] = f"{group[0]} has no frame of the other sensor"
        else:
            left |= dict.fromkeys(group, f"{', '.join(group[:4])} share a name, but are not one frame of each sensor")
    return pairs, left


def pair_folders(visible: str, thermal: str, words: Words) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """As `find_pairs`, for two folders that are stated outright."""
    real = {
        f"{word}{file[len(folder) :]}": file
        for word, folder in ((VISIBLE[0], visible), (THERMAL[0], thermal))
        for file in walk(folder)
    }
    pairs, left = find_pairs(real, words)
    unpaired = {real[file]: f"{real[file]} has no single frame of the other sensor" for file in left}
    return [(real[rgb], real[ir]) for rgb, ir in pairs], unpaired
