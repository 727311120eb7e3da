"""Reading and writing files so that a fault names the file and loses nothing."""

import json
import os
import re
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from rgbt_deploy.errors import InputError, ModelFileError, RGBTError

PathLike = str | os.PathLike[str]

STANDARD_OUTPUT = Path("-")
_LIVE_LOG = re.compile(rb'\{"version": \d+, "index": \d+, "time": \d{10}')  # only a live source has Unix times


class Limit(NamedTuple):
    size: int  # bytes
    what: str  # the kind of file, like "a rig file"
    error: type[RGBTError] = InputError


EXPORT_FILE = Limit(2 << 30, "an exported model", ModelFileError)  # ONNX's own limit


def read_limited(path: PathLike, limit: Limit) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path takes longer than reading a label)
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode):
                problem = f"is a device. Pass the path of {limit.what}"
            elif status.st_size > limit.size:
                problem = f"has {status.st_size:,} bytes, and the limit for {limit.what} is {limit.size:,}"
            else:
                return file.read()
    except (OSError, ValueError) as cause:
        raise limit.error(f"Cannot read {path}: {getattr(cause, 'strerror', cause)}. Check the path.") from cause
    raise limit.error(f"{path} {problem}.")


def read_text(path: PathLike, limit: Limit) -> str:
    try:
        return read_limited(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise limit.error(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error


def cannot_write(path: PathLike, cause: object) -> InputError:
    reason = getattr(cause, "strerror", None) or cause
    return InputError(f"Cannot write {path}: {reason}. Free some space or choose another path.")


def _lock(file: IO[bytes]) -> None:
    """Raises OSError if another process holds the lock. Windows needs none: it never deletes an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@lru_cache(maxsize=1024)  # once for a folder, however many files are written to it
def _remove_abandoned(folder: Path) -> None:
    """The partial files of processes that were killed."""
    for partial in folder.glob(".partial-" + "[0-9a-f]" * 12 + "*"):
        with suppress(OSError):
            with partial.open("rb+") as file:
                _lock(file)
            partial.unlink()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` only if the block succeeds."""
    try:
        if is_stream(path):
            yield Path(path)
            return
        target = Path(os.path.realpath(path))  # a link stays a link
        partial = target.parent / f".partial-{uuid.uuid4().hex[:12]}{Path(path).suffix}"
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        try:
            with partial.open("wb") as held:
                with suppress(OSError):  # some network drives have no locks
                    _lock(held)
                yield partial
                os.fsync(held.fileno())  # boards lose power: the data must be on disk before the name is
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as cause:
        raise cannot_write(path, cause) from cause


def is_stream(path: PathLike) -> bool:
    """A pipe or a device, like /dev/null: it is written to, and must never be replaced."""
    return Path(path).is_fifo() or Path(path).is_char_device()


def is_live_log(path: PathLike) -> bool:
    """Whether a file holds results from a camera, which cannot be made again."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return bool(_LIVE_LOG.match(file.read(100)))
    return False


def _identity(path: Any) -> tuple[int, int] | None:
    """The same for every name and link of one file."""
    try:
        status = Path(path).stat() if path and isinstance(path, str | os.PathLike) else None
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status else None


def guard_outputs(outputs: Iterable[Path | None], inputs: Iterable[Any], log: Path | None = None) -> None:
    """Call this before any work. It refuses outputs that would destroy an input, a live log or each other.

    inputs: files, folders of frames, and things that are neither, like URLs and None.
    log: the one output that is appended to, if it is a live log.
    """
    paths = [path for path in outputs if path and path != STANDARD_OUTPUT and not is_stream(path)]
    seen: set[str] = set()
    for path in paths:
        if os.path.realpath(path) in seen:
            raise InputError(f"Two results would be written to {path}. Give them, or their inputs, different names.")
        seen.add(os.path.realpath(path))
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        if path != log and is_live_log(path):
            raise InputError(f"{path} is the log of a live run, and would be overwritten. Choose another output.")

    existing = {_identity(path): path for path in paths}
    # A picture that is written into a folder of frames would be read as a frame the next time.
    picture_folders = {path.parent for path in paths if path.suffix in (".jpg", ".png")}
    around = {_identity(above): folder for folder in picture_folders for above in (folder, *folder.resolve().parents)}
    for source in inputs:
        if (identity := _identity(source)) is None:
            continue
        if identity in existing:
            raise InputError(f"{existing[identity]} is an input, and would be overwritten. Choose another output.")
        if identity in around and Path(source).is_dir():
            raise InputError(f"{around[identity]} is in {source}, which holds input frames. Write outside it.")


def write_bytes(path: PathLike, data: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def write_json(path: PathLike, value: Any) -> None:
    if path == STANDARD_OUTPUT:
        print(json.dumps(value, indent=2))
        return
    # A file name that is not UTF-8 has lone surrogates. Python's escape for one is also JSON's.
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace"))


def cache_dir() -> Path:
    """Where timing results are kept between exports. RGBT_CACHE overrides it."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return Path(os.environ.get("RGBT_CACHE") or user_cache / "rgbt-deploy")


def check_version(what: str, found: object, newest: int) -> None:
    """Raise ValueError unless `found` is a format version that this release reads."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise ValueError(
            f"its {what} format is version {found!r} and this release reads up to {newest}; upgrade rgbt-deploy"
        )


def write_cache(path: Path, data: bytes) -> None:
    """A cache only saves time, so a read-only home folder must not fail the job that filled it."""
    with suppress(InputError):
        write_bytes(path, data)
