"""The parts of one camera's frame that the other does not see."""

from functools import lru_cache

import numpy as np

from rgbt_deploy.frames.geometry import Rect
from rgbt_deploy.spec.rig import Rig

MAX_MARGINS = 4
_CELLS = 128  # along each side


@lru_cache(maxsize=32)
def unseen_margins(rig: Rig, camera: str, window: Rect) -> np.ndarray:
    """Strips along the window's sides that hold all that `camera` cannot see, as boxes in the other camera's pixels."""
    xs = np.linspace(window.left, window.left + window.width, _CELLS + 1)
    ys = np.linspace(window.top, window.top + window.height, _CELLS + 1)
    centres = np.stack(np.meshgrid((xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2), -1)
    points = rig.map_points(centres - 0.5, camera) + 0.5
    unseen = ~((points >= 0) & (points <= rig.size(camera)[::-1])).all(-1)

    # The view may be turned or bent. Cut away the worst side until a rectangle inside it is left.
    sides = np.array([0, 0, _CELLS, _CELLS])
    while (inside := unseen[sides[1] : sides[3], sides[0] : sides[2]]).any():
        worst = np.argmax([edge.mean() for edge in (inside[:, 0], inside[0], inside[:, -1], inside[-1])])
        sides[worst] += 1 if worst < 2 else -1
    left = xs[sides[0]]
    top = ys[sides[1]]
    right = xs[sides[2]]
    bottom = ys[sides[3]]
    strips = np.array(
        [
            [xs[0], ys[0], left, ys[-1]],
            [xs[0], ys[0], xs[-1], top],
            [right, ys[0], xs[-1], ys[-1]],
            [xs[0], bottom, xs[-1], ys[-1]],
        ],
        np.float32,
    )
    return strips[(strips[:, 2:] > strips[:, :2]).all(1)]
