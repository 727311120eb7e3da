"""Where results go. However a run ends, what has been written can be read."""

import json
import os
import shutil
import time
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import cv2

from rgbt_deploy.errors import BackendError, InputError
from rgbt_deploy.files import atomic_path
from rgbt_deploy.frames.images import write_image
from rgbt_deploy.sources.detection import StreamResult

LIVE_RATE = 15  # frames per second of a live source's video
RESERVE = 16 << 20  # bytes of disk that a video leaves free, to be sure of room for its index


def _cannot_write(path: Path, cause: str | None) -> InputError:
    return InputError(f"Cannot write {path}: {cause}. Free some space or choose another path.")


class JsonLines:
    """One line per pair, there as soon as it is found. An earlier file is kept until there is a first result."""

    def __init__(self, path: Path) -> None:
        self.path, self._whole = path, 0
        self._file: FileIO | None = None

    def write(self, result: StreamResult) -> None:
        line = (json.dumps(result.to_dict()) + "\n").encode()
        try:
            if self._file is None and (self.path.is_file() or not self.path.exists()) and not self.path.is_symlink():
                with atomic_path(self.path) as partial:
                    partial.write_bytes(line)
                self._file = FileIO(self.path, "a")
            else:
                self._file = self._file or FileIO(self.path, "w")  # a pipe or a link, which must not be replaced
                rest = memoryview(line)
                while rest:
                    rest = rest[self._file.write(rest) or 0 :]
        except OSError as error:
            if self._file:
                with suppress(OSError):
                    self._file.truncate(self._whole)  # half a line would break every reader
            raise _cannot_write(self.path, error.strerror) from error
        self._whole += len(line)

    def close(self) -> None:
        if self._file:
            self._file.close()


class Pictures:
    """A JPEG for each pair of images, named after the visible one."""

    def __init__(self, folder: Path) -> None:
        self.path = folder

    def target(self, name: Path) -> Path:
        return self.path / name.with_name(f"{name.stem}_boxes.jpg")

    def write(self, result: StreamResult) -> None:
        assert result.pair.name
        write_image(self.target(result.pair.name), result.picture())

    def close(self) -> None:
        pass


class Video:
    """An MP4 that takes its name when it is whole or, with no `rate`, a live source's Matroska file.

    That is written in place, under the time of day: it cannot be made again, and plays even after a power cut.
    """

    def __init__(self, folder: Path, stem: str, rate: float | None) -> None:
        self.path = folder / (
            f"{stem}_boxes.mp4" if rate else time.strftime("live-%Y%m%d-%H%M%S") + f"-{os.getpid()}.mkv"
        )
        self._rate, self._count, self._due = rate, 0, 0.0
        self._finish = ExitStack()
        self._writer: Any = None

    def _open(self, height: int, width: int) -> None:
        shrink = min(4096 / max(height, width), 1)
        self._size = max(int(width * shrink) // 2 * 2, 2), max(int(height * shrink) // 2 * 2, 2)  # as MPEG-4 needs
        self._file = self._finish.enter_context(atomic_path(self.path)) if self._rate else self.path
        codec, rate = int.from_bytes(b"mp4v", "little"), round(self._rate or LIVE_RATE, 2)
        writer = cv2.VideoWriter(str(self._file.absolute()), codec, rate, self._size)
        if not writer.isOpened():
            with self._finish:
                raise BackendError(f"OpenCV cannot write {self.path}. Check that it has FFmpeg and may write there.")
        self._writer = writer

    def _copies(self, captured: float) -> int:
        """Live pairs come unevenly, so they are repeated or left out to play in real time. Outages are cut short."""
        self._due = max(self._due, captured - 1) if self._count else captured
        copies = max(int((captured - self._due) * LIVE_RATE + 1), 0)
        self._due += copies / LIVE_RATE
        return copies

    def write(self, result: StreamResult) -> None:
        if not (copies := 1 if self._rate else self._copies(result.time or 0)):
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(self.path.parent).free
        except OSError as error:
            raise _cannot_write(self.path, error.strerror) from error
        # OpenCV reports no failed write, so the video has to stop before there is one.
        if free < RESERVE + 32 * self._count:
            raise _cannot_write(self.path, f"the disk is nearly full, so it ends after {self._count} frames")
        picture = result.picture()
        if self._writer is None:
            self._open(*picture.shape[:2])
        if picture.shape[1::-1] != self._size:
            picture = cv2.resize(picture, self._size)
        for _ in range(copies):
            self._writer.write(picture)
        self._count += copies

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is None:
            return
        writer.release()
        with self._finish:
            written = cv2.VideoCapture(str(self._file.absolute()), cv2.CAP_FFMPEG)
            whole = written.isOpened() and written.get(cv2.CAP_PROP_FRAME_COUNT) >= self._count - 1
            written.release()
            if not whole:
                raise _cannot_write(self.path, "the disk refused part of it")
