"""From the class that a label file gives a box, by name or by number, to the dataset's class."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.data.config import Config
from rgbt_deploy.data.text import read_lines
from rgbt_deploy.errors import DataError
from rgbt_deploy.spec.model import MAX_CLASSES
from rgbt_deploy.tasks.labels import Box
from rgbt_deploy.tasks.rows import ANY_CLASS
from rgbt_deploy.typos import likely_meant


class Naming:
    """Without `names` in the config, `met` grows as classes are met, and `ordered` puts them in order at the end."""

    def __init__(self, config: Config, name_files: Sequence[str]) -> None:
        self._config = config
        self._name_files = name_files
        self.met = list(config.names or ())
        self._ids: dict[str | int | None, int | None] = {None: ANY_CLASS}
        self._numbered = False  # whether a label gave its class by number
        self._unmatched = dict.fromkeys(config.ignore + config.skip)

    @cached_property
    def _id_names(self) -> list[str]:
        """The names of YOLO's class numbers. One classes.txt may have more names than another, but not other ones."""
        if self._config.names:
            return self._config.names
        lists = {file: [line for _, line in read_lines(file, of_names=True)] for file in self._name_files}
        longest = max(lists, key=lambda file: len(lists[file]), default="")
        for file, names in lists.items():
            if names != lists[longest][: len(names)]:
                raise DataError(
                    f"{file} and {longest} give the class numbers different names. Renumber the labels to one list, "
                    "or if one file is out of date, remove it"
                )
        return lists.get(longest, [])

    def _listed_in(self, entries: Iterable[str], name: str) -> bool:
        """An entry of `ignore` or `skip` is a class's name, in any case, or its number."""
        names = self._id_names if self._numbered or self._config.names else []
        for entry in entries:
            meant = entry
            if entry not in names and entry.isdecimal() and len(entry) < 9 and int(entry) < len(names):
                meant = names[int(entry)]
            if meant == name or (meant not in names and meant.casefold() == name.casefold()):
                self._unmatched.pop(entry, None)
                return True
        return False

    def _find(self, box: Box, file: str) -> int | None:
        name = str(box.name)
        self._numbered |= isinstance(box.name, int)
        if isinstance(box.name, int) and self._id_names:
            if box.name >= len(self._id_names):
                raise DataError(f"{file}, {box.where}: the class is {name}, but there are {len(self._id_names)} names")
            name = self._id_names[box.name]
        if self._listed_in(self._config.ignore, name):
            return ANY_CLASS
        if self._listed_in(self._config.skip, name):
            return None
        if not self._config.names and name not in self.met:
            if len(self.met) == MAX_CLASSES:
                raise DataError(f"{file}, {box.where}: {name!r} is one class more than the limit of {MAX_CLASSES}")
            self.met.append(name)
        if (found := match_classes([name], self.met)[0]) is None:
            raise DataError(
                f"{file}, {box.where}: the class {name!r} is not in the names of {self._config.file}. Add it to "
                "`names`, to `ignore` (counted neither way) or to `skip` (background)"
            )
        if self.met[found] != name:  # a synonym, of a class that may itself be ignored or skipped
            return self._find(box._replace(name=self.met[found]), file)
        return found

    def class_id(self, box: Box, file: str) -> int | None:
        """The box's place in `met`. ANY_CLASS if its class is ignored, and None if it is skipped."""
        if box.name not in self._ids:
            self._ids[box.name] = self._find(box, file)
        return self._ids[box.name]

    def ordered(self, listed: Sequence[str]) -> dict[str, int]:
        """The classes and the dataset's numbers for them: as it gives them, else as `listed`, else alphabetically."""
        given = self._id_names if self._numbered or self._config.names else []
        if self._numbered and not given and all(map(str.isdecimal, self.met)):
            given = list(map(str, range(max(map(int, self.met), default=0) + 1)))
        names = dict.fromkeys([*(given or listed), *sorted(self.met)])
        left_out = self._config.ignore + self._config.skip
        return {name: number for number, name in enumerate(names) if not self._listed_in(left_out, name)}

    def unmatched(self, names: Sequence[str]) -> list[str]:
        """The entries of `ignore` and `skip` that name no class. One that is likely a mistake is an error."""
        for entry in self._unmatched:
            meant = likely_meant(entry, names)
            if entry.isdecimal() and not self._numbered:
                raise DataError(f"{self._config.file}: `ignore` or `skip` has {entry}. Write the class's name.")
            if meant and not entry.isdecimal():
                raise DataError(
                    f"{self._config.file}: `ignore` or `skip` has {entry!r}, but no class has that name. "
                    f"Write {meant!r}, or remove it."
                )
        return list(self._unmatched)
