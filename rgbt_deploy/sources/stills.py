"""Image files, alone or in folders. They pair by name."""

import os
import re
from collections.abc import Generator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.check import check_pair
from rgbt_deploy.frames.images import IMAGE_SUFFIXES
from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import FramePair, PairedSource, read_ahead, steady_states

_SENSOR_WORDS = {
    "rgb": {"rgb", "vis", "visible", "color", "colour", "co", "v"},
    "ir": {"ir", "infrared", "thermal", "lwir", "previewdata", "t"},
}
_ANY_SENSOR = _SENSOR_WORDS["rgb"] | _SENSOR_WORDS["ir"]


def _natural(path: Path) -> list[Any]:
    """frame9 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.as_posix()))]


def _images(folder: Path) -> list[Path]:
    """Paths below the folder. Hidden ones are left out: macOS leaves a ._ file beside each image."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        below = Path(parent).relative_to(folder)
        found += [below / name for name in names if not name.startswith(".")]
    return sorted((path for path in found if path.suffix.lower() in IMAGE_SUFFIXES), key=_natural)


def _words(path: Path) -> list[str]:
    return re.split(r"[-_. ]", path.stem.lower())


def _names_one_sensor(path: Path) -> bool:
    return sum(not words.isdisjoint(_words(path)) for words in _SENSOR_WORDS.values()) == 1


def _index(address: Address, shared_folder: bool) -> dict[tuple[str, ...], Path]:
    """A folder's images by what a partner has in common: the name without its extension or a word for the sensor."""
    index: dict[tuple[str, ...], Path] = {}
    for path in _images(Path(address.target)):
        if shared_folder and _SENSOR_WORDS[address.sensor].isdisjoint(_words(path)):
            continue
        key = path.parent.as_posix(), *(word for word in _words(path) if word not in _ANY_SENSOR)
        if key in index:
            raise SourceError(f"{address} holds {index[key]} and {path}, which would pair alike. Remove or rename one.")
        index[key] = path
    if not index:
        kind = f"images named like 0001_{address.sensor}.png" if shared_folder else "images"
        raise SourceError(f"{address} holds no {kind}. Pass a folder of frames for each sensor.")
    return index


def _match(addresses: Mapping[str, Address]) -> list[tuple[Path, dict[str, Path]]]:
    roots = {sensor: Path(address.target) for sensor, address in addresses.items()}
    same = len(roots) == 2 and roots["rgb"].samefile(roots["ir"])
    if next(iter(addresses.values())).kind == "image":
        if same:
            raise SourceError(f"rgb and ir are both {roots['rgb']}. Pass each camera's own image.")
        return [(Path(next(iter(roots.values())).name), roots)]
    indexes = {sensor: _index(address, same) for sensor, address in addresses.items()}
    alone = [
        str(roots[sensor] / path)
        for sensor, index in indexes.items()
        for key, path in index.items()
        if any(key not in other for other in indexes.values())
    ]
    if same:
        alone += [str(roots["rgb"] / path) for path in _images(roots["rgb"]) if not _names_one_sensor(path)]
    if alone:
        raise SourceError(
            f"{len(alone)} images have no partner of the same name: {', '.join(alone[:5])}"
            f"{', ...' if len(alone) > 5 else ''}. Add the partners, or move these away."
        )
    return [
        (name, {sensor: roots[sensor] / index[key] for sensor, index in indexes.items()})
        for key, name in next(iter(indexes.values())).items()
    ]


def _load(name: Path, files: dict[str, Path]) -> FramePair:
    try:
        rgb, ir = check_pair(files.get("rgb"), files.get("ir"))
    except InputError as error:
        if any(str(path) in str(error) for path in files.values()):
            raise
        raise InputError(f"{' and '.join(map(str, files.values()))}: {error}") from error
    return FramePair(rgb, ir, steady_states(files), files=files, name=name)  # type: ignore[arg-type]


class Stills(PairedSource):
    def __init__(self, addresses: Mapping[str, Address]) -> None:
        super().__init__()
        self.entries = _match(addresses)
        self.length = len(self.entries)

    def _read(self) -> Generator[FramePair, None, None]:
        yield from read_ahead((partial(_load, *entry) for entry in self.entries), workers=2)
