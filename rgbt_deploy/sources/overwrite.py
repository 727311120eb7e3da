"""The check that a command's outputs spare its inputs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rgbt_deploy.errors import InputError


def _identity(path: Any) -> tuple[int, int] | None:
    """The same for every name and link of one file."""
    try:
        status = Path(path).stat() if isinstance(path, str | os.PathLike) else None
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status else None


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Any]) -> None:
    """`inputs` may hold things that are no files, like URLs and None."""
    existing = {identity: path for path in outputs if (identity := _identity(path))}
    for source in inputs if existing else ():
        if (identity := _identity(source)) in existing:
            raise InputError(f"{existing[identity]} is an input, and would be overwritten. Choose another output.")


def refuse_inside(output: Path | None, folders: Iterable[Any]) -> None:
    """Pictures written into a folder of frames would be read as frames the next time."""
    if output:
        around = {_identity(folder) for folder in (output, *output.resolve().parents)} - {None}
        for folder in folders:
            if _identity(folder) in around and Path(folder).is_dir():
                raise InputError(f"{output} is in {folder}, which holds input frames. Choose an output outside it.")
