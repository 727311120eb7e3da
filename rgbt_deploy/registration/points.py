"""The homography from points that someone matched in the two frames."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from rgbt_deploy.registration.points_file import COLUMNS, Points
from rgbt_deploy.registration.result import RegistrationError
from rgbt_deploy.spec.rig import Lens, Rig
from rgbt_deploy.spec.sizes import Size

MAX_SPREAD = 6  # how many times a slip in the points may grow, on average over the shared view


def as_points(table: Any) -> Points:
    try:
        array = np.asarray(table, float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape[1:] != (4,):
        raise RegistrationError(f"points must be a file's path, or rows of {', '.join(COLUMNS)}.")
    return Points(array, [f"row {index}" for index in range(len(array))], "points")


def _check_inside(points: Points, sizes: Mapping[str, Size]) -> None:
    if (count := len(np.unique(points.table, axis=0))) < 4:
        raise RegistrationError(
            f"{points.source} has {count} different points. Give at least 4, better 8, as {', '.join(COLUMNS)}."
        )
    for sensor, pixels in (("rgb", points.table[:, :2]), ("ir", points.table[:, 2:])):
        height, width = sizes[sensor]
        if len(outside := np.flatnonzero(~((pixels >= -1) & (pixels <= (width, height))).all(1))):
            x, y = pixels[outside[0]]
            raise RegistrationError(
                f"{points.source}, {points.names[outside[0]]}: x {x:g}, y {y:g} is outside the {sensor} frame, "
                f"{width} wide and {height} high. The columns are {', '.join(COLUMNS)}, unless a heading names them."
            )
        if pixels.max() <= 1:
            raise RegistrationError(f"{points.source} has {sensor} points from 0 to 1. Give them in pixels.")


def _spread(rig: Rig, thermal: np.ndarray) -> float:
    """How far a slip of one pixel in each point moves the shared view. It is vast for points in a line or a huddle."""
    grid = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 24) for side in rig.ir_size[::-1])), -1).reshape(-1, 2)
    plain = replace(rig, rgb_lens=None, ir_lens=None)
    matrix = np.array(rig.homography)
    if np.ptp(np.sign(grid @ matrix[2, :2] + matrix[2, 2])):
        return math.inf  # the frame is folded over a horizon
    mapped = plain.map_points(grid, "rgb")
    shared = mapped[((mapped >= 0) & (mapped < rig.rgb_size[::-1])).all(1)]
    visible = plain.map_points(thermal, "rgb")
    random = np.random.RandomState(0)
    moves = []
    for _ in range(20):
        slipped = cv2.findHomography(visible, visible + random.normal(0, math.sqrt(0.5), visible.shape))[0]
        if slipped is None or not len(shared):
            return math.inf
        moves.append(np.linalg.norm(cv2.perspectiveTransform(shared[None], slipped)[0] - shared, axis=1).mean())
    return float(np.mean(moves))


def fit_points(points: Points, sizes: Mapping[str, Size], lenses: Mapping[str, Lens | None]) -> tuple[Rig, str]:
    _check_inside(points, sizes)
    visible, thermal = (
        lens.undistort(pixels) if (lens := lenses[sensor]) else pixels
        for sensor, pixels in (("rgb", points.table[:, :2].copy()), ("ir", points.table[:, 2:].copy()))
    )
    zoom = np.linalg.norm(visible.std(0)) / max(float(np.linalg.norm(thermal.std(0))), 1)
    tolerance = max(0.01 * math.hypot(*sizes["rgb"]), 2 * float(zoom))
    matrix = cv2.findHomography(thermal, visible)[0]
    kept = np.ones(len(visible), bool)

    def errors() -> np.ndarray:
        return np.linalg.norm(cv2.perspectiveTransform(thermal[None], matrix)[0] - visible, axis=1)

    if matrix is not None and errors().max() > tolerance:
        matrix, mask = cv2.findHomography(thermal, visible, cv2.RANSAC, tolerance)
        kept = mask.ravel() > 0
    poor = RegistrationError(
        f"{points.source}: the points lie near one line or close together, or are out of order, so they do not settle "
        "the rest of the view. Add points near the corners of what both cameras see."
    )
    if matrix is None or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 3:
        raise poor
    left_out = ", ".join([name for name, used in zip(points.names, kept) if not used][:10])
    # Any four points fit exactly, so a wrong one can be told from the rest only among a good many.
    if left_out and kept.sum() < max(7, 0.75 * len(kept)):
        raise RegistrationError(
            f"{points.source}: the points do not agree within {tolerance:.0f} px; look first at {left_out}. Correct "
            "them, use points at a like distance from the cameras, or give a wide lens's calibration."
        )
    rig = Rig(matrix, sizes["rgb"], sizes["ir"], lenses["rgb"], lenses["ir"])
    if _spread(rig, thermal[kept]) > MAX_SPREAD:
        raise poor
    summary = f"Fitted {kept.sum()} points, {errors()[kept].mean():.1f} px off on average."
    if len(kept) == 4:
        summary = "Fitted 4 points. Any four fit exactly: add more to have them checked."
    return rig, summary + (f" Left out for disagreeing: {left_out}." if left_out else "")
