"""An image's size from its header. OpenCV cannot tell it without decoding, and a small file can decode to gigabytes."""

import re
from collections.abc import Callable
from struct import error as StructError
from struct import unpack_from

_JPEG_MARKER = re.compile(rb"\xff([^\x00\xff\x01\xd0-\xd8])")  # those that a length follows
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PNM = re.compile(rb"P[1-6]\s+(\d{1,9})\s+(\d{1,9})\s")


def _png(data: bytes) -> tuple[int, ...]:
    data.rindex(b"IEND")
    return unpack_from(">II", data, 16)[::-1]


def _jpeg(data: bytes) -> tuple[int, ...]:
    position = 2
    while marker := _JPEG_MARKER.search(data, position):
        position = marker.end()
        if marker[1][0] in _JPEG_FRAMES:
            data.rindex(b"\xff\xd9", position)  # some OpenCV versions fill a cut-off picture with grey
            return unpack_from(">HH", data, position + 3)
        position += unpack_from(">H", data, position)[0]
    raise ValueError


def _tiff(data: bytes) -> tuple[int, ...]:
    order, big = "<" if data[0] == ord("I") else ">", b"+" in data[2:4]
    count_type, offset_type, step = ("Q", "Q", 20) if big else ("H", "I", 12)
    (start,) = unpack_from(order + offset_type, data, 8 if big else 4)
    (count,) = unpack_from(order + count_type, data, start)
    sides: dict[int, int] = {}
    for entry in range(start + (8 if big else 2), start + min(count, 4096) * step, step):
        tag, kind = unpack_from(order + "HH", data, entry)
        if tag in (256, 257):
            value_type = {3: "H", 4: "I", 16: "Q"}[kind]
            sides.setdefault(tag, unpack_from(order + value_type, data, entry + (12 if big else 8))[0])
    return sides[257], sides[256]


def _bmp(data: bytes) -> tuple[int, ...]:
    width, height = unpack_from("<HH" if data[14] == 12 else "<ii", data, 18)
    return abs(height), abs(width)


def _webp(data: bytes) -> tuple[int, ...]:
    if data[12:16] == b"VP8X":
        return tuple((unpack_from("<I", data, start)[0] & 0xFFFFFF) + 1 for start in (27, 24))
    if data[12:16] == b"VP8L":
        (bits,) = unpack_from("<I", data, 21)
        return (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in unpack_from("<HH", data, 26)[::-1])


def _pnm(data: bytes) -> tuple[int, ...]:
    if not (header := _PNM.match(re.sub(rb"#.*", b"", data[:4096]))):
        raise ValueError
    return int(header[2]), int(header[1])


_FORMATS: dict[bytes, tuple[str, Callable[[bytes], tuple[int, ...]]]] = {
    rb"\x89PNG": ("PNG", _png),
    rb"\xff\xd8\xff": ("JPEG", _jpeg),
    rb"II[*+]\0|MM\0[*+]": ("TIFF", _tiff),
    rb"BM": ("BMP", _bmp),
    rb"(?s)RIFF....WEBP": ("WebP", _webp),
    rb"P[1-6]\s": ("PNM", _pnm),
}
FORMAT_NAMES = ", ".join(name for name, _ in _FORMATS.values())


def image_format(start: bytes) -> str | None:
    """The format of a file that starts with these 12 or more bytes, if it is an image that we read."""
    return next((name for signature, (name, _) in _FORMATS.items() if re.match(signature, start)), None)


def stored_size(data: bytes) -> tuple[int, ...] | None:
    """Height and width before any EXIF rotation; None if the file is cut off or its header is damaged."""
    try:
        return dict(_FORMATS.values())[image_format(data) or ""](data)
    except (StructError, LookupError, ValueError, OverflowError):
        return None
