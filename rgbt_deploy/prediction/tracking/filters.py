"""A Kalman filter for each track, all in one table, and the matching of boxes to them.

A track's place moves at a steady speed. Uncertainties are in units of its own size, so one serves for both axes.
"""

import numpy as np

# The table's rows. It has a column for each track.
PLACE = slice(0, 2)  # of the centre
SIZE = slice(2, 4)  # logarithms of the width and the height
SPEED = slice(4, 6)  # pixels a second
_PLACE_VARIANCE, _COVARIANCE, _SPEED_VARIANCE = 6, 7, 8
FILTER_ROWS = 9

_BOX_VARIANCE = 0.08**2  # of a detected centre
_SIZE_VARIANCE = 0.2**2  # of the logarithm of a detected side
_FIRST_SPEED_VARIANCE = 4.0**2  # sizes a second
_ACCELERATION = 0.1  # the speed's variance grows by this much a second,
_TURNING = 0.15  # and by this share of the speed's square
_WANDER = 0.03  # the place's variance grows by this much, for a camera's shake that was not measured
_SIZE_GAIN = 0.3
_GATE = 16.0  # the cost above which a box is more likely of another object
_FAR = 3.0**2  # squared sizes: a box this far is never considered


def measured(boxes: np.ndarray) -> np.ndarray:
    """The PLACE and SIZE rows of (N, 4) corners."""
    corners = boxes.T.astype(float)
    return np.concatenate([(corners[:2] + corners[2:]) / 2, np.log(np.maximum(corners[2:] - corners[:2], 1))])


def started(boxes: np.ndarray) -> np.ndarray:
    filters = np.zeros((FILTER_ROWS, boxes.shape[1]))
    filters[:4] = boxes
    filters[_PLACE_VARIANCE] = _BOX_VARIANCE
    filters[_SPEED_VARIANCE] = _FIRST_SPEED_VARIANCE
    return filters


def predict(filters: np.ndarray, seconds: float) -> None:
    filters[PLACE] += filters[SPEED] * seconds
    squared_speeds = np.square(filters[SPEED]).sum(0) / np.exp(filters[2] + filters[3])
    noise = (_ACCELERATION + _TURNING * squared_speeds) * seconds
    carried = filters[_SPEED_VARIANCE] * seconds
    filters[_PLACE_VARIANCE] += (2 * filters[_COVARIANCE] + carried + (noise * seconds / 3 + _WANDER)) * seconds
    filters[_COVARIANCE] += carried + noise * seconds / 2
    filters[_SPEED_VARIANCE] += noise


def move(filters: np.ndarray, matrix: np.ndarray) -> None:
    """With the camera, by a 2x3 shift, turn and zoom."""
    filters[PLACE] = matrix[:, :2] @ filters[PLACE] + matrix[:, 2:]
    filters[SPEED] = matrix[:, :2] @ filters[SPEED]
    filters[SIZE] += np.log(np.hypot(matrix[0, 0], matrix[0, 1]))


def correct(filters: np.ndarray, boxes: np.ndarray) -> None:
    total = filters[_PLACE_VARIANCE] + _BOX_VARIANCE
    place_gain = filters[_PLACE_VARIANCE] / total
    speed_gain = filters[_COVARIANCE] / total
    errors = boxes - filters[:4]
    filters[PLACE] += place_gain * errors[PLACE]
    filters[SIZE] += _SIZE_GAIN * errors[SIZE]
    filters[SPEED] += speed_gain * errors[PLACE]
    filters[_SPEED_VARIANCE] -= speed_gain * filters[_COVARIANCE]
    filters[_PLACE_VARIANCE : _COVARIANCE + 1] *= 1 - place_gain


def candidates(filters: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tracks and the boxes that may belong together, and the cost of each match: -2 ln of its likelihood."""
    variances = filters[_PLACE_VARIANCE] + _BOX_VARIANCE
    squared_sizes = np.exp(filters[2] + filters[3])
    reach = np.sqrt(np.minimum(_GATE * variances, _FAR) * squared_sizes)[:, None]
    near = np.abs(filters[0, :, None] - boxes[0]) < reach
    near &= np.abs(filters[1, :, None] - boxes[1]) < reach
    tracks, found = np.divmod(np.flatnonzero(near), max(boxes.shape[1], 1))

    errors = np.square(boxes.take(found, 1) - filters[:4].take(tracks, 1))
    variances = variances[tracks]
    misfit = (errors[0] + errors[1]) / (variances * squared_sizes[tracks]) + (errors[2] + errors[3]) / _SIZE_VARIANCE
    costs = misfit + 2 * np.log(variances / _BOX_VARIANCE)
    fitting = costs < _GATE
    return tracks[fitting], found[fitting], costs[fitting]


def cheapest_first(tracks: np.ndarray, found: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One box for a track at most, and one track for a box."""
    order = costs.argsort()
    chosen: dict[int, int] = {}
    taken = set()
    for track, box in zip(tracks[order].tolist(), found[order].tolist()):
        if track not in chosen and box not in taken:
            chosen[track] = box
            taken.add(box)
    return np.fromiter(chosen, int, len(chosen)), np.fromiter(chosen.values(), int, len(chosen))
