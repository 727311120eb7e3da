"""A camera's calibration, as OpenCV (YAML, XML, JSON), ROS (camera_info YAML) or numpy.savez wrote it."""

import io
import json
import re
import zipfile
import zlib
from typing import Any
from xml.etree import ElementTree

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import Limit, PathLike, read_limited
from rgbt_deploy.spec.rig import MAX_TEXT_BYTES, Lens
from rgbt_deploy.spec.sizes import Size

_MATRIX_KEYS = ("cameramatrix", "k", "mtx", "intrinsicmatrix", "intrinsics")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "distortion", "dist", "d")
_KEYS = (*_MATRIX_KEYS, *_DISTORTION_KEYS, "imagewidth", "imageheight")


def _entries(data: bytes) -> Any:
    # Not cv2.FileStorage: it rejects what ROS and json.dump write.
    import yaml

    if data.startswith(b"PK"):
        with np.load(io.BytesIO(data)) as arrays:
            small = [member.filename for member in arrays.zip.infolist() if member.file_size < 1024]
            return {name.removesuffix(".npy"): arrays[name].tolist() for name in small if _key(name[:-4]) in _KEYS}
    text = data.decode("utf-8-sig", "replace").lstrip("\r\n")
    if text.lstrip().startswith("<"):
        return {
            node.tag: node.findtext("data", node.text or "").split() for node in ElementTree.fromstring(data.strip())
        }
    if text.lstrip().startswith("{"):
        return json.loads(text)
    try:
        # OpenCV's "%YAML:1.0" is not YAML. BaseLoader builds only strings, lists and maps, whatever the tags say.
        return yaml.load(re.sub(r"(?m)^%YAML.*", "", text), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error


def _key(name: Any) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


def _numbers(entries: dict[str, Any], keys: tuple[str, ...]) -> list[float]:
    value: Any = next((entries[key] for key in keys if key in entries), [])
    value = value["data"] if isinstance(value, dict) else value
    rows = value[:16] if isinstance(value, list) else [value]
    return [float(number) for row in rows for number in (row[:16] if isinstance(row, list) else [row])]


def _fitted(lens: Lens, measured: list[float], size: Size) -> Lens:
    """The lens for frames of `size`, which may be a resized copy of those that were calibrated."""
    height, width = size
    if len(measured) == 2 and min(measured) >= 1:
        if abs(measured[1] * height / (measured[0] * width) - 1) > 0.01:
            raise ValueError(f"it is for {measured[0]:g}x{measured[1]:g} (HxW) and the frames are {height}x{width}")
        lens = lens.resized((int(measured[0]), int(measured[1])), size)
    x = lens.matrix[0][2]
    y = lens.matrix[1][2]
    if max(abs(x / width - 0.5), abs(y / height - 0.5)) > 0.2:
        raise ValueError(f"its centre is x {x:.0f}, y {y:.0f}, far from that of these {height}x{width} (HxW) frames")
    return lens


def read_lens(path: PathLike, size: Size) -> Lens:
    data = read_limited(path, Limit(MAX_TEXT_BYTES, "a calibration file"))
    try:
        stored = _entries(data)
        entries = {_key(name): value for name, value in stored.items()} if isinstance(stored, dict) else {}
        model = entries.get("distortionmodel")
        if model in ("equidistant", "fisheye") or any(_numbers(entries, ("fisheyemodel",))):
            raise ValueError("it is of the fisheye model, which rigs do not have")
        matrix = _numbers(entries, _MATRIX_KEYS)
        distortion = _numbers(entries, _DISTORTION_KEYS)
        if len(matrix) != 9 or not distortion:
            raise ValueError("it lacks a 3x3 camera_matrix or distortion_coefficients")
        lens = Lens(np.reshape(matrix, (3, 3)), tuple(distortion))  # type: ignore[arg-type]
        return _fitted(lens, _numbers(entries, ("imageheight",)) + _numbers(entries, ("imagewidth",)), size)
    except (
        ValueError, TypeError, LookupError, OverflowError, RecursionError, SyntaxError, zipfile.BadZipFile, zlib.error
    ) as error:  # fmt: skip
        raise InputError(
            f"{path} is not a usable calibration: {str(error).rstrip('.')}. Pass this camera's result of "
            "cv2.calibrateCamera, as UTF-8 YAML, XML or JSON, or as .npz."
        ) from error
