"""Turning what a caller passed into frames that are safe to read, before anything is launched."""

import os
import sys
from typing import Any

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.device import DeviceFrame
from rgbt_deploy.frames.formats import BGR, CameraFrame, PixelFormat, format_advice
from rgbt_deploy.frames.images import read_image, read_thermal
from rgbt_deploy.spec.sizes import MAX_FRAME_SIDE, MAX_PIXELS

Frame = np.ndarray | DeviceFrame

_UINT8 = np.dtype(np.uint8)
_UINT16 = np.dtype(np.uint16)
_SWAPPED = "rgb and ir look swapped: the visible frame comes first"


def _from_pil(image: Any) -> np.ndarray:
    from PIL import ImageOps  # already loaded: the image is its own

    image = ImageOps.exif_transpose(image)
    if image.mode == "I" and 0 <= image.getextrema()[0] <= image.getextrema()[1] <= 0xFFFF:
        return np.asarray(image).astype(np.uint16)  # how Pillow before 10.3 opens a 16-bit PNG
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    return (
        np.asarray(image.convert("L"))
        if image.mode in ("1", "L", "LA")
        else np.asarray(image.convert("RGB"))[..., ::-1]
    )


def _load(source: Any, name: str, bgr: bool, raw_counts: bool = False) -> tuple[Frame, bool]:
    """The frame, and whether it came from an image (whose channel order is known) and not an array."""
    if isinstance(source, np.ndarray):
        return (source if source.dtype.isnative else source.astype(source.dtype.newbyteorder("="))), False
    if isinstance(source, str | os.PathLike):
        image = read_thermal(source) if raw_counts else read_image(source)
    elif "PIL.Image" in sys.modules and isinstance(source, sys.modules["PIL.Image"].Image):
        try:
            image = _from_pil(source)
        except (OSError, ValueError) as error:
            raise InputError(f"{name} is a PIL image that cannot be read: {error}.") from error
    elif hasattr(source, "__cuda_array_interface__"):
        return DeviceFrame.of(source, name), False
    elif hasattr(source, "__array__"):
        return _load(np.asarray(source), name, bgr)
    else:
        raise InputError(
            f"{name} is a {type(source).__name__}. Pass a NumPy array, a path, a PIL image or a device array."
        )
    return (image if bgr or image.ndim == 2 else image[..., ::-1]), True


def _check_size(shape: tuple[int, ...], name: str) -> None:
    if not 0 < shape[0] * shape[1] <= MAX_PIXELS or max(shape) > MAX_FRAME_SIDE:
        raise InputError(
            f"{name} has shape {shape}. A frame has 1 to {MAX_PIXELS:,} pixels and sides of at most {MAX_FRAME_SIDE:,}."
        )


def _check_layout(frame: Frame, name: str, layouts: str) -> Frame:
    shape = frame.shape
    if frame.ndim == 3 and shape[2] == 1:
        frame = frame[..., 0] if isinstance(frame, np.ndarray) else frame.drop_channel_axis()
    elif frame.ndim != 2 and shape[2:] != (3,):
        if frame.ndim == 3 and shape[0] in (1, 3):
            raise InputError(
                f"{name} has shape {shape}, which looks channels-first. "
                f"Pass {layouts}, for example {name}.transpose(1, 2, 0)."
            )
        hint = "; infer_batch takes several pairs" if frame.ndim == 4 else ""
        if shape[2:] == (4,):
            hint = f", for example {name}[..., :3] to drop alpha"
        advice = format_advice(shape) if name == "rgb" else ""
        raise InputError(f"{name} has shape {shape}. Pass {layouts}{hint}.{advice}")
    _check_size(shape, name)
    return frame


def _has_colour(frame: Frame | None) -> bool:
    return isinstance(frame, np.ndarray) and frame.ndim == 3 and np.ptp(frame[::8, ::8], axis=2).mean() > 4


def _check_thermal_type(frame: Frame) -> None:
    if frame.dtype in (_UINT8, _UINT16) or (frame.dtype.kind == "f" and isinstance(frame, np.ndarray)):
        return
    if frame.dtype.kind == "f":
        raise InputError(
            f"ir is {frame.dtype} on the device. Pass floats in host memory, or make counts of them there: "
            "hundredths of a kelvin, as uint16."
        )
    raise InputError(
        f"ir has dtype {frame.dtype}. Pass uint8, the camera's raw counts as uint16, or degrees as floats."
    )


def _visible(rgb: Any, thermal: Frame | None, format: PixelFormat) -> Frame | CameraFrame:
    frame, is_image = _load(rgb, "rgb", format.bgr)
    if format.holds(frame.shape) and not is_image:
        wrapped = CameraFrame(frame, format)
        wrapped.check()
        _check_size(wrapped.shape, "rgb")
        return wrapped

    frame = _check_layout(frame, "rgb", "HxWx3")
    if frame.dtype != _UINT8:
        cause = f" {_SWAPPED}." if frame.dtype.itemsize > 1 and frame.ndim == 2 else ""
        raise InputError(f"rgb has dtype {frame.dtype}.{cause} Pass uint8, from 0 to 255.")
    if frame.ndim == 3:
        return frame
    if is_image and not _has_colour(thermal):
        return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)  # a monochrome camera's file
    cause = f" {_SWAPPED}." if thermal is not None and thermal.ndim == 3 else ""
    raise InputError(
        f"rgb has shape {frame.shape}, one channel.{cause}{'' if is_image else format_advice(frame.shape)} Pass HxWx3; "
        "for a monochrome camera, cv2.cvtColor(rgb, cv2.COLOR_GRAY2BGR)."
    )


def check_pair(rgb: Any, ir: Any, format: PixelFormat = BGR, raw_counts: bool = True) -> tuple[Any, Frame | None]:
    """Visible as HxWx3 uint8 or a CameraFrame, and thermal as HxW or HxWx3: uint8, uint16 or float.

    Channels stay in the caller's order, and None stays None. `raw_counts` is whether a radiometric JPEG gives those.
    """
    thermal = None
    if ir is not None:
        thermal, _ = _load(ir, "ir", format.bgr, raw_counts)
        if format.layout == "four" and format.holds(thermal.shape):
            thermal = thermal[..., :3] if isinstance(thermal, np.ndarray) else thermal.drop_alpha()
        thermal = _check_layout(thermal, "ir", "HxW, HxWx1 or HxWx3")
        _check_thermal_type(thermal)
    return (None if rgb is None else _visible(rgb, thermal, format)), thermal
