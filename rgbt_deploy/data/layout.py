"""From a dataset's folders to its pairs by split, and its label files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rgbt_deploy.data.config import Config, existing_path
from rgbt_deploy.data.matching import LABEL_FOLDER
from rgbt_deploy.data.splits import UNSPLIT, split_named, split_of
from rgbt_deploy.data.text import LARGE_FILE, read_lines
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.pairing import find_pairs, pair_folders, suffix, walk

Pairs = list[tuple[str, str]]

HOW_TO_PAIR = (
    "Pairs have one name in folders like visible/ and infrared/, or end in _rgb and _ir. "
    "For other words, write a data.yaml with `pairs: [cam0, cam1]`."
)
_LIST = re.compile(r".*/(align_)?(train|val|valid|validation|test)\.txt")


def _folder(file: str) -> str:
    return file.rpartition("/")[0]


def _ends_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    return all(a == b for a, b in zip(reversed(first), reversed(second)))


class Layout:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.splits: dict[str, Pairs] = defaultdict(list)
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.lists: list[str] = []  # the lists of frames that were read
        self._files: dict[str, list[str]] = {}  # by the folder that was walked
        self._root = config.root.as_posix()
        for split, entries in config.entries.items():
            for index, entry in enumerate(entries):
                self.splits[split] += self._entry(entry, config.thermal[split][index : index + 1])
        if not config.entries:
            self._whole_folder()
        if not any(self.splits.values()):
            example = f" {self.problems[0]}." if self.problems else ""
            raise DataError(f"{config.file} has no pairs of visible and thermal frames.{example} {HOW_TO_PAIR}")

    def _walk(self, folder: str) -> list[str]:
        if folder not in self._files:
            self._files[folder] = list(walk(folder))
        return self._files[folder]

    def _entry(self, entry: Path, thermal: list[Path]) -> Pairs:
        words = self.config.words
        listed = None
        if thermal:
            self._walk(entry.as_posix())
            pairs, left = pair_folders(entry.as_posix(), thermal[0].as_posix(), words)
        else:
            if entry.is_file():
                bases = [entry.parent, self.config.root]
                lines = read_lines(entry, LARGE_FILE, of_names=True)
                self.lists.append(entry.as_posix())
                listed = {existing_path(line, bases, f"{entry}, line {number}").as_posix() for number, line in lines}
            folders = [entry] if listed is None else map(Path, sorted(set(map(_folder, listed))))
            twins = [twin for folder in folders for twin in words.twins(folder, self.config.root)]
            pairs, left = find_pairs(dict.fromkeys(file for twin in twins for file in self._walk(twin)), words)
        self.problems += [problem for file, problem in left.items() if listed is None or file in listed]
        return [pair for pair in pairs if listed is None or not listed.isdisjoint(pair)]

    def _whole_folder(self) -> None:
        words = self.config.words
        files = self._walk(self._root)
        start = len(self._root)
        pairs, left = find_pairs(files, words)
        in_use = {_folder(file) for pair in pairs for file in pair}
        other = {f for f in map(_folder, left) if pairs and f not in in_use and not words.sensors(f[start:])}
        self.problems += [problem for file, problem in left.items() if _folder(file) not in other]
        if any("/Vehicules1024/" in rgb for rgb, _ in pairs):  # VEDAI has every pair at two sizes
            pairs = [pair for pair in pairs if "/Vehicules512/" not in pair[0]]
        lists = [file for file in files if _LIST.fullmatch(file) and not LABEL_FOLDER.search(file[start:])]
        unsplit: Pairs = []
        for rgb, ir in pairs:
            split = split_of(_folder(rgb)[start:], "/lwir/" in ir)
            (unsplit if split == UNSPLIT else self.splits[split]).append((rgb, ir))
        if unsplit:
            self._split_by_lists(unsplit, lists)

    def _split_by_lists(self, pairs: Pairs, lists: list[str]) -> None:
        """A line of train.txt or val.txt names a frame, and its folders too where several have that name."""
        words = self.config.words
        by_stem = defaultdict(list)
        listed = set()
        for pair in pairs:
            by_stem[words.key(pair[0])[1]].append(pair)
        for file in lists:
            self.lists.append(file)
            unknown = []
            for number, line in read_lines(file, LARGE_FILE, of_names=True):
                folders, stem = words.key(line.replace("\\", "/"))
                found = by_stem.get(stem, [])
                if len(found) > 1:
                    found = [pair for pair in found if _ends_alike(folders, words.key(pair[0][len(self._root) :])[0])]
                if len(found) > 1:
                    raise DataError(
                        f"{file}, line {number}: {line} fits {found[0][0]} and {found[1][0]}. Add its folder."
                    )
                if not found:
                    unknown.append(line)
                    continue
                listed.add(found[0])
                self.splits[str(split_named(file.rpartition("/")[2]))].append(found[0])
            if unknown:
                self.notes.append(f"{len(unknown):,} lines of {file} name no pair, for example {unknown[0]}.")
        if rest := [pair for pair in pairs if pair not in listed]:
            self.splits[UNSPLIT] += rest

    def walked(self) -> Iterator[str]:
        return (file for files in self._files.values() for file in files)

    def label_files(self) -> Iterator[tuple[str, str]]:
        """Every file that may hold labels, and the part of its path that says which frames it is for."""
        for given in self.config.labels:
            top = given.as_posix()
            yield from ((file, file[len(top) :]) for file in (walk(top) if given.is_dir() else [top]))
        if self.config.labels:
            return
        tops = {self._root} if self.config.entries else set()
        for walked in list(self._files):  # labels lie beside the frames, or beside a folder above them
            above = [Path(walked), *Path(walked).parents]
            inside = self.config.root in above
            tops.update(map(Path.as_posix, above[1 : above.index(self.config.root) + 1 if inside else 4]))
        near = sorted(entry.as_posix() for top in tops for entry in Path(top).glob("*"))
        for entry in near:
            if LABEL_FOLDER.search(entry.rpartition("/")[2]) and Path(entry).is_dir():
                self._walk(entry)
        beside = [entry for entry in near if suffix(entry) == ".json" or entry.endswith("/classes.txt")]
        for file in dict.fromkeys([*beside, *self.walked()]):
            if suffix(file) in (".txt", ".xml", ".json"):
                yield file, file
