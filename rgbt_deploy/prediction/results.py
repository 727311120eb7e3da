"""What `detect` gives for each pair."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rgbt_deploy.frames.draw import draw_boxes, side_by_side
from rgbt_deploy.frames.prepare import thermal_picture
from rgbt_deploy.prediction.tracking.tracker import Tracker
from rgbt_deploy.registration.drift import Correction
from rgbt_deploy.sources.base import SENSORS, FramePair, State
from rgbt_deploy.spec.thermal import ThermalMapping
from rgbt_deploy.tasks.results import Detections

RESULT_VERSION = 1


@dataclass(frozen=True, eq=False)
class StreamResult:
    index: int
    pair: FramePair
    found: Detections
    thermal: ThermalMapping
    camera: str | None = None  # its name, where there are several
    tracker: Tracker | None = None  # that camera's, for its `summary` and `counts`
    correction: Correction | None = None  # with `realign`: the error of the rig that was undone for this pair

    @property
    def time(self) -> float | None:
        return self.pair.time

    @property
    def states(self) -> Mapping[str, State]:
        return self.pair.states

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        pair = self.pair
        rounded = self.correction and {name: round(value, 3) for name, value in self.correction._asdict().items()}
        return {
            "version": RESULT_VERSION,
            **({} if self.camera is None else {"camera": self.camera}),
            "index": self.index,
            **{sensor: str(path) for sensor, path in pair.files.items()},
            **{
                name: round(value, 6) for name, value in (("time", pair.time), ("skew", pair.skew)) if value is not None
            },
            **({"correction": rounded} if self.correction else {}),
            "states": dict(pair.states),
            "detections": self.found.to_list(ir=bool(self.found.placement.ir_size)),
        }

    def picture(self, labels: bool = True) -> np.ndarray:
        """Both frames side by side with the boxes on them, in B, G, R. A sensor that is down is black."""
        found = self.found
        panels = []
        for sensor, frame in zip(SENSORS, (self.pair.bgr, self.pair.ir)):
            size = getattr(found.placement, f"{sensor}_size")
            if frame is not None and sensor == "ir":
                frame = thermal_picture(frame, 3, self.thermal)
            elif frame is None and size and self.states[sensor] != "absent":
                frame = np.zeros(size, np.uint8)
            if frame is not None and size:
                panels.append(found.draw(frame, ir=sensor == "ir", labels=labels))
            elif frame is not None:
                panels.append(draw_boxes(frame, found.boxes[:0], found.class_ids[:0], []))
        return side_by_side(panels)
