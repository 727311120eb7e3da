"""How large an input may be, and reading a file only if it is within that."""

import stat
from contextlib import suppress
from pathlib import Path

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike, read_bytes

MAX_PIXELS = 1 << 26  # twice an 8K frame
MAX_TEXT_BYTES = 1 << 20  # of a rig, points or calibration file


def read_limited(path: PathLike, limit: int, what: str) -> bytes:
    with suppress(OSError):  # read_bytes names the cause
        status = Path(path).stat()
        if stat.S_ISCHR(status.st_mode):
            raise InputError(f"{path} is a device. Pass the path of {what}.")
        if status.st_size > limit:
            raise InputError(f"{path} has {status.st_size:,} bytes, and {what} has at most {limit:,}. Check the path.")
    return read_bytes(path)
