"""The homography from the frames alone: a search on thumbnails, refinement on patches, and a test of the result."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from rgbt_deploy.registration.edges import rescale
from rgbt_deploy.registration.patches import SIMILARITY, Patches, match_patches
from rgbt_deploy.registration.result import RegistrationError
from rgbt_deploy.registration.search import MAX_ROLL, MAX_ZOOM, best_guess, mean_side
from rgbt_deploy.spec.rig import Lens

WORKING_SIDE = 256  # finer detail than this differs between the cameras, through parallax and blur
MIN_SIDE = 48
# Unrelated frames reach about 0.1 by chance: benchmarks/registration.py measures it.
MIN_AGREEMENT = 0.2
MAX_UNCERTAINTY = 0.005  # of the shared view's side

_REMEDY = (
    "Use several different daylit scenes, far from the cameras and with outlines all over the view, or give matched "
    f"points (--points). The search covers a roll of {MAX_ROLL} degrees, a zoom of {MAX_ZOOM:g}, and no mirroring."
)


def working_picture(picture: np.ndarray, lens: Lens | None) -> tuple[np.ndarray, np.ndarray]:
    """Grey, undistorted, and no larger than is of use; and the matrix from undistorted pixels to its own."""
    if min(picture.shape[:2]) < MIN_SIDE or max(picture.shape[:2]) > 4 * min(picture.shape[:2]):
        raise RegistrationError(
            f"A frame is {picture.shape[0]}x{picture.shape[1]} (HxW). Automatic registration needs sides of at least "
            f"{MIN_SIDE}, one at most 4 times the other. Give matched points (--points)."
        )
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) if picture.ndim == 3 else picture
    (small,), matrix = rescale([grey], min(WORKING_SIDE * MAX_ZOOM / mean_side(grey), 1))
    if lens:
        camera = matrix @ np.array(lens.matrix)
        maps = cv2.initUndistortRectifyMap(
            camera, np.array(lens.distortion), None, camera, small.shape[::-1], cv2.CV_32FC1
        )
        small = cv2.remap(small, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return small.astype(np.float32), matrix


def find_homography(visible: Sequence[np.ndarray], thermal: Sequence[np.ndarray]) -> tuple[np.ndarray, str]:
    """The matrix between working pictures, thermal to visible, and what it rests on."""
    side = min(WORKING_SIDE, 2.5 * min(mean_side(visible[0]), mean_side(thermal[0])))
    matrix = best_guess(visible, thermal)

    def match(scale: float, radius: int) -> Patches:
        if patches := match_patches(visible, thermal, matrix, scale, radius):
            return patches
        raise RegistrationError(f"The frames have too little in common to be lined up. {_REMEDY}")

    matrix = match(min(side, WORKING_SIDE / 2), 4).correction(SIMILARITY) @ matrix
    for radius in (6, 4, 3):
        patches = match(side, radius)
        kind = patches.simplest_kind()
        matrix = patches.correction(kind) @ matrix

    # In a window this wide, a patch of an unrelated picture seldom finds its best match at the centre.
    patches = match(side, 8)
    agreement = patches.agreement()
    uncertainty = patches.uncertainty(kind) / side
    if agreement < MIN_AGREEMENT:
        raise RegistrationError(
            f"The frames could not be lined up with confidence: at best {agreement:.0%} of their patches agree, and "
            f"{MIN_AGREEMENT:.0%} must. Check that they show the same scene at the same moment. {_REMEDY}"
        )
    if not math.isfinite(uncertainty) or uncertainty > MAX_UNCERTAINTY:
        raise RegistrationError(
            f"The frames line up only in part of the view, which leaves the rest uncertain by {uncertainty:.1%} of its "
            f"size; the limit is {MAX_UNCERTAINTY:.1%}. {_REMEDY}"
        )
    pairs = "1 pair" if len(visible) == 1 else f"{len(visible)} pairs"
    return matrix, f"Lined up from {pairs}: {agreement:.0%} of {patches.count} patches agree."
