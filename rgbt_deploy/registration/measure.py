"""From frames, and perhaps points and calibrations, to a rig."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike
from rgbt_deploy.frames.check import check_pair
from rgbt_deploy.frames.prepare import thermal_picture
from rgbt_deploy.registration.automatic import find_homography, working_picture
from rgbt_deploy.registration.lens_file import read_lens
from rgbt_deploy.registration.points import as_points, fit_points
from rgbt_deploy.registration.points_file import read_points
from rgbt_deploy.registration.result import Registration
from rgbt_deploy.registration.sampling import from_frames, from_source
from rgbt_deploy.sources import open_source
from rgbt_deploy.spec.rig import Lens, Rig
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import ThermalMapping

MAX_PAIRS = 64


def _pictures(pairs: Iterable[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    first = None
    for pair in pairs:
        rgb, ir = check_pair(*pair)
        if not (isinstance(rgb, np.ndarray) and isinstance(ir, np.ndarray)):
            raise InputError("Registration needs both frames, in host memory. Pass NumPy arrays or paths.")
        sizes = f"{rgb.shape[0]}x{rgb.shape[1]} and {ir.shape[0]}x{ir.shape[1]}"
        first = first or sizes
        if sizes != first:
            raise InputError(
                f"{getattr(pair, 'name', None) or 'A later pair'} has frames of {sizes} (HxW), and the first pair of "
                f"{first}. A rig holds for one size of each: pass frames from one setting of the cameras."
            )
        yield rgb, thermal_picture(ir, 1, ThermalMapping())


def _lens(lens: Lens | PathLike | None, size: Size) -> Lens | None:
    if not isinstance(lens, Lens | str | os.PathLike | None):
        raise InputError(f"A lens is a {type(lens).__name__}. Pass a Lens or the path of a calibration file.")
    return lens if lens is None or isinstance(lens, Lens) else read_lens(lens, size)


def _measure(pairs: Iterable[Any], points: Any, given: dict[str, Lens | PathLike | None]) -> Registration:
    pictures = _pictures(pairs)
    first = next(pictures)
    sizes = {sensor: (picture.shape[0], picture.shape[1]) for sensor, picture in zip(given, first)}
    lenses = {sensor: _lens(lens, sizes[sensor]) for sensor, lens in given.items()}
    if points is not None:
        table = read_points(points) if isinstance(points, str | os.PathLike) else as_points(points)
        return Registration(*fit_points(table, sizes, lenses), *first)

    visible: list[np.ndarray] = []
    thermal = []
    shown = first
    for rgb, ir in itertools.chain([first], pictures):
        (small_rgb, from_rgb), (small_ir, from_ir) = map(working_picture, (rgb, ir), lenses.values())
        if small_rgb.std() > max((picture.std() for picture in visible), default=0):
            shown = rgb, ir  # a night frame would make an overlay with nothing to check
        visible.append(small_rgb)
        thermal.append(small_ir)
    matrix, summary = find_homography(visible, thermal)
    matrix = np.linalg.inv(from_rgb) @ matrix @ from_ir
    rig = Rig(matrix / matrix[2, 2], sizes["rgb"], sizes["ir"], lenses["rgb"], lenses["ir"])
    return Registration(rig, summary, *shown)


def register(
    rgb: Any = None,
    ir: Any = None,
    points: Any = None,
    *,
    rgb_lens: Lens | PathLike | None = None,
    ir_lens: Lens | PathLike | None = None,
    pairs: int = 10,
    **source_options: Any,
) -> Registration:
    """Find how the thermal frame lies on the visible one, or raise RegistrationError if that is not clear.

    rgb, ir: a frame each, lists of frames, or whatever `open_source` takes. Up to `pairs` pairs are used.
    points: a points file, or rows of rgb_x, rgb_y, ir_x, ir_y, to use in place of the frames' content.
    rgb_lens, ir_lens: OpenCV calibrations.
    """
    if not (isinstance(pairs, int) and 1 <= pairs <= MAX_PAIRS):
        raise InputError(f"pairs is {pairs!r}. Pass a whole number from 1 to {MAX_PAIRS}.")
    lenses = {"rgb": rgb_lens, "ir": ir_lens}
    names = [name for name in (rgb, ir) if name is not None]
    if not all(isinstance(name, str | int | os.PathLike) or callable(name) for name in names):
        return _measure(from_frames(rgb, ir, pairs), points, lenses)
    if len(names) < 2 and None in (source_options.get("rgb_crop"), source_options.get("ir_crop")):
        raise InputError("Registration needs both views. Pass --rgb and --ir, or one of them with both crops.")
    with open_source(rgb, ir, **source_options) as source:
        return _measure(from_source(source, pairs), points, lenses)
