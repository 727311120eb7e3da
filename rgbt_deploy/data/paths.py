"""Finding a path that a dataset's files name. Its author may have written it from the folder of their project."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rgbt_deploy.errors import DataError

_FOLDERS_ABOVE = 4  # a data.yaml or a list, among which its project's folder is


def joined(base: Path, text: str) -> Path:
    """`text` is a path as it is written on any system."""
    given = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (Path raises on an unknown user)
    return Path(os.path.normpath(base.absolute() / given))


def _has(base: Path, text: str) -> bool:
    return os.path.exists(joined(base, text))  # noqa: PTH110 (Path raises on a name that is too long)


def not_found(text: str, base: Path, what: str) -> DataError:
    return DataError(f"{what} is {text!r}, but there is no {joined(base, text)}. Correct the path.")


def project_folders(file: Path) -> list[Path]:
    return [*joined(Path(), str(file)).parents[1 : 1 + _FOLDERS_ABOVE], Path.cwd()]


def base_of(texts: Sequence[str], own: Iterable[Path], projects: Iterable[Path], what: str) -> Path | None:
    """The folder that the paths start from: the first of `own` that has any, or else the only one of `projects`."""
    for base in own:
        if any(_has(base, text) for text in texts):
            return base
    readings: dict[Path, Path] = {}
    for base in projects:
        if text := next((text for text in texts if _has(base, text)), None):
            readings.setdefault(joined(base, text).resolve(), base)
    if len(readings) > 1:
        first, second, *_ = readings
        raise DataError(f"{what} may mean {first} or {second}. Write the whole path.")
    return next(iter(readings.values()), None)


def existing_path(text: str, own: Sequence[Path], what: str, projects: Iterable[Path] = ()) -> Path:
    base = base_of([text], own, projects, what)
    if base is None:
        raise not_found(text, own[0], what)
    return joined(base, text)


def listed_frames(file: Path, lines: Iterable[tuple[int, str]], root: Path) -> list[str]:
    """The frames that the numbered lines of a list name."""
    own = [file.parent, root]
    frames = []
    for number, line in lines:
        what = f"{file}, line {number}"
        text = line
        base = base_of([text], own, (), what)
        if base is None and line.startswith("data/"):  # CVAT's lists name its own folder, which the export lacks
            text = line.removeprefix("data/")
            base = base_of([text], own[:2], (), what)
        if base is None:
            text = line
            base = base_of([text], (), project_folders(file), what)
            if base is None:
                raise not_found(line, file.parent, what)
            own.append(base)
        frames.append(joined(base, text).as_posix())
    return frames
