"""The worst misses and false alarms of a validation, and sheets of pictures that show them."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from rgbt_deploy.data.samples import Sample
from rgbt_deploy.evaluation.metrics import Mistake, Scores, Verdict
from rgbt_deploy.frames.draw import draw_boxes
from rgbt_deploy.frames.geometry import Placement, round_up
from rgbt_deploy.frames.images import write_image
from rgbt_deploy.frames.lettering import lettering
from rgbt_deploy.frames.pair import aligned_picture
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import MAX_SIDE
from rgbt_deploy.tasks.base import Matching
from rgbt_deploy.tasks.rows import BOX, FOUND_CLASS, FOUND_SCORE, LABEL_CLASS, is_region

SHOWN = 24  # of each kind
_COLUMNS = 4
_TILE = 176  # pixels
_CONTEXT = 2  # a picture's side, in the box's longer sides
_CAPTION = 18  # pixels


class Case(NamedTuple):
    badness: tuple[float, float]
    class_id: int
    score: float
    box: np.ndarray  # in the pixels of the placement's camera
    sample: Sample
    placement: Placement


def _worst(cases: list[Case]) -> list[Case]:
    return heapq.nlargest(SHOWN, cases, key=lambda case: case.badness)


class Mistakes:
    """Each class's `conf` is known only at the end, so this keeps each class's worst at any."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = class_names
        self._misses: dict[int, list[Case]] = defaultdict(list)
        self._alarms: dict[int, list[Case]] = defaultdict(list)

    def add(self, matching: Matching, verdict: Verdict, sample: Sample, placement: Placement) -> None:
        """The worst miss has the lowest score, and then the largest box. The worst false alarm is the surest."""

        def keep(cases: dict[int, list[Case]], box: np.ndarray, class_id: int, score: float, sign: int) -> None:
            area = float((box[2] - box[0]) * (box[3] - box[1]))
            cases[class_id].append(Case((sign * score, area), class_id, score, box.copy(), sample, placement))
            if len(cases[class_id]) > 2 * SHOWN:
                cases[class_id] = _worst(cases[class_id])

        objects = ~is_region(matching.labels)
        for label, score in zip(matching.labels[objects], verdict.found_at[objects].tolist()):
            keep(self._misses, label[BOX], int(label[LABEL_CLASS]), score, -1)
        for row in matching.rows[verdict.false][:SHOWN]:
            keep(self._alarms, row[BOX], int(row[FOUND_CLASS]), float(row[FOUND_SCORE]), 1)

    def worst(self, scores: Scores) -> tuple[list[Case], list[Case]]:
        """The misses and the false alarms. A class with no objects has no `conf` of its own."""

        def is_reported(case: Case) -> bool:
            own = scores.classes.get(self._class_names[case.class_id])
            return case.score > (own or scores.suggested).conf

        misses = [case for cases in self._misses.values() for case in cases if not is_reported(case)]
        alarms = [case for cases in self._alarms.values() for case in cases if is_reported(case)]
        return _worst(misses), _worst(alarms)

    def described(self, case: Case) -> Mistake:
        box = case.placement.convert(case.box[None], case.placement.camera, "rgb")[0]
        label = self._class_names[case.class_id]
        return Mistake(case.sample.rgb, label, box.astype(float).round(1).tolist(), round(case.score, 3))

    def _tile(self, spec: ModelSpec, case: Case) -> np.ndarray:
        """The box and its surroundings in each frame that the model reads, above its class, score and file."""
        spec = replace(spec, size=None, train_size=min(round_up(max(case.placement.window[2:])), MAX_SIDE))
        pair = case.sample.pair(spec)
        box = pair.placement.to_network(case.box) - pair.placement.inner[:2] * 2
        zoom = _TILE / max(_CONTEXT * (box[2:] - box[:2]).max(), _TILE / 4)
        shift = _TILE / 2 - zoom * (box[:2] + box[2:]) / 2
        view = np.array([[zoom, 0, shift[0]], [0, zoom, shift[1]]])
        shown = (box * zoom + np.tile(shift, 2))[None]
        crops = [cv2.warpAffine(aligned_picture(spec, pair, port.name), view, (_TILE, _TILE)) for port in spec.inputs]
        picture = np.hstack([draw_boxes(crop, shown, np.array([case.class_id]), []) for crop in crops])

        tile = np.pad(picture, ((0, _CAPTION), (0, 6), (0, 0)))
        caption = f"{self._class_names[case.class_id]} {case.score:.2f}"
        name = Path(case.sample.rgb).name.encode("ascii", "replace").decode()
        ink = np.hstack([lettering(text, case.class_id, 12) for text in (caption, f"  {name}")])
        ink = ink[:_CAPTION, : picture.shape[1]]
        tile[_TILE : _TILE + ink.shape[0], : ink.shape[1]] = ink[..., None]
        return tile

    def draw(self, path: Path, spec: ModelSpec, cases: Sequence[Case]) -> None:
        """With no cases the sheet is blank, so that an earlier run's cannot be taken for this one's."""
        tiles = [self._tile(spec, case) for case in cases] or [np.zeros((_TILE, _TILE, 3), np.uint8)]
        tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % _COLUMNS)
        write_image(path, np.vstack([np.hstack(tiles[at : at + _COLUMNS]) for at in range(0, len(tiles), _COLUMNS)]))
