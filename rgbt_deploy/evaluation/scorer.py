"""Scoring any task. Masks and keypoints go through the matching that boxes do, with their own measure of overlap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from statistics import fmean

import numpy as np

from rgbt_deploy.data.samples import Sample
from rgbt_deploy.evaluation.metrics import SIZES, Scores, Tally
from rgbt_deploy.evaluation.mistakes import Mistakes
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.base import Matching
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.rows import ANY_CLASS, LABEL_CLASS, LABEL_IGNORED


class Scorer:
    """Add each pair's result, then ask for the scores. `ids` has the dataset's class for each of the model's."""

    def __init__(
        self,
        spec: ModelSpec,
        class_names: Sequence[str],
        ids: Sequence[int | None] | None = None,
        by_size: bool = False,
        mistakes: Mistakes | None = None,
    ) -> None:
        self._spec = spec
        self._class_names = class_names
        self._mistakes = mistakes
        self._drafts = 0
        self._task = task_of(spec)
        self._ids = np.array([ANY_CLASS if found is None else found for found in ids or range(len(class_names))])
        self._by_boxes = Tally(class_names)
        self._by_task = Tally(class_names, self._task.scored_per_class)
        sizes = SIZES if by_size and self._task.has_boxes else {}
        self._by_size = {name: Tally(class_names, areas=areas) for name, areas in sizes.items()}
        self._figures: dict[str, list[float]] = defaultdict(list)

    def _matching(self, found: Detections, sample: Sample, placement: Placement) -> Matching:
        labels = sample.labels_on(placement)
        scored = np.isin(labels[:, LABEL_CLASS], [ANY_CLASS, *self._ids])
        if not self._task.has_boxes:  # so no part of the canvas can be ignored
            scored &= labels[:, LABEL_CLASS] != ANY_CLASS
        shapes = list(compress(sample.shapes_on(placement), scored))
        boxes = found.ir_boxes if found.placement.camera == "ir" else found.boxes
        rows = np.column_stack([boxes, found.scores, self._ids[found.class_ids]]).astype(np.float32)
        return Matching(found, rows, labels[scored], shapes)

    def add(self, found: Detections, sample: Sample, placement: Placement) -> None:
        task = self._task
        matching = self._matching(found, sample, placement)
        self._drafts += sample.draft
        if task.has_boxes:
            verdict = self._by_boxes.add(matching.rows, matching.labels)
            for tally in self._by_size.values():
                tally.add(matching.rows, matching.labels)
            if self._mistakes:
                self._mistakes.add(matching, verdict, sample, placement)
        for name, values in task.other_figures(matching, self._ids).items():
            self._figures[name] += values
        if not task.scored_by_boxes:
            labels = matching.labels.copy()
            for label, shape in zip(labels, matching.shapes):
                if not task.is_scorable(shape):
                    label[LABEL_IGNORED] = 1
            self._by_task.add(matching.rows, labels, task.overlaps(self._spec, matching))

    def scores(self) -> Scores:
        more = {name: fmean(values or [0]) for name, values in self._figures.items()}
        boxes = self._by_boxes.scores()
        by_size = {name: sized.ap for name, tally in self._by_size.items() if (sized := tally.scores()).classes}
        scores = boxes
        if not self._task.scored_by_boxes:
            scores = self._by_task.scores()
            if self._task.has_boxes:
                more |= {"box_ap50": boxes.ap50, "box_ap": boxes.ap}
        class_conf = {
            own: scores.classes[self._class_names[theirs]].conf
            for own, theirs in zip(self._spec.class_names, self._ids)
            if theirs != ANY_CLASS and self._class_names[theirs] in scores.classes
        }
        return replace(scores, more=more, ap_by_size=by_size, model_labelled=self._drafts, class_conf=class_conf)
