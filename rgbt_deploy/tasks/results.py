"""What `infer` returns."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from rgbt_deploy.frames.draw import draw_boxes
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.tasks.rows import BOX, FOUND_CLASS, FOUND_SCORE

NO_TRACK = -1
Result = TypeVar("Result", bound="Detections")


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one pair, best score first. The arrays are the caller's to keep."""

    boxes: np.ndarray  # (N, 4) float32: x1, y1, x2, y2 in the visible frame's pixels
    scores: np.ndarray  # (N,) float32
    class_ids: np.ndarray  # (N,) int64
    labels: list[str]
    placement: Placement = field(repr=False)
    _canvas_boxes: np.ndarray = field(repr=False)  # in the pixels of `placement.camera`
    track_ids: np.ndarray | None = field(default=None, kw_only=True)  # (N,) int64 from a Tracker; -1 until confirmed

    @classmethod
    def from_rows(
        cls: type[Result], rows: np.ndarray, placement: Placement, names: tuple[str, ...], *more: Any
    ) -> Result:
        """The rows are copied. `more` are a subclass's fields."""
        canvas_boxes = boxes = rows[:, BOX].copy()
        if placement.rgb_size:  # with no visible frame and no rig, the thermal frame's pixels are the only ones
            boxes = placement.convert(canvas_boxes, placement.camera, "rgb")
        class_ids = rows[:, FOUND_CLASS].astype(np.int64)
        labels = [names[class_id] for class_id in class_ids.tolist()]
        return cls(boxes, rows[:, FOUND_SCORE].copy(), class_ids, labels, placement, canvas_boxes, *more)

    @property
    def ir_boxes(self) -> np.ndarray:
        """The boxes in the thermal frame's pixels."""
        return self.placement.convert(self._canvas_boxes, self.placement.camera, "ir")

    def __len__(self) -> int:
        return len(self.scores)

    def to_list(self, ir: bool = False) -> list[dict[str, Any]]:
        """Plain values, ready for JSON. With `ir`, each place is also given in the thermal frame's pixels."""
        columns = {
            "box": self.boxes.astype(float).round(3).tolist(),
            "score": self.scores.astype(float).round(5).tolist(),
            "class_id": self.class_ids.tolist(),
            "label": self.labels,
            **self._shapes(self._visible),
        }
        if self.track_ids is not None:
            columns["track_id"] = [None if track == NO_TRACK else track for track in self.track_ids.tolist()]
        if ir:
            columns["ir_box"] = self.ir_boxes.astype(float).round(3).tolist()
            columns |= {f"ir_{name}": values for name, values in self._shapes("ir").items()}
        return [dict(zip(columns, values)) for values in zip(*columns.values())]

    def draw(self, picture: np.ndarray, ir: bool = False, labels: bool = True) -> np.ndarray:
        """A B, G, R copy of the 8-bit visible frame, or with `ir` of the thermal one, with the objects on it."""
        captions = [f"{label} {score:.2f}" for label, score in zip(self.labels, self.scores)]
        if self.track_ids is not None:
            tracks = self.track_ids.tolist()
            captions = [text if track == NO_TRACK else f"#{track} {text}" for text, track in zip(captions, tracks)]
        camera = "ir" if ir else self._visible
        boxes = self.ir_boxes if ir else self.boxes
        canvas = draw_boxes(picture, boxes, self.class_ids, captions if labels else [], self._corners_on(camera))
        self._draw_shapes(canvas, camera)
        return canvas

    @property
    def _visible(self) -> str:
        """The camera whose pixels `boxes` is in."""
        return "rgb" if self.placement.rgb_size else self.placement.camera

    def _corners_on(self, camera: str) -> np.ndarray | None:
        """What another task draws in place of the upright boxes."""
        return None

    def _shapes(self, camera: str) -> dict[str, list[Any]]:
        """What another task adds to each object's plain values."""
        return {}

    def _draw_shapes(self, canvas: np.ndarray, camera: str) -> None:
        """What another task adds to the picture."""
