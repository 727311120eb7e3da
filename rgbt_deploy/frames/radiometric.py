"""The raw counts inside a FLIR or DJI radiometric JPEG, whose picture is only a rendering of them."""

import struct
from collections.abc import Iterator

import cv2
import numpy as np

from rgbt_deploy.frames.headers import read_header
from rgbt_deploy.spec.sizes import MAX_PIXELS

_APP1 = 0xE1
_APP3 = 0xE3
_APP4 = 0xE4
_START_OF_SCAN = 0xDA
_DJI_SENSORS = {2 * height * width: (height, width) for height, width in ((512, 640), (1024, 1280), (256, 320))}
_FLIR_COUNTS = 1  # the record's type
_FLIR_ENTRY = 32  # bytes, of a directory entry and of the header before the pixels


class DamagedCounts(ValueError):
    pass


def _segments(jpeg: bytes) -> Iterator[tuple[int, bytes]]:
    """Each marker before the pixels, with its payload."""
    start = 2
    while start + 4 <= len(jpeg) and jpeg[start] == 0xFF and jpeg[start + 1] != _START_OF_SCAN:
        if jpeg[start + 1] == 0xFF:  # padding
            start += 1
            continue
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big")
        yield jpeg[start + 1], jpeg[start + 4 : end]
        start = end


def _flir_record(container: bytes) -> bytes | None:
    order = ">" if 100 <= struct.unpack_from(">I", container, 0x14)[0] < 200 else "<"
    directory, count = struct.unpack_from(f"{order}II", container, 0x18)
    for index in range(count):
        kind, offset, length = struct.unpack_from(f"{order}H10xII", container, directory + index * _FLIR_ENTRY)
        if kind == _FLIR_COUNTS:
            return container[offset : offset + length]
    return None


def _roughness(counts: np.ndarray) -> float:
    return float(np.abs(np.diff(counts.astype(np.int32))).sum())


def _flir_png(png: bytes) -> np.ndarray:
    header = read_header(png)
    if not header or header.size[0] * header.size[1] > MAX_PIXELS:
        raise DamagedCounts
    counts = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
    if counts is None or counts.dtype != np.uint16 or counts.ndim != 2:
        raise DamagedCounts
    return min(counts.byteswap(), counts, key=_roughness)  # most cameras swap the two bytes, and the file does not say


def _flir_counts(container: bytes) -> np.ndarray | None:
    record = _flir_record(container)
    if record is None:  # the visible photograph of some cameras has the container too
        return None
    pixels = record[_FLIR_ENTRY:]
    if pixels.startswith(b"\x89PNG"):
        return _flir_png(pixels)
    order = "<" if record[:2] == b"\2\0" else ">"
    width, height = struct.unpack_from(f"{order}HH", record, 2)
    if not 0 < 2 * width * height <= len(pixels):
        raise DamagedCounts
    return np.frombuffer(pixels, f"{order}u2", width * height).reshape(height, width).astype(np.uint16)


def _dji_counts(segments: list[tuple[int, bytes]]) -> np.ndarray | None:
    """They have no header, so only their number tells them from other makers' data."""
    for marker, dtype in ((_APP3, "<u2"), (_APP4, "<i2")):  # the second is the Zenmuse XT S
        data = b"".join(payload for found, payload in segments if found == marker)
        if size := _DJI_SENSORS.get(len(data)):
            counts = np.frombuffer(data, dtype).reshape(size)
            return (counts.astype(np.int32) - np.iinfo(dtype).min).astype(np.uint16)
    return None


def raw_counts(jpeg: bytes) -> np.ndarray | None:
    """HxW uint16 at the sensor's size, or None for an ordinary JPEG."""
    segments = list(_segments(jpeg))
    flir = b"".join(payload[8:] for marker, payload in segments if marker == _APP1 and payload.startswith(b"FLIR\0"))
    if not flir.startswith(b"FFF\0"):
        return _dji_counts(segments)
    try:
        return _flir_counts(flir)
    except (struct.error, cv2.error) as error:
        raise DamagedCounts from error
