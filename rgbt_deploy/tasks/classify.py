"""Classification: one class for a whole pair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.spec.model import Keypoints, ModelSpec, Port
from rgbt_deploy.tasks.base import Extras, Kept, Matching, Task
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.rows import BOX, FOUND_CLASS, FOUND_COLUMNS, FOUND_SCORE, LABEL_CLASS, is_region
from rgbt_deploy.tasks.selection import Selection


@dataclass(frozen=True, eq=False)
class Classification(Detections):
    """The classes above `conf`, best first. Each one's box is all that the model saw of the frame."""

    probabilities: np.ndarray  # (classes,) float32, whatever the options
    label: str  # the likeliest class, likewise


class ClassifyTask(Task):
    name = "classify"
    suffix = "-cls"
    network = "rgbt_deploy.nn.tasks.classify:ClassifyNetwork"
    loss = "rgbt_deploy.training.losses.classify:ClassifyLoss"
    has_boxes = False
    dense_output = "predictions"
    scored_by_boxes = False
    goal = "top1"

    def outputs(self, classes: int, keypoints: Keypoints | None = None) -> tuple[Port, ...]:
        return (Port("predictions", classes),)

    def output_shapes(self, spec: ModelSpec) -> dict[str, tuple[int, ...]]:
        return {"predictions": (len(spec.class_names),)}

    def comparable(self, spec: ModelSpec, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, Extras]:
        """As one anchor with an empty box."""
        return np.append(np.zeros(4, np.float32), outputs[0])[:, None], {}

    def result(self, spec: ModelSpec, kept: Kept, placement: Placement, selection: Selection) -> Classification:
        chances = kept.dense
        order = np.argsort(-chances, kind="stable")
        passed = chances > np.array(selection.class_conf or selection.conf, np.float32)
        ids = order[passed[order]]
        if selection.classes is not None:
            ids = ids[np.isin(ids, selection.classes)]
        ids = ids[: selection.max_det]

        left, top, width, height = placement.window
        rows = np.empty((len(ids), FOUND_COLUMNS), np.float32)
        rows[:, BOX] = left, top, left + width, top + height
        rows[:, FOUND_SCORE] = chances[ids]
        rows[:, FOUND_CLASS] = ids
        return Classification.from_rows(rows, placement, spec.class_names, chances.copy(), spec.class_names[order[0]])

    def dataset_lacks(self, class_names: Sequence[str], keypoints: Keypoints | None) -> str | None:
        if len(class_names) < 2:
            return f"one class's folder, {class_names[0]}, and needs two"
        return None

    def overlaps(self, spec: ModelSpec, matching: Matching) -> np.ndarray:
        """The boxes say nothing, so only the class decides a match."""
        return np.ones((len(matching.rows), len(matching.labels)))

    def other_figures(self, matching: Matching, class_ids: np.ndarray) -> dict[str, list[float]]:
        assert isinstance(matching.found, Classification)
        ranked = class_ids[np.argsort(-matching.found.probabilities, kind="stable")].tolist()
        truths = matching.labels[~is_region(matching.labels), LABEL_CLASS]
        ranks = [ranked.index(class_id) for class_id in truths]
        return {"top1": [rank < 1 for rank in ranks], "top5": [rank < 5 for rank in ranks]}
