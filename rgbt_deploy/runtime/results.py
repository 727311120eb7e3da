"""What `infer` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgbt_deploy.frames.geometry import Placement


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one pair, best score first. The arrays are the caller's to keep."""

    boxes: np.ndarray  # (N, 4) float32: x1, y1, x2, y2 in the visible frame's pixels
    scores: np.ndarray  # (N,) float32
    class_ids: np.ndarray  # (N,) int64
    labels: list[str]
    placement: Placement = field(repr=False)
    _canvas_boxes: np.ndarray = field(repr=False)  # in the pixels of `placement.camera`

    @classmethod
    def from_rows(cls, rows: np.ndarray, placement: Placement, class_names: tuple[str, ...]) -> "Detections":
        """From rows of x1, y1, x2, y2, score, class, which are copied."""
        found, class_ids = rows[:, :4].copy(), rows[:, 5].astype(np.int64)
        # With no visible frame and no rig, the thermal frame's pixels are the only ones there are.
        boxes = placement.convert(found, placement.camera, "rgb") if placement.rgb_size else found
        return cls(boxes, rows[:, 4].copy(), class_ids, [class_names[i] for i in class_ids.tolist()], placement, found)

    @property
    def ir_boxes(self) -> np.ndarray:
        """The boxes in the thermal frame's pixels."""
        return self.placement.convert(self._canvas_boxes, self.placement.camera, "ir")

    def __len__(self) -> int:
        return len(self.scores)

    def to_list(self) -> list[dict[str, Any]]:
        """Plain values, ready for JSON."""
        return [
            {"box": [round(value, 3) for value in box], "score": round(score, 5), "class_id": class_id, "label": label}
            for box, score, class_id, label in zip(
                self.boxes.tolist(), self.scores.tolist(), self.class_ids.tolist(), self.labels
            )
        ]
