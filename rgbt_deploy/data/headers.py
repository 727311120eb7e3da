"""Frames' sizes, and whether their files are whole and of a pixel type that we read, without decoding them."""

import mmap
import os
from typing import IO

from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.headers import Header, image_format, is_whole, read_header
from rgbt_deploy.spec.sizes import MAX_FRAME_SIDE, MAX_PIXELS, Size

_HEAD = 4096  # bytes: usually enough for the header
_TAIL = 16  # and for the mark that ends a PNG or JPEG
_PIXEL_TYPES = {
    "rgb": (("uint8",), "Save visible frames with 8 bits, and check that the sensors are not swapped"),
    "ir": (("uint8", "uint16", "float32", "float64"), "Save thermal frames as uint8, uint16 or float32"),
}


class SizeReader:
    """One camera's files mostly start with the same bytes, which are far quicker to compare than to parse."""

    def __init__(self, sensor: str) -> None:
        self._sensor = sensor
        self._last_start = b""
        self._last_header: Header | None = None

    def _header(self, data: bytes) -> Header | None:
        if self._last_header and self._last_start and data.startswith(self._last_start):
            return self._last_header if is_whole(data, self._last_header) else None
        if header := read_header(data):
            self._last_header = header
            self._last_start = data[: header.length]
        return header

    def _read(self, file: IO[bytes]) -> Header | None:
        start = file.read(_HEAD)
        if len(start) < _HEAD:
            return self._header(start)
        if image_format(start) != "TIFF":  # whose tags may be anywhere
            file.seek(-_TAIL, os.SEEK_END)
            if header := self._header(start + file.read()):
                return header
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
            file.seek(0)
            return read_header(whole, file)

    def size(self, path: str) -> Size:
        """Height and width, upright as `read_image` gives them."""
        try:
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path takes as long as all the rest)
                header = self._read(file)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. Check the file.") from error
        if not header or 0 in header.size:
            raise DataError(f"{path} is cut off, damaged or not an image. Copy it again, or remove the pair.")
        height, width = header.size
        if height * width > MAX_PIXELS or max(height, width) > MAX_FRAME_SIDE:
            raise DataError(f"{path} is {height}x{width} (HxW). A frame has at most {MAX_PIXELS:,} pixels: shrink it.")
        pixel_types, wanted = _PIXEL_TYPES[self._sensor]
        if header.pixels not in pixel_types:
            raise DataError(f"{path} has pixels of {header.pixels}. {wanted}.")
        return header.upright_size
