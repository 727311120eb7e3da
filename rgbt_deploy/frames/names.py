"""What a file's path says of its sensor.

Paths are strings with forward slashes, which is several times faster than pathlib on a large dataset.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rgbt_deploy.errors import DataError

VISIBLE = ("visible", "vis", "vi", "rgb", "color", "colour", "co", "eo")
THERMAL = ("infrared", "thermal", "lwir", "mwir", "tir", "nir", "ir", "previewdata")

Key = tuple[tuple[str, ...], str]  # a file's folders and stem, without the sensors' words

_DRONE_VEHICLE_FOLDER = re.compile(r"(train|val|test)(img|label)(r?)", re.IGNORECASE)


def suffix(file: str) -> str:
    return file[file.rfind(".") :].lower()


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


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


def _in_words(name: str) -> str:
    """DroneVehicle's only mark of thermal is the last letter of trainimgr and trainlabelr."""
    found = _DRONE_VEHICLE_FOLDER.fullmatch(name)
    if not found:
        return name
    split, kind, thermal = found.groups()
    return f"{split}_{kind}_{'ir' if thermal else 'rgb'}"


class Words:
    """The words that name each sensor in a dataset's paths."""

    def __init__(self, visible: Sequence[str] = VISIBLE, thermal: Sequence[str] = THERMAL) -> None:
        self.visible = tuple(word.lower() for word in visible)
        self.thermal = tuple(word.lower() for word in thermal)
        self._respell = _in_words if self.thermal == THERMAL else str
        words = "|".join(map(re.escape, sorted({*visible, *thermal}, key=len, reverse=True)))
        self._pattern = re.compile(rf"[-_. ]?(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
        self._plain_folders = cache(self._folders_without)
        self._folder_sensors = cache(self._sensors_of_folder)

    def without(self, name: str) -> str:
        return self._pattern.sub("", name).strip("-_. ")

    def _folders_without(self, folder: str) -> tuple[str, ...]:
        plain = [self.without(self._respell(name)) for name in folder.split("/")]
        return tuple(filter(None, plain))

    def key(self, file: str) -> Key:
        folder, _, name = file.rpartition("/")
        stem = name.rpartition(".")[0] or name
        return self._plain_folders(folder), self.without(stem)

    def _sensors_in(self, text: str) -> list[str]:
        return ["ir" if word.lower() in self.thermal else "rgb" for word in self._pattern.findall(text)]

    def _sensors_of_folder(self, folder: str) -> list[str]:
        return self._sensors_in("/".join(map(self._respell, folder.split("/"))))

    def sensors(self, path: str) -> list[str]:
        """The sensors that a path names, in order."""
        folder, _, name = path.rpartition("/")
        return self._folder_sensors(folder) + self._sensors_in(self._respell(name))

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
            plain = self._plain_folders(part)
            below = [entry for above in found for entry in above.iterdir()]
            found = [entry for entry in below if self._folders_without(entry.name) == plain and entry.is_dir()]
        return sorted({twin.as_posix() for twin in (folder, *found)})
