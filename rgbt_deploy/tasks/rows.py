"""The columns of the arrays that hold labels and detections, one row for each object."""

import numpy as np

BOX = slice(0, 4)  # x1, y1, x2, y2: the first columns of both kinds of row

LABEL_CLASS = 4
LABEL_IGNORED = 5  # 1 for an ignore region, which counts neither as an object nor as background
LABEL_COLUMNS = 6  # a training target may have more, which its task fills
ANY_CLASS = -1  # the class of a region that is ignored for every class

FOUND_SCORE = 4
FOUND_CLASS = 5
FOUND_COLUMNS = 6
FOUND_ANCHOR = 6  # only straight after NMS: the column of the predictions that the row came from


def is_region(labels: np.ndarray) -> np.ndarray:
    """Which labels are ignore regions, and not objects."""
    return labels[..., LABEL_IGNORED] > 0


def shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each box of `first` has in common with each of `second`."""
    a = first[:, None, BOX].astype(float)
    b = second[None, :, BOX].astype(float)
    return (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)


def box_ious(first: np.ndarray, second: np.ndarray, regions: np.ndarray | bool = False) -> np.ndarray:
    """The IoU of each box of `first` with each of `second`. For `regions` of those, the share of it that lies there."""
    shared = shared_areas(first, second)
    own, other = ((boxes[:, 2:4].astype(float) - boxes[:, :2]).prod(1) for boxes in (first, second))
    return shared / np.maximum(own[:, None] + np.where(regions, 0, other - shared), 1e-12)
