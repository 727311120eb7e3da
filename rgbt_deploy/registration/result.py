"""What registration gives."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.geometry import place
from rgbt_deploy.frames.prepare import align
from rgbt_deploy.spec.rig import Rig

OVERLAY_SIDE = 1280


class RegistrationError(InputError):
    """The frames or points do not settle how the cameras line up."""


@dataclass(frozen=True, eq=False)
class Registration:
    rig: Rig
    summary: str  # what the rig rests on, in a sentence or two
    rgb: np.ndarray = field(repr=False)  # one of the pairs, in 8 bits
    ir: np.ndarray = field(repr=False)

    def overlay(self) -> np.ndarray:
        """A picture to check by eye: thermal edges on the visible frame, above a chequerboard of both frames."""
        placement = place(OVERLAY_SIDE, self.rig.rgb_size, self.rig.ir_size, self.rig)
        visible = align(self.rgb, "rgb", placement, "antialias")
        thermal = align(cv2.normalize(self.ir, None, 0, 255, cv2.NORM_MINMAX), "ir", placement, "antialias")
        seen = align(np.full_like(self.ir, 255), "ir", placement, "antialias") == 255

        smooth = cv2.GaussianBlur(thermal, (0, 0), 1.5)
        x = cv2.Sobel(smooth, cv2.CV_16S, 1, 0)
        y = cv2.Sobel(smooth, cv2.CV_16S, 0, 1)
        strong = max(float(np.percentile((np.abs(x) + np.abs(y))[seen], 92)) if seen.any() else 0, 8)
        edges = visible.copy()
        edges[(cv2.Canny(x, y, strong / 2, strong) > 0) & seen] = 0, 255, 255

        rows, columns = np.indices(seen.shape) // (OVERLAY_SIDE // 12)
        squares = np.where((((rows + columns) % 2 == 0) & seen)[..., None], thermal[..., None], visible)
        return cv2.vconcat([edges, squares])
