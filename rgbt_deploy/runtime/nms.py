"""Threshold, sort and non-maximum suppression. The twin of kernels/select.cu and nms.cu, and the CPU path."""

import numpy as np

from rgbt_deploy.frames.turned import corners_of, shared_with_polygons
from rgbt_deploy.tasks.rows import FOUND_ANCHOR, FOUND_CLASS, FOUND_COLUMNS
from rgbt_deploy.tasks.selection import Selection

MAX_CANDIDATES = 30_000  # only the best this many enter NMS
_TILE = 256


def _candidates(predictions: np.ndarray, selection: Selection) -> np.ndarray:
    """Rows of x1, y1, x2, y2, score, class, anchor: by falling score, then by anchor, then by class."""
    scores = predictions[4:]
    conf = np.float32(selection.conf)
    anchors = np.flatnonzero(np.fmax.reduce(scores, 0) > conf)
    if selection.multi_label:
        passed, classes = np.nonzero(conf < scores[:, anchors].T)
        anchors = anchors[passed]
    else:
        classes = np.fmax(scores[:, anchors], 0).argmax(0)
    wanted = np.isfinite(predictions[:4, anchors]).all(0)
    if selection.classes is not None:
        wanted &= np.isin(classes, selection.classes)
    anchors = anchors[wanted]
    classes = classes[wanted]
    order = np.argsort(-scores[classes, anchors], kind="stable")[:MAX_CANDIDATES]
    anchors = anchors[order]
    classes = classes[order]
    centres = predictions[:2, anchors]
    halves = predictions[2:4, anchors] * np.float32(0.5)
    return np.vstack(
        [centres - halves, centres + halves, scores[classes, anchors], np.array([classes, anchors], "f4")]
    ).T


def _suppresses(first: np.ndarray, second: np.ndarray, selection: Selection) -> np.ndarray:
    """(len(first), len(second)), computed in float32 in the kernel's order of operations."""
    a = first.T[:, :, None]
    b = second.T[:, None, :]
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    overlap = sides[0] * sides[1]
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - overlap
    with np.errstate(invalid="ignore", divide="ignore"):
        too_close = overlap / union > np.float32(selection.iou)
    return too_close if selection.agnostic else too_close & (a[FOUND_CLASS] == b[FOUND_CLASS])


def _turned_suppresses(first: np.ndarray, second: np.ndarray, selection: Selection) -> np.ndarray:
    """As `_suppresses`. The rows end in their turned boxes, which matter only where the upright ones touch."""
    result = _suppresses(first, second, selection._replace(iou=0))
    rows, columns = np.nonzero(result)
    a = first[rows, -5:]
    b = second[columns, -5:]
    overlap = shared_with_polygons(a, corners_of(b))
    result[rows, columns] = overlap > selection.iou * (a[:, 2] * a[:, 3] + b[:, 2] * b[:, 3] - overlap)
    return result & (selection.iou < 1)


def survivors(predictions: np.ndarray, selection: Selection, angles: np.ndarray | None = None) -> np.ndarray:
    """The kept rows of x1, y1, x2, y2, score, class, anchor, from one image's float32 (4 + classes, anchors).

    With an angle for each anchor, the boxes are turned, and a row has the upright one around its box.
    """
    candidates = _candidates(predictions, selection)
    suppresses = _suppresses
    if angles is not None:
        anchors = candidates[:, FOUND_ANCHOR].astype(int)
        turned = np.column_stack([predictions[:4, anchors].T, angles[anchors]])
        corners = corners_of(turned)
        candidates = np.column_stack([corners.min(1), corners.max(1), candidates[:, 4:], turned])
        suppresses = _turned_suppresses

    kept = candidates[:0]
    for start in range(0, len(candidates), _TILE):
        tile = candidates[start : start + _TILE]
        if len(kept):
            tile = tile[~suppresses(kept, tile, selection).any(0)]
        later = np.triu(suppresses(tile, tile, selection), 1)
        alive = np.ones(len(tile), bool)
        for index in np.flatnonzero(later.any(1)).tolist():
            if alive[index]:
                alive[later[index]] = False
        kept = np.concatenate([kept, tile[alive]])
        if len(kept) >= selection.max_det:
            break
    return kept[: selection.max_det, : FOUND_ANCHOR + 1]


def suppress(predictions: np.ndarray, selection: Selection) -> np.ndarray:
    """Those rows without their anchors."""
    return survivors(predictions, selection)[:, :FOUND_COLUMNS]
