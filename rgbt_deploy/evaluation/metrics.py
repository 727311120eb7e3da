"""COCO's average precision, the log-average miss rate, and recall against false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.tasks.base import Task
from rgbt_deploy.tasks.rows import ANY_CLASS, FOUND_CLASS, FOUND_SCORE, LABEL_CLASS, box_ious, is_region

RESULTS_VERSION = 1
IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
CONFS = np.arange(1, 100) / 100
FALSE_ALARMS = np.logspace(-2, 0, 9)  # per frame: where the Caltech and KAIST benchmarks sample the miss rate
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # areas in pixels, as in COCO
_MISS = 0
_HIT = 1
_IGNORED = 2


def _match(overlaps: np.ndarray, regions: np.ndarray, spare: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outcome of each detection of one class, best first, at each IoU threshold; and its object at 0.5, or -1.

    A `spare` object is of another size than those that are scored. It excuses one detection.
    """
    outcomes = np.full((len(overlaps), len(IOUS)), _MISS, np.int8)
    matched = np.full(len(overlaps), -1)
    if not len(regions):
        return outcomes, matched
    outcomes[overlaps[:, regions].max(1, initial=0)[:, None] >= IOUS] = _IGNORED
    overlaps = overlaps[:, ~regions][:, ::-1]  # COCO gives a tie to the later object
    spare = spare[~regions][::-1]
    objects = np.flatnonzero(~regions)[::-1]
    free = np.ones((len(IOUS), overlaps.shape[1]), bool)
    steps = np.arange(len(IOUS))
    for index in np.flatnonzero(overlaps.max(1, initial=0) >= IOUS[0]):
        able = free & (overlaps[index] >= IOUS[:, None])
        best = ((overlaps[index] + ~spare) * able).argmax(1)
        hit = able[steps, best]
        free[steps[hit], best[hit]] = False
        outcomes[index, hit] = np.where(spare[best[hit]], _IGNORED, _HIT)
        if hit[0]:
            matched[index] = objects[best[0]]
    return outcomes, matched


class Verdict(NamedTuple):
    """Of one frame, at IoU 0.5."""

    false: np.ndarray  # for each detection, whether it is a false alarm
    found_at: np.ndarray  # for each label, the score of the detection that found it, or 0


@dataclass(frozen=True)
class Mistake:
    file: str  # the visible frame
    label: str
    box: list[float]  # in that frame's pixels
    score: float  # of a miss: the score at which it would have been found, or 0


@dataclass(frozen=True)
class ClassScores:
    objects: int
    ap50: float
    ap: float
    miss_rate: float  # log-average, at IoU 0.5
    precision: list[float]  # at IoU 0.5 and the recalls 0, 0.01, ... 1
    conf: float  # the one with the best F1 for this class


@dataclass(frozen=True)
class Threshold:
    """What one `conf` gives over all classes, at IoU 0.5."""

    conf: float
    recall: float
    precision: float
    false_alarms: float  # per frame


@dataclass(frozen=True)
class Scores:
    """Fractions from 0 to 1. The first three are means over the classes that have objects."""

    ap50: float
    ap: float
    miss_rate: float
    pairs: int
    classes: dict[str, ClassScores]
    thresholds: list[Threshold]
    suggested: Threshold  # the one with the best F1
    notes: list[str] = field(default_factory=list)  # on what was measured
    more: dict[str, float] = field(default_factory=dict)  # of other tasks: box_ap50 and box_ap, or top1 and top5
    ap_by_size: dict[str, float] = field(default_factory=dict)  # of boxes, for those of SIZES that objects have
    misses: list[Mistake] = field(default_factory=list)  # the worst, at each class's `conf`
    false_alarms: list[Mistake] = field(default_factory=list)  # likewise
    model_labelled: int = 0  # of the pairs. With any, the figures are agreement with that model, and not accuracy
    class_conf: dict[str, float] = field(default_factory=dict)  # each class's `conf`, as `infer` takes them

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = {"classes": {name: vars(scores) for name, scores in self.classes.items()}}
        curves = {"thresholds": list(map(vars, self.thresholds)), "suggested": vars(self.suggested)}
        plain |= {"misses": list(map(vars, self.misses)), "false_alarms": list(map(vars, self.false_alarms))}
        fields = {name: value for name, value in vars(self).items() if name != "more"}
        return {"version": RESULTS_VERSION, **self.more, **fields, **plain, **curves}


