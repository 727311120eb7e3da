"""From a dataset's folders to its pairs by split, and its label files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from rgbt_deploy.data.config import Config
from rgbt_deploy.data.matching import CLASS_LISTS, LABEL_FOLDER, LABEL_SUFFIXES
from rgbt_deploy.data.paths import listed_frames
from rgbt_deploy.data.splits import UNSPLIT, split_named, split_of
from rgbt_deploy.data.text import LARGE_FILE, read_lines
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.names import folder_of, name_of, suffix, walk
from rgbt_deploy.frames.pairing import HOW_TO_PAIR, Paired, images_among

Pairs = list[tuple[str, str]]

_LIST = re.compile(r".*/(align_)?(train|val|valid|validation|test)\.txt", re.IGNORECASE)
_NOT_FRAMES = re.compile(r"/(Segmentation(Class|Object)|ImageSets/(Action|Layout|Segmentation))/")  # of Pascal VOC


def _ends_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    return all(a == b for a, b in zip(reversed(first), reversed(second)))


class Layout:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.splits: dict[str, Pairs] = defaultdict(list)
        self.problems: dict[str, list[str]] = defaultdict(list)  # by split
        self.notes: list[str] = []
        self.lists: list[str] = []  # the lists of frames that were read
        self._files: dict[str, list[str]] = {}  # by the folder that was walked
        self._root = config.root.as_posix()

        if config.pairing.file:
            self.lists.append(config.pairing.file.as_posix())
        for split, entries in config.entries.items():
            self._add_split(split, entries, config.thermal[split])
        if not config.entries:
            self._add_whole_folder()
        if not any(self.splits.values()):
            raise self._no_pairs()

    def _no_pairs(self) -> DataError:
        problems = [problem for problems in self.problems.values() for problem in problems]
        if not (problems or images_among(self.walked())):
            advice = "It holds no images: copy them in, or export the dataset with its images."
        elif problems:
            advice = f"{problems[0].rstrip('.')}. {HOW_TO_PAIR}"
        else:
            advice = " ".join([*self.notes, HOW_TO_PAIR])
        return DataError(f"{self.config.file} has no pairs of visible and thermal frames. {advice}")

    def _walk(self, folder: str) -> list[str]:
        if folder not in self._files:
            self._files[folder] = list(walk(folder))
        return self._files[folder]

    def _frames_of(self, entry: Path) -> list[str]:
        """Those in a folder, or on a list."""
        if entry.is_dir():
            return self._walk(entry.as_posix())
        self.lists.append(entry.as_posix())
        return listed_frames(entry, read_lines(entry, LARGE_FILE, of_names=True), self.config.root)

    def _add_split(self, split: str, entries: list[Path], thermal: list[Path]) -> None:
        self.splits[split] = []
        for index, entry in enumerate(entries):
            try:
                found = self._stated_twice(entry, thermal[index]) if thermal else self._stated_once(entry)
            except DataError as error:  # which matters only if the split is used
                self.problems[split].append(str(error))
                continue
            self.splits[split] += found.pairs
            self.problems[split] += found.faults.values()

    def _stated_twice(self, visible: Path, thermal: Path) -> Paired:
        sides = []
        for entry in (visible, thermal):
            frames = self._frames_of(entry)
            folders = sorted(set(map(folder_of, frames)))
            top = entry.as_posix()
            if folders and not (visible.is_dir() and thermal.is_dir()):
                top = posixpath.commonpath(folders)
            for folder in folders if entry.is_file() else ():
                self._walk(folder)  # for the labels that lie beside the frames
            sides.append({frame: frame[len(top) + 1 :] for frame in frames})
        return self.config.pairing.between(*sides)

    def _stated_once(self, entry: Path) -> Paired:
        """An entry names either sensor's frames, or both. The others are in folders that are named alike."""
        frames = self._frames_of(entry)
        named = set(frames)
        if self.config.pairing.file:
            found = self._everything
        else:
            folders = [entry] if entry.is_dir() else map(Path, sorted(set(map(folder_of, frames))))
            twins = [twin for folder in folders for twin in self.config.words.twins(folder, self.config.root)]
            found = self.config.pairing.among(dict.fromkeys(file for twin in twins for file in self._walk(twin)))
            if entry.is_dir():
                return found
        pairs = [pair for pair in found.pairs if not named.isdisjoint(pair)]
        return Paired(pairs, {file: fault for file, fault in found.faults.items() if file in named})

    @cached_property
    def _everything(self) -> Paired:
        found = self.config.pairing.among(file for file in self._walk(self._root) if self._may_hold_frames(file))
        self.notes += found.notes
        return found

    def _may_hold_frames(self, file: str) -> bool:
        return not _NOT_FRAMES.search(file, len(self._root))

    def _split_by_folder(self, file: str, kaist: bool) -> str:
        return split_of(folder_of(file)[len(self._root) :], kaist)

    def _add_whole_folder(self) -> None:
        pairs = self._everything.pairs
        in_use = {folder_of(file) for pair in pairs for file in pair}
        for file, fault in self._everything.faults.items():
            folder = folder_of(file)
            if not pairs or folder in in_use or self.config.words.sensors(folder[len(self._root) :]):
                self.problems[self._split_by_folder(file, kaist=False)].append(fault)

        if any("/Vehicules1024/" in rgb for rgb, _ in pairs):  # VEDAI has every pair at two sizes
            pairs = [pair for pair in pairs if "/Vehicules512/" not in pair[0]]
        for rgb, ir in pairs:
            self.splits[self._split_by_folder(rgb, kaist="/lwir/" in ir)].append((rgb, ir))
        if unsplit := self.splits.pop(UNSPLIT, None):
            self._split_by_lists(unsplit)

    def _split_by_lists(self, pairs: Pairs) -> None:
        """A line of train.txt or val.txt names a frame, and its folders too where several have that name."""
        lists = [file for file in self._walk(self._root) if _LIST.fullmatch(file) and self._may_hold_frames(file)]
        lists = [file for file in lists if not LABEL_FOLDER.search(file, len(self._root))]
        by_stem: dict[str, Pairs] = defaultdict(list)
        for pair in pairs if lists else ():
            for stem in {self.config.words.key(frame)[1] for frame in pair}:
                by_stem[stem].append(pair)
        listed = set()
        for file in lists:
            if found := self._pairs_on_list(file, by_stem):
                self.splits[str(split_named(name_of(file)))] += found
                listed.update(found)
        if rest := [pair for pair in pairs if pair not in listed]:
            self.splits[UNSPLIT] += rest

    def _pairs_on_list(self, file: str, by_stem: dict[str, Pairs]) -> Pairs:
        words = self.config.words
        self.lists.append(file)
        pairs = []
        unknown = []
        for number, line in read_lines(file, LARGE_FILE, of_names=True):
            path = line.replace("\\", "/")
            folders, stem = words.key(path if images_among([path]) else f"{path}.png")  # a bare stem may have dots
            found = by_stem.get(stem) or by_stem.get(words.key(path)[1], [])
            if len(found) > 1:
                found = [pair for pair in found if _ends_alike(folders, words.key(pair[0][len(self._root) :])[0])]
            if len(found) > 1:
                raise DataError(f"{file}, line {number}: {line} fits {found[0][0]} and {found[1][0]}. Add its folder.")
            pairs += found
            if not found:
                unknown.append(line)
        if unknown:
            self.notes.append(f"{len(unknown):,} lines of {file} name no pair, for example {unknown[0]}.")
        return pairs

    def walked(self) -> Iterator[str]:
        return (file for files in self._files.values() for file in files)

    def _folders_above_frames(self) -> set[str]:
        """Labels lie beside the frames, or beside a folder above them."""
        tops = {self._root} if self.config.entries else set()
        for walked in self._files:
            above = [Path(walked), *Path(walked).parents]
            last = above.index(self.config.root) if self.config.root in above else 3
            tops.update(folder.as_posix() for folder in above[1 : last + 1])
        return tops

    def label_files(self) -> Iterator[tuple[str, str]]:
        """Every file that may hold labels, and the part of its path that says which frames it is for."""
        for given in self.config.labels:
            top = given.as_posix()
            for file in walk(top) if given.is_dir() else [top]:
                yield file, file[len(top) :]
        if self.config.labels:
            return

        near = sorted(entry.as_posix() for top in self._folders_above_frames() for entry in Path(top).glob("*"))
        for entry in near:
            if LABEL_FOLDER.search(name_of(entry)) and Path(entry).is_dir():
                self._walk(entry)
        beside = [entry for entry in near if suffix(entry) == ".json" or name_of(entry) in CLASS_LISTS]
        for file in dict.fromkeys([*beside, *self.walked()]):
            if suffix(file) in LABEL_SUFFIXES or name_of(file) in CLASS_LISTS:
                yield file, file
