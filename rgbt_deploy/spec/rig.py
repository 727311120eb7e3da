"""How a rig's two cameras line up, and the rig.json file that says so."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any, Final, Literal

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import Limit, PathLike, check_version, read_limited, write_json
from rgbt_deploy.spec.sizes import Size

RIG_VERSION = 1
MAX_TEXT_BYTES = 1 << 20  # of a rig, points or calibration file
SAME_VIEW: Final = "same-view"  # in place of a rig: both frames cover the same view, whatever their shapes

Matrix = tuple[tuple[float, ...], ...]


def _matrix(value: Any, name: str) -> Matrix:
    array = np.asarray(value, dtype=float)
    if array.shape != (3, 3) or not np.isfinite(array).all() or np.linalg.matrix_rank(array) < 3:
        raise InputError(f"{name} must be an invertible 3x3 matrix of finite numbers, not {array.tolist()}.")
    return tuple(map(tuple, array.tolist()))


def _project(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points.reshape(-1, 1, 2), matrix).reshape(points.shape)


def resizing(size: Size, to: Size) -> np.ndarray:
    """The 3x3 matrix from a frame's pixels to those of a resized copy."""
    down, across = to[0] / size[0], to[1] / size[1]
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in items:
        if key in found:
            raise ValueError(f"it has {key!r} twice")
        found[key] = value
    return found


@dataclass(frozen=True)
class Lens:
    """An OpenCV calibration: the camera matrix, and 4, 5, 8, 12 or 14 distortion coefficients."""

    matrix: Matrix
    distortion: tuple[float, ...]

    def __post_init__(self) -> None:
        distortion = np.asarray(self.distortion, dtype=float).ravel()
        if len(distortion) not in (4, 5, 8, 12, 14) or not np.isfinite(distortion).all():
            raise InputError(f"A lens has 4, 5, 8, 12 or 14 finite distortion coefficients, not {distortion.tolist()}.")
        object.__setattr__(self, "matrix", _matrix(self.matrix, "The camera matrix"))
        object.__setattr__(self, "distortion", tuple(distortion.tolist()))

    def resized(self, size: Size, to: Size) -> "Lens":
        return Lens((resizing(size, to) @ self.matrix).tolist(), self.distortion)

    def distort(self, points: np.ndarray) -> np.ndarray:
        matrix = np.array(self.matrix)
        rays = cv2.convertPointsToHomogeneous(_project(np.linalg.inv(matrix), points).reshape(-1, 2))
        pixels, _ = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array(self.distortion))
        return pixels.reshape(points.shape)

    def undistort(self, points: np.ndarray) -> np.ndarray:
        matrix = np.array(self.matrix)
        distortion = np.array(self.distortion)

        def estimate(pixels: np.ndarray) -> np.ndarray:
            return cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, distortion, P=matrix).reshape(pixels.shape)

        # OpenCV stops after five steps, which leaves whole pixels of error at the edge of a wide lens.
        aim = points.copy()
        for _ in range(3):
            aim += points - self.distort(estimate(aim))
        return estimate(aim)


@dataclass(frozen=True)
class Rig:
    """`homography` takes thermal pixels to visible ones, each undistorted first if its lens is given.

    Pixel centres are at whole numbers, as in OpenCV. Sizes are (height, width).
    """

    homography: Matrix
    rgb_size: tuple[int, int]
    ir_size: tuple[int, int]
    rgb_lens: Lens | None = None
    ir_lens: Lens | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "homography", _matrix(self.homography, "The homography"))
        for name in ("rgb_size", "ir_size"):
            size = getattr(self, name)
            numeric = np.shape(size) == (2,) and np.asarray(size).dtype.kind in "iuf"
            if not (numeric and all(0 < side < 1 << 16 and side == int(side) for side in size)):
                raise InputError(f"{name} is {size!r}. Give the frame's height and width in pixels.")
            object.__setattr__(self, name, tuple(map(int, size)))

    def size(self, camera: str) -> tuple[int, int]:
        return self.rgb_size if camera == "rgb" else self.ir_size

    def resized(self, rgb_size: Size, ir_size: Size) -> "Rig":
        """For the same views at other resolutions."""
        if (rgb_size, ir_size) == (self.rgb_size, self.ir_size):
            return self
        homography = resizing(self.rgb_size, rgb_size) @ self.homography @ resizing(ir_size, self.ir_size)
        rgb_lens = self.rgb_lens and self.rgb_lens.resized(self.rgb_size, rgb_size)
        ir_lens = self.ir_lens and self.ir_lens.resized(self.ir_size, ir_size)
        return Rig(homography.tolist(), rgb_size, ir_size, rgb_lens, ir_lens)

    def map_points(self, points: np.ndarray, to: str) -> np.ndarray:
        """Points (..., 2) of the other camera, in the pixels of camera `to`: "rgb" or "ir"."""
        points = np.ascontiguousarray(points, dtype=float)
        matrix = np.array(self.homography)
        if not points.size:
            return points
        source = self.ir_lens
        target = self.rgb_lens
        if to == "ir":
            source, target = target, source
            matrix = np.linalg.inv(matrix)
        points = _project(matrix, source.undistort(points) if source else points)
        return target.distort(points) if target else points

    def map_boxes(self, boxes: np.ndarray, to: str) -> np.ndarray:
        """The upright boxes that enclose the other camera's (N, 4) boxes, clipped to camera `to`."""
        corners = self.map_points(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) - 0.5, to) + 0.5
        enclosing = np.concatenate([corners.min(1), corners.max(1)], 1)
        return enclosing.clip(0, self.size(to)[::-1] * 2).astype(np.float32)

    def to_dict(self) -> dict[str, Any]:
        return {"version": RIG_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Rig":
        if not isinstance(stored, dict):
            raise TypeError("it must hold a JSON object")
        fields = dict(stored)
        version = fields.pop("version")
        check_version("rig", int(version) if str(version).removesuffix(".0").isdecimal() else version, RIG_VERSION)
        if unknown := fields.keys() - cls.__annotations__.keys():
            raise ValueError(f"it has the unknown key {min(unknown)!r}")
        for name in ("rgb_lens", "ir_lens"):
            fields[name] = Lens(**fields[name]) if fields.get(name) else None
        return cls(fields.pop("homography"), fields.pop("rgb_size"), fields.pop("ir_size"), **fields)

    def save(self, path: PathLike) -> None:
        write_json(path, self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> "Rig":
        data = read_limited(path, Limit(MAX_TEXT_BYTES, "a rig file"))
        try:
            return cls.from_dict(json.loads(data, object_pairs_hook=_without_repeats))
        except KeyError as error:
            raise InputError(f"{path} is not a rig file: it lacks {error}. Make one with rgbt-register.") from error
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            cause = str(error).rstrip(".")
            raise InputError(f"{path} is not a rig file: {cause}. Make one with rgbt-register.") from error


def as_rig(rig: "Rig | PathLike | None") -> Rig | Literal["same-view"] | None:
    """What a user passed as `rig`: a Rig, the path of a rig file, "same-view" or None."""
    if rig is None or isinstance(rig, Rig):
        return rig
    if not isinstance(rig, str | os.PathLike):
        raise InputError(f'rig is a {type(rig).__name__}. Pass a Rig, the path of a rig.json, or "{SAME_VIEW}".')
    return SAME_VIEW if str(rig) == SAME_VIEW else Rig.load(rig)