def _best_f1(hits: np.ndarray, misses: np.ndarray, objects: int) -> int:
    """Its place among CONFS. Of several equally good ones, the middle one is the safest."""
    f1 = 2 * hits / (objects + hits + misses)
    best = np.flatnonzero(f1 == f1.max())
    return int(best[len(best) // 2])


def _class_scores(outcomes: np.ndarray, objects: int, frames: int, conf: float) -> ClassScores:
    hits = (outcomes == _HIT).cumsum(0)
    misses = (outcomes == _MISS).cumsum(0)
    precision = np.maximum.accumulate((hits / np.maximum(hits + misses, 1))[::-1])[::-1]
    curves = np.array([np.append(p, 0)[np.searchsorted(h / objects, RECALLS)] for p, h in zip(precision.T, hits.T)])
    recall = np.append(0, hits[:, 0] / objects)[np.searchsorted(misses[:, 0] / frames, FALSE_ALARMS, side="right")]
    miss_rate = np.exp(np.log(np.maximum(1 - recall, 1e-10)).mean())
    return ClassScores(
        objects, float(curves[0].mean()), float(curves.mean()), float(miss_rate), curves[0].tolist(), conf
    )


class Tally:
    """Add each frame's detections and labels, then ask for the scores. It keeps 14 bytes per detection."""

    def __init__(
        self,
        class_names: Sequence[str],
        per_class: int = Task.scored_per_class,
        areas: tuple[float, float] = (0, np.inf),
    ) -> None:
        self._areas = areas
        self.class_names = class_names
        self.frames = 0
        self._per_class = per_class
        self._objects = np.zeros(len(class_names), int)
        self._found: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in class_names]

    def add(self, found: np.ndarray, labels: np.ndarray, overlaps: np.ndarray | None = None) -> Verdict:
        """Both are rows as tasks/rows.py has them, in the same pixels.

        `overlaps` is (found, labels), where it is not the boxes' that count.
        """
        self.frames += 1
        verdict = Verdict(np.zeros(len(found), bool), np.zeros(len(labels)))
        spare = self._of_another_size(labels)
        np.add.at(self._objects, labels[~is_region(labels) & ~spare, LABEL_CLASS].astype(int), 1)
        order = np.argsort(-found[:, FOUND_SCORE], kind="stable")
        for class_id in np.unique(found[:, FOUND_CLASS]).astype(int):
            rows = order[found[order, FOUND_CLASS] == class_id][: self._per_class]
            truth = (labels[:, LABEL_CLASS] == class_id) | (labels[:, LABEL_CLASS] == ANY_CLASS)
            regions = is_region(labels[truth])
            measure = box_ious(found[rows], labels[truth], regions) if overlaps is None else overlaps[rows][:, truth]
            outcomes, matched = _match(measure, regions, spare[truth])
            outcomes[(outcomes == _MISS) & self._of_another_size(found[rows])[:, None]] = _IGNORED
            self._found[class_id].append((found[rows, FOUND_SCORE], outcomes))
            verdict.false[rows] = outcomes[:, 0] == _MISS
            hit = matched >= 0
            objects_hit = np.flatnonzero(truth)[matched[hit]]
            verdict.found_at[objects_hit] = found[rows[hit], FOUND_SCORE]
        return verdict

    def _of_another_size(self, boxes: np.ndarray) -> np.ndarray:
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        return (areas < self._areas[0]) | (areas > self._areas[1])

    def scores(self) -> Scores:
        classes = {}
        hits, misses = np.zeros((2, len(CONFS)))
        for name, objects, found in zip(self.class_names, self._objects.tolist(), self._found):
            scores, outcomes = map(np.concatenate, zip((np.empty(0), np.empty((0, len(IOUS)), np.int8)), *found))
            order = np.argsort(-scores, kind="stable")
            scores = scores[order]
            outcomes = outcomes[order]
            own_hits = np.searchsorted(-scores[outcomes[:, 0] == _HIT], -CONFS)
            own_misses = np.searchsorted(-scores[outcomes[:, 0] == _MISS], -CONFS)
            if objects:
                conf = float(CONFS[_best_f1(own_hits, own_misses, objects)])
                classes[name] = _class_scores(outcomes, objects, self.frames, conf)
            hits += own_hits
            misses += own_misses
        total = max(int(self._objects.sum()), 1)
        table = np.stack([CONFS, hits / total, hits / np.maximum(hits + misses, 1), misses / max(self.frames, 1)], 1)
        thresholds = [Threshold(*row) for row in table.tolist()]
        ap50, ap, miss_rate = (
            sum(getattr(scores, key) for scores in classes.values()) / max(len(classes), 1)
            for key in ("ap50", "ap", "miss_rate")
        )
        return Scores(ap50, ap, miss_rate, self.frames, classes, thresholds, thresholds[_best_f1(hits, misses, total)])
