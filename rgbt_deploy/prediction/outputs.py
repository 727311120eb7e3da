"""Where results go. However a run ends, what has been written can be read."""

import json
import os
import shutil
import sys
import time
from contextlib import ExitStack, suppress
from fractions import Fraction
from io import FileIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rgbt_deploy.files import STANDARD_OUTPUT, atomic_path, cannot_write, is_live_log, is_stream
from rgbt_deploy.frames.images import write_image
from rgbt_deploy.prediction.results import StreamResult

LIVE_RATE = 15  # frames per second of a live source's video
RESERVE = 16 << 20  # bytes of disk that a video leaves free, to be sure of room for its index


def unfinished(path: Path) -> Path:
    """Where the results of a run that was cut short stay, if an earlier run's have the name."""
    return path.with_name(f"{path.stem}.unfinished{path.suffix}")


class JsonLines:
    """One line per pair, there as soon as it is found. A live log is appended to."""

    def __init__(self, path: Path, live: bool) -> None:
        self.path = self._name = path
        self._appends = live or is_live_log(path) or is_stream(path)
        self._file: FileIO | None = None
        self._whole = 0  # bytes, up to the end of the last line

    def _open(self) -> FileIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self._appends:
            if self.path.exists():
                self.path = unfinished(self.path)
            return FileIO(self.path, "w")
        file = FileIO(self.path, "a" if is_stream(self.path) else "a+")
        if file.readable() and file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # the power was cut in the middle of a line
                file.write(b"\n")
            self._whole = file.tell()
        return file

    def write(self, result: StreamResult) -> None:
        line = json.dumps(result.to_dict()) + "\n"
        if self.path == STANDARD_OUTPUT:
            sys.stdout.write(line)
            sys.stdout.flush()
            return
        try:
            self._file = self._file or self._open()
            rest = memoryview(line.encode())
            while rest:
                rest = rest[self._file.write(rest) or 0 :]
        except OSError as error:
            if self._file:
                with suppress(OSError):
                    self._file.truncate(self._whole)  # half a line would break every reader
            raise cannot_write(self._name, error) from error
        self._whole += len(line)

    def close(self, finished: bool) -> None:
        if self._file:
            self._file.close()
        if finished and self.path != self._name:
            with atomic_path(self._name) as partial:
                shutil.copyfile(self.path, partial)
            self.path.unlink()
            self.path = self._name


class Pictures:
    """A JPEG for each pair of images, named after the visible one."""

    def __init__(self, folder: Path, labels: bool) -> None:
        self.path = folder
        self._labels = labels

    def target(self, name: Path) -> Path:
        return self.path / name.with_name(f"{name.stem}_boxes.jpg")

    def write(self, result: StreamResult) -> None:
        assert result.pair.name
        write_image(self.target(result.pair.name), result.picture(self._labels))

    def close(self, finished: bool) -> None:
        pass


class Video:
    """H.264, as an MP4 that takes its name when it is closed or, with no `rate`, as a live source's Matroska file.

    That is written in place, under the time of day: it cannot be made again, and plays even after a power cut.
    """

    def __init__(self, folder: Path, stem: str, rate: float | None, labels: bool) -> None:
        name = f"{stem}_boxes.mp4" if rate else time.strftime("live-%Y%m%d-%H%M%S") + f"-{os.getpid()}.mkv"
        self.path = folder / name
        self._rate = rate
        self._labels = labels
        self._count = 0  # frames written
        self._slot = -1  # the last one's place on the video's timeline
        self._start = 0.0  # of a live video's timeline, in the source's time
        self._finish = ExitStack()
        self._container: Any = None

    def _open(self, height: int, width: int) -> None:
        import av

        self._name = self.path
        if self._rate and self.path.exists():
            self.path = unfinished(self.path)
        file = self._finish.enter_context(atomic_path(self.path)) if self._rate else self.path
        options = {"movflags": "+faststart"} if self._rate else {"cluster_time_limit": "1000", "flush_packets": "1"}
        self._container = av.open(str(file.absolute()), "w", container_options=options)
        rate = Fraction(self._rate or LIVE_RATE).limit_denominator(1001)
        # The quickest preset, since this shares a board's few cores with the cameras.
        self._stream = self._container.add_stream("libx264", rate, {"preset": "ultrafast", "tune": "zerolatency"})
        shrink = min(4096 / max(height, width), 1)
        self._size = max(int(width * shrink) // 2 * 2, 2), max(int(height * shrink) // 2 * 2, 2)  # as 4:2:0 needs
        encoder = self._stream.codec_context
        encoder.width, encoder.height = self._size

    def _live_slot(self, captured: float) -> int:
        """Live pairs come unevenly, and play in real time. An outage is cut to a second."""
        self._start = max(self._start, captured - 1 - self._slot / LIVE_RATE) if self._count else captured
        return round((captured - self._start) * LIVE_RATE)

    def _encode(self, picture: np.ndarray, slot: int) -> None:
        import av

        if self._container is None:
            self._open(*picture.shape[:2])
        planes = cv2.cvtColor(cv2.resize(picture, self._size), cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts = slot
        self._container.mux(self._stream.encode(frame))

    def write(self, result: StreamResult) -> None:
        slot = self._count if self._rate else self._live_slot(result.time or 0)
        if slot <= self._slot:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # An MP4 with no room for its index would be lost whole.
            if shutil.disk_usage(self.path.parent).free < RESERVE + 32 * self._count:
                raise cannot_write(self.path, f"the disk is nearly full, so it ends after {self._count} frames")
            self._encode(result.picture(self._labels), slot)
        except OSError as error:
            raise cannot_write(self.path, error) from error
        self._count = self._count + 1
        self._slot = slot

    def close(self, finished: bool) -> None:
        container = self._container
        self._container = None
        if container is None:
            return
        try:
            with self._finish, container:
                container.mux(self._stream.encode())
            if finished:
                self.path = self.path.replace(self._name)
        except OSError as error:
            raise cannot_write(self.path, error) from error
