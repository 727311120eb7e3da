"""Image files in and out."""

import re
from pathlib import Path

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import Limit, PathLike, read_limited, write_bytes
from rgbt_deploy.frames.headers import FORMAT_NAMES, image_format, read_header
from rgbt_deploy.spec.sizes import MAX_PIXELS

IMAGE_SUFFIXES = frozenset(
    (".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp")
)
_DAMAGE = re.compile("premature end|bad Huffman code|instead of RST", re.IGNORECASE)
# The standard's Huffman codes, in which no picture is a row of zeros.
_USUAL_CODES = bytes.fromhex("0002010303020403050504040000017d")


def read_image(path: PathLike) -> np.ndarray:
    """HxW or HxWx3 (B, G, R) at the file's own bit depth, upright by its EXIF tag, without alpha."""
    # Not imread, which fails on non-ASCII paths on Windows.
    return decode_image(read_limited(path, Limit(8 * MAX_PIXELS, "an image")), path)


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
        height, width = header.size
        if height * width > MAX_PIXELS:
            raise InputError(
                f"{name} is {height}x{width} (HxW). An image has at most {MAX_PIXELS:,} pixels: shrink it."
            )
        image = _decode_jpeg(data) if kind == "JPEG" else _decode(data)
    if image is None:
        raise InputError(f"{name} is a {kind} image that is cut off or damaged. Copy or save it again.")
    return image


def write_image(path: PathLike, image: np.ndarray) -> None:
    if (suffix := Path(path).suffix.lower()) not in (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"):
        raise InputError(f"{path} does not name an image format. End it with .png or .jpg.")
    encoded, data = cv2.imencode(suffix, image)
    if not encoded:
        raise InputError(f"A picture of shape {image.shape} cannot be stored as {path}. End the name with .png.")
    write_bytes(path, data.tobytes())
