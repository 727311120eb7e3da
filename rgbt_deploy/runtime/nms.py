"""Threshold, sort and non-maximum suppression. The twin of kernels/select.cu and nms.cu, and the CPU path."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.model import ModelSpec

MAX_DETECTIONS = 10_000
MAX_CANDIDATES = 30_000  # only the best this many enter NMS
_TILE = 256
_REAL, _WHOLE = (float, Real), (int, Integral)  # the built-in type first, which is far quicker to test


class Selection(NamedTuple):
    """Which predictions become detections."""

    conf: float = 0.25
    iou: float = 0.7
    max_det: int = 300
    classes: tuple[int, ...] | None = None
    agnostic: bool = False  # boxes of different classes suppress each other
    multi_label: bool = False  # an anchor may give every class above `conf`, not only its best

    def checked(self, spec: ModelSpec) -> "Selection":
        """With the values validated, and `classes` (ids or names, one or several) turned into ids."""
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not (isinstance(value, _REAL) and 0 <= value <= 1):
                raise InputError(f"{name} is {value!r}. Pass a fraction from 0 to 1.")
        if not (isinstance(self.max_det, _WHOLE) and 1 <= self.max_det <= MAX_DETECTIONS):
            raise InputError(f"max_det is {self.max_det!r}. Pass a whole number from 1 to {MAX_DETECTIONS}.")
        selection = self._replace(iou=math.inf) if spec.postprocess == "top-k" else self  # nothing is suppressed
        given: Any = self.classes
        if given is None:
            return selection
        wanted = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return selection._replace(classes=tuple(_class_id(item, spec.class_names) for item in wanted))


def _class_id(item: Any, class_names: Sequence[str]) -> int:
    if isinstance(item, str) and item in class_names:
        return class_names.index(item)
    if isinstance(item, str) and item.isdecimal():
        item = int(item)
    if isinstance(item, Integral) and 0 <= int(item) < len(class_names):
        return int(item)
    known = ", ".join(f"{index} {name}" for index, name in enumerate(class_names[:100]))
    raise InputError(f"classes has {item!r}, which this model lacks. Pass ids or names from: {known}.")


def _candidates(predictions: np.ndarray, selection: Selection) -> np.ndarray:
    """Rows of x1, y1, x2, y2, score, class, anchor: by falling score, then by anchor, then by class."""
    scores, conf = predictions[4:], np.float32(selection.conf)
    anchors = np.flatnonzero(np.fmax.reduce(scores, 0) > conf)
    if selection.multi_label:
        passed, classes = np.nonzero(conf < scores[:, anchors].T)
        anchors = anchors[passed]
    else:
        classes = np.fmax(scores[:, anchors], 0).argmax(0)
    wanted = np.isfinite(predictions[:4, anchors]).all(0)
    if selection.classes is not None:
        wanted &= np.isin(classes, selection.classes)
    anchors, classes = anchors[wanted], classes[wanted]
    order = np.argsort(-scores[classes, anchors], kind="stable")[:MAX_CANDIDATES]
    anchors, classes = anchors[order], classes[order]
    centres, halves = predictions[:2, anchors], predictions[2:4, anchors] * np.float32(0.5)
    return np.vstack(
        [centres - halves, centres + halves, scores[classes, anchors], np.array([classes, anchors], "f4")]
    ).T


def _suppresses(first: np.ndarray, second: np.ndarray, selection: Selection) -> np.ndarray:
    """(len(first), len(second)), computed in float32 in the kernel's order of operations."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    overlap = sides[0] * sides[1]
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - overlap
    with np.errstate(invalid="ignore", divide="ignore"):
        too_close = overlap / union > np.float32(selection.iou)
    return too_close if selection.agnostic else too_close & (a[5] == b[5])


def survivors(predictions: np.ndarray, selection: Selection) -> np.ndarray:
    """The kept rows of x1, y1, x2, y2, score, class, anchor, from one image's float32 (4 + classes, anchors)."""
    candidates = _candidates(predictions, selection)
    kept = candidates[:0]
    for start in range(0, len(candidates), _TILE):
        tile = candidates[start : start + _TILE]
        if len(kept):
            tile = tile[~_suppresses(kept, tile, selection).any(0)]
        later = np.triu(_suppresses(tile, tile, selection), 1)
        alive = np.ones(len(tile), bool)
        for index in np.flatnonzero(later.any(1)).tolist():
            if alive[index]:
                alive[later[index]] = False
        kept = np.concatenate([kept, tile[alive]])
        if len(kept) >= selection.max_det:
            break
    return kept[: selection.max_det]


def suppress(predictions: np.ndarray, selection: Selection) -> np.ndarray:
    """Those rows without their anchors."""
    return survivors(predictions, selection)[:, :6]
