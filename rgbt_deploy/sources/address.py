"""What kind of source a name stands for, and how to show it without giving away a password."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike
from rgbt_deploy.frames.headers import image_format
from rgbt_deploy.frames.images import IMAGE_SUFFIXES

SourceName = PathLike | int | Callable[[], Any]
Kind = Literal["image", "folder", "video", "camera", "url", "pipeline", "custom"]

_URL = re.compile(r"([a-z][a-z0-9+]+)://(.*)", re.IGNORECASE | re.DOTALL)
_FINITE_URL = re.compile(r"(?i)(https?|ftp)://[^?]*\.(avi|mkv|mov|mp4|webm)(\?.*)?|file://.*")


class SourceError(InputError):
    """A camera, stream, video or folder cannot be opened, or gives no pairs."""


@dataclass(frozen=True)
class Address:
    sensor: str  # "rgb" or "ir"
    kind: Kind
    shown: str
    live: bool
    target: Any = field(repr=False)  # may hold a password

    def __str__(self) -> str:
        return f"{self.sensor} ({self.shown})"


def _shown_url(scheme: str, rest: str) -> str:
    # Cameras take passwords before the host, in the path and in the query, so only the host is ever shown.
    authority, *tail = re.split(r"[/?#]", rest, maxsplit=1)
    host = "" if "@" in "".join(tail) else authority.rpartition("@")[2]
    return f"{scheme}://{host}/..."


def _file_kind(path: Path) -> Kind:
    if path.is_dir():
        return "folder"
    if path.is_char_device():
        return "camera"
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return "image"
    if not path.is_file() or path.suffix.lower() in (".mjpeg", ".mjpg"):  # a row of JPEGs, which starts like one
        return "video"
    with path.open("rb") as file:
        return "image" if image_format(file.read(16)) else "video"


def address_of(source: SourceName, sensor: str) -> Address:
    if callable(source):
        return Address(sensor, "custom", "your capture", True, source)
    if not isinstance(source, str | int | os.PathLike):
        raise SourceError(
            f"{sensor} is a {type(source).__name__}. Pass a path, a camera number, a URL, a GStreamer pipeline, or a "
            "function that opens a capture."
        )
    text = str(source)
    if text and not isinstance(source, int) and os.path.exists(text):  # noqa: PTH110 (Path raises on a long pipeline)
        try:
            kind = _file_kind(Path(text))
        except OSError as error:
            raise SourceError(f"Cannot read {text}: {error.strerror}. Check its permissions.") from error
        return Address(sensor, kind, text, kind == "camera", text)
    if re.fullmatch(r"/dev/(video[0-9]+|v4l/.+)", text):  # it may be plugged in later
        return Address(sensor, "camera", text, True, text)
    if re.fullmatch(r"[0-9]{1,4}", text):
        return Address(sensor, "camera", f"camera {text}", True, int(text))
    if url := _URL.match(text):
        return Address(sensor, "url", _shown_url(*url.groups()), not _FINITE_URL.fullmatch(text), text)
    if pipeline := re.match(r"\s*(\w+)[\s!].*(?<=[\s!])\w*sink\b", text, re.DOTALL):
        return Address(sensor, "pipeline", f"{pipeline[1]} ! ...", "filesrc" not in pipeline[1], text)
    shown = "the name given" if re.search(r"(?is):.*@|pass|pwd?=|token", text) else repr(text)
    raise SourceError(
        f"{sensor}: there is no file, folder or device at {shown}. Check the path, or pass a camera number, a URL like "
        "rtsp://host/stream, or a GStreamer pipeline that ends in appsink."
    )
