"""Image files in and out."""

from pathlib import Path

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike, write_bytes
from rgbt_deploy.frames.headers import FORMAT_NAMES, image_format, stored_size
from rgbt_deploy.frames.limits import MAX_PIXELS, read_limited

IMAGE_SUFFIXES = frozenset(
    (".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp")
)


def read_image(path: PathLike) -> np.ndarray:
    """HxW or HxWx3 (B, G, R) at the file's own bit depth, upright by its EXIF tag, without alpha."""
    # Not imread, which fails on non-ASCII paths on Windows.
    return decode_image(read_limited(path, 8 * MAX_PIXELS, "an image"), path)


def decode_image(data: bytes, name: PathLike) -> np.ndarray:
    """`read_image` for a file's content. `name` is for messages."""
    if not (kind := image_format(data)):
        problem = f"is not an image that can be read ({FORMAT_NAMES})" if data else "is empty"
        raise InputError(f"{name} {problem}. Check the path, or save the picture as PNG.")
    size, image = stored_size(data), None
    if size and size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{name} is {size[0]}x{size[1]} (HxW). An image has at most {MAX_PIXELS:,} pixels: shrink it.")
    if size:
        try:
            image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        except cv2.error:
            image = None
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
