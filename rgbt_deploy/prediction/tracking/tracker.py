"""Ids that last through missed frames and a lost sensor."""

import math
from collections import Counter, deque
from typing import NamedTuple, TypeVar

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.prediction.tracking import filters
from rgbt_deploy.prediction.tracking.motion import CameraMotion
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.results import NO_TRACK, Detections

Found = TypeVar("Found", bound=Detections)

# The table's rows after those of the filters.
_ID, _CLASS, _CLASS_LEAD, _FIRST, _LAST, _BEST, _EVIDENCE, _MISSES = range(filters.FILTER_ROWS, filters.FILTER_ROWS + 8)
_ROWS = _MISSES + 1

_NUMBER = int | float | np.number
KEPT_TRACKS = 10_000  # that have ended, for `summary`
_CONFIRMING = 1.001  # the sum of scores that confirms a track, so two boxes at least
_UNCONFIRMED_MISSES = 2
# Added to the cost of a match.
_OTHER_CLASS = 4.0
_SECOND_BOX = 10.0
_UNCONFIRMED = 5.0


class Track(NamedTuple):
    id: int
    label: str  # the class that it was most surely and most often given
    first: float  # the times at which it was seen
    last: float
    best_score: float


def _second_boxes(found: Detections) -> np.ndarray:
    """Which are weak, and nearly within or around a better one of their class. NMS leaves such boxes of a part."""
    second = np.zeros(len(found), bool)
    weak = np.flatnonzero(found.scores < 0.5)
    if len(weak):
        x1, y1, x2, y2 = found.boxes.T
        widths = np.minimum(x2[weak, None], x2) - np.maximum(x1[weak, None], x1)
        heights = np.minimum(y2[weak, None], y2) - np.maximum(y1[weak, None], y1)
        areas = (x2 - x1) * (y2 - y1)
        nested = (widths > 0) & (widths * heights > 0.8 * np.minimum(areas[weak, None], areas))
        better = (found.scores[weak, None] < found.scores) & (found.class_ids[weak, None] == found.class_ids)
        second[weak] = (nested & better).any(1)
    return second


