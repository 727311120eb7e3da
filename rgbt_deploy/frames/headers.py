"""An image's size from its header. OpenCV cannot tell it without decoding, and a small file can decode to gigabytes."""

import io
import math
import mmap
import re
from contextlib import suppress
from typing import IO, Any, NamedTuple

from rgbt_deploy.spec.sizes import Size

_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "WebP": rb"RIFF....WEBP",
    "PNM": rb"P[1-6]\s",
}
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), each) for name, each in _SIGNATURES.items()), re.DOTALL
)
FORMAT_NAMES = ", ".join(_SIGNATURES)
# Some OpenCV versions fill a cut-off picture with grey, so a file must have its last mark.
_END_MARKS = {"PNG": b"IEND", "JPEG": b"\xff\xd9"}
_ORIENTATION = 0x0112  # the EXIF tag
_MAX_PAGES = 100_000  # that are counted


class Header(NamedTuple):
    size: Size  # as it is stored
    orientation: int = 1  # its EXIF tag
    length: int = 0  # bytes before the pixels, in a format that has all of its header there
    pixels: str = "uint8"  # the type that they decode to
    pages: int = 1

    @property
    def upright_size(self) -> Size:
        height, width = self.size
        return (width, height) if self.orientation in (5, 6, 7, 8) else (height, width)


def image_format(start: bytes) -> str | None:
    """The format of a file that starts with these 12 or more bytes, if it is an image that we read."""
    found = _ANY_SIGNATURE.match(start)
    return found.lastgroup if found else None


def _tiff_header(file: Any) -> Header:
    """From the tags, since Pillow opens fewer pixel types than OpenCV decodes."""
    from PIL import TiffImagePlugin

    start = file.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])

    def next_size() -> Size:
        file.seek(tags.next)
        tags.load(file)
        return int(tags[TiffImagePlugin.IMAGELENGTH]), int(tags[TiffImagePlugin.IMAGEWIDTH])

    size = next_size()
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0]
    kind = {2: "int", 3: "float"}.get(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0], "uint")
    pages: set[int] = set()
    with suppress(Exception):  # only the first page is used, so damage after it does no harm
        while tags.next and tags.next not in pages and len(pages) < _MAX_PAGES:
            offset = tags.next
            if next_size() != size:  # a thumbnail
                break
            pages.add(offset)
    return Header(size, pixels=f"{kind}{8 * math.ceil(bits / 8)}", pages=1 + len(pages))


def _parse(file: Any, kind: str) -> Header:
    from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, WebPImagePlugin

    if kind == "TIFF":
        return _tiff_header(file)
    # Not Image.open, which warns of a large image, or refuses it without giving its size.
    plugins: dict[str, Any] = {
        "PNG": PngImagePlugin.PngImageFile,
        "JPEG": JpegImagePlugin.JpegImageFile,
        "BMP": BmpImagePlugin.BmpImageFile,
        "WebP": WebPImagePlugin.WebPImageFile,
        "PNM": PpmImagePlugin.PpmImageFile,
    }
    image = plugins[kind](file)
    exif = Image.Exif()
    if "exif" in image.info:
        with suppress(Exception):  # OpenCV, too, passes over EXIF data that it cannot parse
            exif.load(image.info["exif"])
    length = file.tell() if kind in _END_MARKS else 0
    wide = image.mode.startswith("I") or (kind == "PNG" and ";16" in str(image.tile[0][3]))
    return Header((image.height, image.width), exif.get(_ORIENTATION, 1), length, "uint16" if wide else "uint8")


def read_header(data: bytes | mmap.mmap, file: IO[bytes] | None = None) -> Header | None:
    """None if it is no image that we read, or is cut off or damaged. Pillow cannot read a map without `file`."""
    kind = image_format(data[:16])
    if kind is None:
        return None
    try:
        header = _parse(file or io.BytesIO(data), kind)
    except Exception:  # on damaged data, each of Pillow's parsers raises what it likes
        return None
    return header if is_whole(data, header) else None


def is_whole(data: bytes | mmap.mmap, header: Header) -> bool:
    end_mark = _END_MARKS.get(image_format(data[:16]) or "")
    return end_mark is None or data.rfind(end_mark, header.length) >= 0
