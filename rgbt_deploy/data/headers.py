"""A frame's size, and whether its file is whole, without decoding it."""

import os

from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.headers import stored_size
from rgbt_deploy.spec.sizes import MAX_FRAME_SIDE, MAX_PIXELS, Size

_HEAD, _TAIL = 4096, 16  # bytes: usually enough for the size, and for the mark that ends a PNG or JPEG
_ORIENTATION = 0x0112


def _on_its_side(path: str) -> bool:
    from PIL import Image

    try:
        with Image.open(path) as image:
            return image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
    except Exception:  # OpenCV, too, passes over EXIF data that it cannot parse
        return False


def frame_size(path: str) -> Size:
    """Height and width, upright as `read_image` gives them."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path takes as long as all the rest)
            data = file.read(_HEAD)
            if longer := len(data) == _HEAD:
                file.seek(-_TAIL, os.SEEK_END)
            size = stored_size(data + file.read() if longer else data)
            if longer and not size:
                file.seek(0)
                size = stored_size(file.read(8 * MAX_PIXELS))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the file.") from error
    if not size or 0 in size:
        raise DataError(f"{path} is cut off, damaged or not an image. Copy it again, or remove the pair.")
    height, width = size
    if height * width > MAX_PIXELS or max(size) > MAX_FRAME_SIDE:
        raise DataError(f"{path} is {height}x{width} (HxW). A frame has at most {MAX_PIXELS:,} pixels: shrink it.")
    return (width, height) if (b"Exif" in data or b"eXIf" in data) and _on_its_side(path) else (height, width)
