"""Reading and writing files so that a fault names the file and loses nothing."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rgbt_deploy.errors import InputError, RGBTError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike, error: type[RGBTError] = InputError) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}. Check the path.") from cause


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` only if the block succeeds."""
    path = Path(path)
    partial = path.parent / f".partial-{uuid.uuid4().hex[:12]}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())  # boards lose power: the data must be on disk before the name is
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as cause:
        raise InputError(
            f"Cannot write {path}: {cause.strerror or cause}. Free some space or choose another path."
        ) from cause


def check_not_input(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    read = {Path(path).resolve() for path in inputs if path}
    for output in outputs:
        if output and Path(output).resolve() in read:
            raise InputError(f"{output} is also an input, which writing it would destroy. Choose another path.")


def write_bytes(path: PathLike, data: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def write_json(path: PathLike, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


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
