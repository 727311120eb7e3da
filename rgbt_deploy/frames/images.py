"""Image files in and out."""

from pathlib import Path

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike, read_bytes, write_bytes


def read_image(path: PathLike) -> np.ndarray:
    """HxW or HxWx3 (B, G, R) at the file's own bit depth, upright by its EXIF tag, without alpha."""
    data = np.frombuffer(read_bytes(path), np.uint8)  # imdecode, since imread fails on non-ASCII paths on Windows
    try:
        image = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path} is not an image that OpenCV can decode, or it is cut off. Use PNG, JPEG or TIFF.")
    return image


def write_image(path: PathLike, image: np.ndarray) -> None:
    write_bytes(path, cv2.imencode(Path(path).suffix, image)[1].tobytes())
