"""Image files in and out."""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import Limit, PathLike, read_limited, write_bytes
from rgbt_deploy.frames.headers import FORMAT_NAMES, Header, image_format, read_header
from rgbt_deploy.frames.radiometric import DamagedCounts, raw_counts
from rgbt_deploy.spec.sizes import MAX_PIXELS

IMAGE_SUFFIXES = frozenset(
    (".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp")
)
_DAMAGE = re.compile("premature end|bad Huffman code|instead of RST", re.IGNORECASE)
# The standard's Huffman codes, in which no picture is a row of zeros.
_USUAL_CODES = bytes.fromhex("0002010303020403050504040000017d")
_LIMIT = Limit(8 * MAX_PIXELS, "an image")
_UPRIGHT: dict[int, Callable[[np.ndarray], np.ndarray]] = {  # by the EXIF tag
    2: np.fliplr,
    3: np.flip,
    4: np.flipud,
    5: np.transpose,
    6: partial(np.rot90, k=-1),
    7: lambda image: np.flip(image.T),
    8: np.rot90,
}

log = logging.getLogger("rgbt_deploy")
_warned_of_pages: set[Path] = set()  # folders


def read_image(path: PathLike) -> np.ndarray:
    """HxW or HxWx3 (B, G, R) at the file's own bit depth, upright by its EXIF tag, without alpha."""
    return decode_image(read_limited(path, _LIMIT), path)  # not imread, which fails on non-ASCII paths on Windows


def read_thermal(path: PathLike) -> np.ndarray:
    """As `read_image`, but a radiometric JPEG gives its raw counts, at its picture's size."""
    data = read_limited(path, _LIMIT)
    header = read_header(data) if image_format(data) == "JPEG" else None
    try:
        counts = raw_counts(data) if header else None
    except DamagedCounts as error:
        raise InputError(
            f"{path} is a radiometric JPEG whose raw counts cannot be read. Copy it again from the camera, or use its "
            "picture with --ir-bits 8."
        ) from error
    if header is None or counts is None:
        return decode_image(data, path)
    _check_size(header, path)
    counts = cv2.resize(counts, header.size[::-1], interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(_UPRIGHT.get(header.orientation, np.asarray)(counts))


def _check_size(header: Header, name: PathLike) -> None:
    height, width = header.size
    if height * width > MAX_PIXELS:
        raise InputError(f"{name} is {height}x{width} (HxW). An image has at most {MAX_PIXELS:,} pixels: shrink it.")


def _warn_of_pages(name: PathLike, pages: int) -> None:
    folder = Path(name).absolute().parent
    if folder not in _warned_of_pages:
        _warned_of_pages.add(folder)
        log.warning("%s has %d pages, and only the first is used. Save each frame as a file of its own.", name, pages)


def _decode(data: bytes) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        return None


def _has_blank_stretch(jpeg: bytes) -> bool:
    return bytes(256) in jpeg[jpeg.rfind(b"\xff\xda") : jpeg.rfind(b"\xff\xd9")].rstrip(b"\0")


def _decode_jpeg(data: bytes) -> np.ndarray | None:
    """OpenCV would paint over damage, and cannot say that it did. This is the same decoder, with its warnings."""
    try:
        import simplejpeg
    except ImportError:  # make gpu-check runs from a checkout, on machines that can install nothing
        return _decode(data)
    try:
        grey = simplejpeg.decode_jpeg_header(data)[2] == "Gray"
        image = simplejpeg.decode_jpeg(data, "GRAY" if grey else "BGR")
    except ValueError as warning:
        # Many webcams leave a few spare bytes in sound pictures. After a blanked stretch, they are what is left over.
        blanked = "extraneous bytes" in str(warning) and _has_blank_stretch(data)
        return None if blanked or _DAMAGE.search(str(warning)) else _decode(data)
    if _USUAL_CODES in data[:1024] and _has_blank_stretch(data):  # one in a hundred happens to decode
        return None
    if b"Exif\0\0" in data:  # it may be stored on its side
        return _decode(data)
    return image[..., 0] if grey else image


def decode_image(data: bytes, name: PathLike) -> np.ndarray:
    """`read_image` for a file's content. `name` is for messages."""
    if not (kind := image_format(data)):
        problem = f"is not an image that can be read ({FORMAT_NAMES})" if data else "is empty"
        raise InputError(f"{name} {problem}. Check the path, or save the picture as PNG.")
    image = None
    if header := read_header(data):
        _check_size(header, name)
        if header.pages > 1:
            _warn_of_pages(name, header.pages)
        image = _decode_jpeg(data) if kind == "JPEG" else _decode(data)
    if image is None:
        raise InputError(f"{name} is a {kind} image that is cut off or damaged. Copy or save it again.")
    return image


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    encoded, data = cv2.imencode(suffix, image)
    if not encoded:
        raise InputError(f"A picture of shape {image.shape} cannot be stored as {suffix}. End the name with .png.")
    return data.tobytes()


def write_image(path: PathLike, image: np.ndarray) -> None:
    if (suffix := Path(path).suffix.lower()) not in (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"):
        raise InputError(f"{path} does not name an image format. End it with .png or .jpg.")
    write_bytes(path, encode_image(image, suffix))