class Tracker:
    """Follows the objects of one rig.

    patience: the seconds for which a track waits for its object.
    start: the least score of a box that starts a track. Weaker ones only continue them.
    """

    def __init__(self, patience: float = 2.0, start: float = 0.25) -> None:
        if not (isinstance(patience, _NUMBER) and 0 < patience < math.inf):
            raise InputError(f"patience is {patience!r}. Pass seconds, like 2.")
        if not (isinstance(start, _NUMBER) and 0 <= start <= 1):
            raise InputError(f"start is {start!r}. Pass a score from 0 to 1.")
        self._patience = patience
        self._start = start
        self._table = np.zeros((_ROWS, 0))
        self._time: float | None = None
        self._size: Size | None = None  # of the frame whose pixels the table is in
        self._next_id = 1
        self._labels: dict[int, str] = {}
        self._motion = CameraMotion()
        self._ended: deque[Track] = deque(maxlen=KEPT_TRACKS)
        self._ended_counts = Counter[str]()

    def update(self, found: Found, time: float, frame: np.ndarray | None = None, *, sensor: str = "rgb") -> Found:
        """Set `found.track_ids`, and return `found`.

        time: of the pair's capture, in seconds.
        frame: if the camera may move, the pair's visible frame; or its thermal one, with sensor="ir".
        """
        if not (isinstance(time, _NUMBER) and math.isfinite(time)):
            raise InputError(f"time is {time!r}. Pass the seconds at which the pair was captured.")
        self._advance(float(time))
        self._follow_camera(found, frame, sensor)

        boxes = filters.measured(found.boxes)
        second = _second_boxes(found)
        tracks, matched = self._match(found, boxes, second)
        ids = np.full(len(found), NO_TRACK, np.int64)
        ids[matched] = self._continue(tracks, boxes.take(matched, 1), found.class_ids[matched], found.scores[matched])
        new = (found.scores >= self._start) & ~second
        new[matched] = False
        if new.any():
            self._begin(boxes[:, new], found.class_ids[new], found.scores[new])
        self._labels.update(zip(found.class_ids.tolist(), found.labels))
        object.__setattr__(found, "track_ids", ids)
        return found

    def summary(self) -> list[Track]:
        """The confirmed tracks so far, by id. Of those that have ended, only the last 10,000 are kept."""
        return sorted([*self._ended, *self._confirmed(self._table)])

    def counts(self) -> dict[str, int]:
        """How many tracks each class has had, most first."""
        return dict((self._ended_counts + Counter(track.label for track in self._confirmed(self._table))).most_common())

    def _confirmed(self, table: np.ndarray) -> list[Track]:
        rows = table[[_ID, _CLASS, _FIRST, _LAST, _BEST]].T.tolist()
        return [Track(int(id), self._labels[int(kind)], *rest) for id, kind, *rest in rows if id != NO_TRACK]

    def _advance(self, time: float) -> None:
        table = self._table
        if self._time is not None and time < self._time:  # the clock was set back
            table[_LAST] += time - self._time
        elif self._time is not None:
            filters.predict(table, time - self._time)
        self._time = time

        over = time - table[_LAST] > self._patience
        over |= (table[_ID] == NO_TRACK) & (table[_MISSES] > _UNCONFIRMED_MISSES)
        if over.any():
            ended = self._confirmed(table[:, over])
            self._ended.extend(ended)
            self._ended_counts.update(track.label for track in ended)
            self._table = table.compress(~over, 1)

    def _follow_camera(self, found: Detections, frame: np.ndarray | None, sensor: str) -> None:
        size = found.placement.rgb_size or found.placement.ir_size
        assert size
        if self._size not in (None, size):  # with no rig and the visible frame lost, boxes are in thermal pixels
            down, across = np.divide(size, self._size)
            self._table[filters.PLACE] *= [[across], [down]]
            self._table[filters.SPEED] *= [[across], [down]]
            self._table[filters.SIZE] += np.log([[across], [down]])
        self._size = size

        if frame is None:
            self._motion.forget()
            return
        if not (
            isinstance(frame, np.ndarray) and frame.ndim > 1 and frame.shape[2:] in ((), (1,), (3,)) and frame.size
        ):
            raise InputError("frame is not a picture in host memory. Pass an array of HxW or HxWx3, or None.")
        if sensor not in ("rgb", "ir"):
            raise InputError(f"sensor is {sensor!r}. Pass 'rgb' or 'ir': the camera that `frame` is from.")
        matrix = self._motion.update(frame, sensor, found.placement, found.boxes)
        if matrix is not None:
            filters.move(self._table, matrix)

    def _match(self, found: Detections, boxes: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = self._table
        tracks, nearby, costs = filters.candidates(table, boxes)
        costs += _OTHER_CLASS * (table[_CLASS][tracks] != found.class_ids[nearby])
        costs += _SECOND_BOX * second[nearby]
        costs += _UNCONFIRMED * (table[_ID][tracks] == NO_TRACK)
        return filters.cheapest_first(tracks, nearby, costs)

    def _continue(self, tracks: np.ndarray, boxes: np.ndarray, class_ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Returns those tracks' ids."""
        self._table[_MISSES] += 1
        seen = self._table.take(tracks, 1)
        filters.correct(seen, boxes)
        seen[_MISSES] = 0
        seen[_LAST] = self._time
        seen[_EVIDENCE] += scores
        np.maximum(seen[_BEST], scores, out=seen[_BEST])

        # A vote for the class, in which each box for it adds to its lead and each other one takes from that.
        lead = seen[_CLASS_LEAD] + np.where(seen[_CLASS] == class_ids, scores, -scores)
        seen[_CLASS] = np.where(lead < 0, class_ids, seen[_CLASS])
        seen[_CLASS_LEAD] = np.abs(lead)

        confirmed = np.flatnonzero((seen[_ID] == NO_TRACK) & (seen[_EVIDENCE] >= _CONFIRMING))
        seen[_ID, confirmed] = np.arange(self._next_id, self._next_id + len(confirmed))
        self._next_id += len(confirmed)
        self._table[:, tracks] = seen
        return seen[_ID]

    def _begin(self, boxes: np.ndarray, class_ids: np.ndarray, scores: np.ndarray) -> None:
        new = np.zeros((_ROWS, len(scores)))
        new[: filters.FILTER_ROWS] = filters.started(boxes)
        new[_ID] = NO_TRACK
        new[_CLASS] = class_ids
        new[_FIRST] = new[_LAST] = self._time
        new[_CLASS_LEAD] = new[_BEST] = new[_EVIDENCE] = scores
        self._table = np.concatenate([self._table, new], 1)
