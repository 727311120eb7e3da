"""Running a network on each view of a large frame, and making one list of what they find."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.frames.prepare import thermal_picture
from rgbt_deploy.frames.shapes import points_to_camera, points_to_network
from rgbt_deploy.frames.tiles import OVERLAP, views_of
from rgbt_deploy.runtime.host import on_host
from rgbt_deploy.runtime.pipeline import Pipeline
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.base import Kept
from rgbt_deploy.tasks.rows import BOX, FOUND_CLASS, FOUND_SCORE
from rgbt_deploy.tasks.selection import Selection

_SAME_OBJECT = 0.5  # the IoU of two views' boxes, within what both views see
_AT_EDGE = 3  # pixels from a window's edge, within which a box is taken to be cut by it
_CUT, _SHRUNK, _WHOLE = range(3)  # how well a view shows an object


def _corners(view: Placement) -> np.ndarray:
    left, top, width, height = view.window
    return np.array([left, top, left + width, top + height], np.float32)


def _iou_within(box: np.ndarray, others: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Of the parts of the boxes that lie in each other one's region."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low).clip(0).prod(1)

    own_low = np.maximum(box[:2], region[:, :2])
    own_high = np.minimum(box[2:], region[:, 2:])
    low = np.maximum(others[:, :2], region[:, :2])
    high = np.minimum(others[:, 2:], region[:, 2:])
    shared = area(np.maximum(low, own_low), np.minimum(high, own_high))
    return shared / np.maximum(area(low, high) + area(own_low, own_high) - shared, 1e-6)


class _Found:
    """Every view's boxes, best first."""

    def __init__(self, rows: np.ndarray, numbers: np.ndarray, views: Sequence[Placement], agnostic: bool) -> None:
        self.rows = rows
        self._numbers = numbers  # of each one's view
        self._seen = np.array([_corners(view) for view in views])[numbers]
        self._classes = np.zeros(len(rows)) if agnostic else rows[:, FOUND_CLASS]
        is_seam = self._seen != _corners(views[0])
        is_cut = (is_seam & (np.abs(rows[:, BOX] - self._seen) < _AT_EDGE)).any(1)
        self._worth = np.where(is_cut, _CUT, np.where(numbers == 0, _SHRUNK, _WHOLE))
        self.unclaimed = np.ones(len(rows), bool)

    def _twins(self, box: np.ndarray, seen: np.ndarray, class_id: float, views_met: np.ndarray) -> np.ndarray:
        """The box that fits best in each view that has not given one yet."""
        boxes = self.rows[:, BOX]
        near = (boxes[:, 0] < box[2]) & (boxes[:, 2] > box[0]) & (boxes[:, 1] < box[3]) & (boxes[:, 3] > box[1])
        near = np.flatnonzero(near & self.unclaimed & (self._classes == class_id) & ~views_met[self._numbers])
        if not len(near):
            return near
        both_see = np.hstack([np.maximum(self._seen[near, :2], seen[:2]), np.minimum(self._seen[near, 2:], seen[2:])])
        fits = _iou_within(box, boxes[near], both_see)
        best_first = near[np.argsort(-fits)[: (fits > _SAME_OBJECT).sum()]]
        return np.sort(best_first[np.unique(self._numbers[best_first], return_index=True)[1]])

    def gather(self, index: int, view_count: int) -> int:
        """Claim the same object's boxes in other views, and complete this row's box. Returns whose shape it has."""
        self.unclaimed[index] = False
        views_met = np.arange(view_count) == self._numbers[index]
        box = self.rows[index, BOX]  # a view of the row
        seen = self._seen[index].copy()
        shown = index
        while len(twins := self._twins(box, seen, self._classes[index], views_met)):
            self.unclaimed[twins] = False
            views_met[self._numbers[twins]] = True
            best = twins[self._worth[twins].argmax()]
            if self._worth[best] > self._worth[shown]:
                shown = int(best)
                box[:] = self.rows[shown, BOX]
                seen = self._seen[shown].copy()
            elif self._worth[shown] == _CUT:  # no view has all of it
                for own, theirs in ((box, self.rows[twins, BOX]), (seen, self._seen[twins])):
                    own[:2] = np.minimum(own[:2], theirs[:, :2].min(0))
                    own[2:] = np.maximum(own[2:], theirs[:, 2:].max(0))
            else:
                break
        return shown


def merged(spec: ModelSpec, kept: Sequence[Kept], views: Sequence[Placement], selection: Selection) -> Kept:
    """As if the first view, which is of the whole, had found it all. An object on a seam gives one box."""
    whole = views[0]
    rows = np.concatenate([each.rows for each in kept])
    numbers = np.repeat(np.arange(len(views)), [len(each.rows) for each in kept])
    # A small object is whole in some window, which sees it far better.
    sides = rows[:, 2:4] - rows[:, :2]
    useful = (numbers > 0) | (sides > OVERLAP * np.array(views[1].window[2:]) - 2 * _AT_EDGE).any(1)
    order = np.flatnonzero(useful)[np.argsort(-rows[useful, FOUND_SCORE], kind="stable")]

    found = _Found(rows[order], numbers[order], views, selection.agnostic)
    shapes: dict[int, int] = {}  # by each row that is kept, the row whose shape it has
    for index in range(len(order)):
        if found.unclaimed[index] and len(shapes) < selection.max_det:
            shapes[index] = found.gather(index, len(views))
    if not task_of(spec).kept_rows(spec):
        return Kept(found.rows[list(shapes)])

    def in_whole(view: Placement, extras: np.ndarray) -> np.ndarray:
        return task_of(spec).moved_extras(spec, extras, lambda at: points_to_network(whole, points_to_camera(view, at)))

    extras = np.concatenate([in_whole(view, each.extras) for view, each in zip(views, kept)])
    return Kept(found.rows[list(shapes)], extras[order[list(shapes.values())]])


def run_tiled(pipeline: Pipeline, spec: ModelSpec, pair: Pair, selection: Selection) -> Kept:
    views = views_of(spec, pair.placement)
    if len(views) == 1:
        return pipeline.run([pair], selection)[0]
    if pair.ir is not None and pair.ir.dtype == np.uint16 and pair.thermal.mode == "percentile":
        # One mapping for the whole frame, and not each window's own.
        picture = thermal_picture(on_host(pair.ir), 1, pair.thermal, pair.bgr)
        pair = pair._replace(ir=picture, thermal=replace(pair.thermal, invert=False))
    return merged(spec, pipeline.run_views(pair, views, selection), views, selection)
