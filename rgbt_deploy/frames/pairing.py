"""Which visible frame goes with which thermal one, for datasets and for folders of stills alike.

Two files are a pair if their paths are the same but for the words that name a sensor. So a word that both paths have,
in a parent folder or anywhere else, decides nothing. Those left over are tried again under their plain names. A list
of pairs replaces all that.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rgbt_deploy.errors import DataError
from rgbt_deploy.files import PathLike
from rgbt_deploy.frames.images import IMAGE_SUFFIXES
from rgbt_deploy.frames.names import Words, folder_of, name_of, suffix
from rgbt_deploy.frames.pair_list import read_pair_list
from rgbt_deploy.frames.spellings import plain_names

PairBy = PathLike | Sequence[PathLike]  # the words for visible and thermal, or a list of pairs
HOW_TO_PAIR = (
    "Pairs have one name in folders like visible/ and infrared/, or end in _rgb and _ir. For other names, pass your "
    "words (--pair-by cam0 cam1) or a list of the pairs (--pair-by pairs.csv)."
)
_SECONDS_APART = 5  # the most by which the times in a pair's names differ


@dataclass
class Paired:
    pairs: list[tuple[str, str]] = field(default_factory=list)  # visible, thermal
    faults: dict[str, str] = field(default_factory=dict)  # what is wrong with each image that should be in a pair
    notes: list[str] = field(default_factory=list)


def images_among(files: Iterable[str]) -> list[str]:
    return [file for file in files if suffix(file) in IMAGE_SUFFIXES]


class Pairing:
    """By the sensors' words."""

    file: Path | None = None  # that lists the pairs

    def __init__(self, words: Words | None = None) -> None:
        self.words = words or Words()

    def among(self, files: Iterable[str]) -> Paired:
        """The pairs among files of both sensors."""
        return self._by_name({file: file for file in images_among(files)})

    def between(self, visible: Mapping[str, str], thermal: Mapping[str, str]) -> Paired:
        """The pairs of files whose sensors are known. Each is given with its path below its sensor's folder."""
        paths: dict[str, str] = {}
        for word, files in ((self.words.visible[0], visible), (self.words.thermal[0], thermal)):
            paths |= {file: f"{word}/{files[file]}" for file in images_among(files)}
        return self._by_name(paths)

    def _as_pair(self, group: list[str], paths: Mapping[str, str]) -> tuple[str, str] | None:
        if len(group) != 2:
            return None
        first, second = group
        more_thermal = self.words.sensors(paths[second]).count("ir") - self.words.sensors(paths[first]).count("ir")
        if more_thermal == 0:
            return None
        return (first, second) if more_thermal > 0 else (second, first)

    def _groups(self, paths: Mapping[str, str]) -> Iterable[list[str]]:
        groups = defaultdict(list)
        for file, path in paths.items():
            groups[self.words.key(path)].append(file)
        return groups.values()

    def _by_name(self, paths: Mapping[str, str]) -> Paired:
        """`paths` has the path by which each file is judged."""
        found = Paired()
        left = []
        for group in self._groups(paths):
            if pair := self._as_pair(group, paths):
                found.pairs.append(pair)
            else:
                left += group

        plain = dict(zip(left, plain_names([name_of(file) for file in left], self.words)))
        plain_paths = {file: f"{folder_of(paths[file])}/{name}" for file, (name, _) in plain.items() if name}
        for named_alike in self._groups(plain_paths):
            for group in _taken_together({file: plain[file].seconds for file in named_alike}):
                if pair := self._as_pair(group, plain_paths):
                    found.pairs.append(pair)
                elif len(group) == 1:
                    found.faults[group[0]] = f"{group[0]} has no frame of the other sensor"
                else:
                    fault = f"{', '.join(group[:4])} share a name, but are not one frame of each sensor"
                    found.faults |= dict.fromkeys(group, fault)
        return found


def _taken_together(seconds: Mapping[str, float]) -> list[list[str]]:
    """A camera's running numbers start again with each flight."""
    groups: list[list[str]] = []
    for file in sorted(seconds, key=seconds.__getitem__):
        if not groups or seconds[file] - seconds[groups[-1][-1]] > _SECONDS_APART:
            groups.append([])
        groups[-1].append(file)
    return groups


class _Images:
    """Finds an image by its path from a folder, or by any ending of its path."""

    def __init__(self, files: Iterable[str], folder: Path) -> None:
        self._folder = folder.absolute().as_posix()
        self._here = Path.cwd().as_posix()
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for file in images_among(files):
            parts = posixpath.normpath(posixpath.join(self._here, file)).split("/")
            for start in range(len(parts)):
                self._by_ending["/".join(parts[start:])].append(file)

    def named(self, name: str) -> list[str]:
        name = posixpath.normpath(name.replace("\\", "/"))
        exact = posixpath.normpath(posixpath.join(self._folder, name))
        return self._by_ending.get(exact) or self._by_ending.get(name, [])


class ListedPairing(Pairing):
    """By a list of pairs. Images that it does not name are passed over."""

    file: Path

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file
        self._rows = read_pair_list(file)

    def among(self, files: Iterable[str]) -> Paired:
        images = _Images(files, self.file.parent)
        return self._listed(images, images)

    def between(self, visible: Mapping[str, str], thermal: Mapping[str, str]) -> Paired:
        return self._listed(_Images(visible, self.file.parent), _Images(thermal, self.file.parent))

    def _one(self, name: str, images: _Images, sensor: str, where: str) -> str | None:
        files = images.named(name)
        if len(files) > 1:
            files = [file for file in files if self.words.sensors(file)[-1:] == [sensor]] or files
        if len(files) > 1:
            raise DataError(f"{where}: {name} fits both {files[0]} and {files[1]}. Add its folder.")
        return files[0] if files else None

    def _listed(self, visible: _Images, thermal: _Images) -> Paired:
        found = Paired()
        partners: dict[str, str] = {}
        elsewhere = []
        for row in self._rows:
            where = f"{self.file}, {row.where}"
            rgb = self._one(row.rgb, visible, "rgb", where)
            ir = self._one(row.ir, thermal, "ir", where)
            if rgb and ir:
                if rgb == ir or partners.get(rgb, ir) != ir:
                    raise DataError(f"{where}: {row.rgb} is listed twice. Give each visible frame one thermal frame.")
                partners[rgb] = ir
            elif rgb or ir:
                found.faults[str(rgb or ir)] = f"{where}: there is no image {row.ir if rgb else row.rgb}"
            else:
                elsewhere.append(row.rgb)
        found.pairs = list(partners.items())
        if elsewhere:
            found.notes.append(f"{len(elsewhere):,} pairs of {self.file} are not here, for example {elsewhere[0]}.")
        return found


def pairing_by(given: PairBy | None) -> Pairing:
    """From what a user gave: two words, or the path of a list."""
    if not given:
        return Pairing()
    values = [given] if isinstance(given, str | os.PathLike) else given
    if isinstance(values, Sequence) and all(isinstance(value, str | os.PathLike) for value in values):
        texts = [os.fspath(value) for value in values]
        if len(texts) == 1 and os.path.isfile(texts[0]):  # noqa: PTH113 (Path raises on a name that is too long)
            return ListedPairing(Path(texts[0]))
        words = [text.strip("-_/").lower() for text in texts]
        if len(words) == 2 and all(words) and words[0] != words[1]:
            return Pairing(Words([words[0]], [words[1]]))
    raise DataError(
        f"Frames cannot be paired by {given!r:.200}. Give two different words, for visible and for thermal, or the "
        "path of a file that lists the pairs."
    )
