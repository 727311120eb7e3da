"""Running an engine over a source."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.draw import draw_boxes, side_by_side
from rgbt_deploy.frames.prepare import thermal_picture
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.sources.address import SourceName, address_of
from rgbt_deploy.sources.base import SENSORS, FramePair, PairedSource, State, log
from rgbt_deploy.sources.opening import open_source
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import ThermalMapping
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.selection import Classes, checked_selection

RESULT_VERSION = 1
MAX_REFUSED = 20  # live pairs in a row; any more are no passing fault


@dataclass(frozen=True, eq=False)
class StreamResult:
    index: int
    pair: FramePair
    found: Detections
    thermal: ThermalMapping

    @property
    def time(self) -> float | None:
        return self.pair.time

    @property
    def states(self) -> Mapping[str, State]:
        return self.pair.states

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        pair = self.pair
        return {
            "version": RESULT_VERSION,
            "index": self.index,
            **{sensor: str(path) for sensor, path in pair.files.items()},
            **{
                name: round(value, 6) for name, value in (("time", pair.time), ("skew", pair.skew)) if value is not None
            },
            "states": dict(pair.states),
            "detections": self.found.to_list(ir=bool(self.found.placement.ir_size)),
        }

    def picture(self, labels: bool = True) -> np.ndarray:
        """Both frames side by side with the boxes on them, in B, G, R. A sensor that is down is black."""
        found = self.found
        panels = []
        for sensor, frame in zip(SENSORS, self.pair):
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


def source_for(engine: RGBTEngine, rgb: SourceName | None, ir: SourceName | None, **options: Any) -> PairedSource:
    """`open_source`, set up for a model: cameras at its rig's sizes, and lone frames if it can work with them."""
    spec = engine.spec
    defaults: dict[str, Any] = {"allow_missing": spec.missing_sensor and len(spec.inputs) == 2}
    for sensor in SENSORS:
        if isinstance(spec.rig, Rig) and options.get(f"{sensor}_crop") is None:
            defaults[f"{sensor}_size"] = getattr(spec.rig, f"{sensor}_size")
    defaults["ir_bits"] = spec.thermal.ir_bits
    if not spec.takes_raw_counts and ir is not None and address_of(ir, "ir").kind in ("image", "folder"):
        defaults["ir_bits"] = 8
    return open_source(rgb, ir, **defaults | {name: value for name, value in options.items() if value is not None})


def _in_last_sizes(found: Detections, sizes: Mapping[str, Size]) -> Detections:
    """Without a rig the engine cannot know a missing frame's size, and boxes would jump to the other's pixels."""
    placement = found.placement
    if (placement.rgb_size and placement.ir_size) or len(sizes) < 2:
        return found
    known = replace(placement, rgb_size=sizes["rgb"], ir_size=sizes["ir"])
    return replace(found, boxes=known.convert(found.boxes, placement.camera, "rgb"), placement=known)


def _overlapped(
    engine: RGBTEngine, pairs: Iterable[FramePair], options: dict[str, Any]
) -> Iterator[tuple[FramePair, Detections]]:
    waiting: deque[FramePair] = deque()

    def remembered() -> Iterator[tuple[Any, Any]]:
        for pair in pairs:
            waiting.append(pair)
            yield _frames(engine, pair)

    try:
        for found in engine.stream(remembered(), **options):
            yield waiting.popleft(), found
    except InputError as error:
        if not (waiting and waiting[0].files):
            raise
        raise InputError(f"{' and '.join(map(str, waiting[0].files.values()))}: {error.__cause__ or error}") from error


def _one_by_one(
    engine: RGBTEngine, pairs: Iterable[FramePair], options: dict[str, Any]
) -> Iterator[tuple[FramePair, Detections]]:
    """Not `stream`: a result must never wait behind the next frame, which may be long in coming."""
    refused = 0
    for pair in pairs:
        try:
            found = engine.infer(*_frames(engine, pair), **options)
        except InputError:  # a camera may give a few frames of another size as it starts
            refused += 1
            if refused > MAX_REFUSED:
                raise
            continue
        refused = 0
        yield pair, found


def _frames(engine: RGBTEngine, pair: FramePair) -> tuple[Any, Any]:
    """Sources give B, G, R, whatever order the engine was opened for."""
    if engine.channel_order == "bgr":
        return pair.rgb, pair.ir
    rgb, ir = (frame[..., ::-1] if frame is not None and frame.ndim == 3 else frame for frame in pair)
    return rgb, ir


def detect(
    engine: RGBTEngine,
    source: PairedSource,
    *,
    conf: float = 0.25,
    iou: float = 0.7,
    max_det: int = 300,
    classes: Classes = None,
    agnostic: bool = False,
    multi_label: bool = False,
    **unknown: Any,
) -> Iterator[StreamResult]:
    """The objects in each of a source's pairs."""
    # Checked now, so that a wrong option is not taken for a garbled frame.
    selection = checked_selection(engine.spec, conf, iou, max_det, classes, agnostic, multi_label, unknown)
    return _detect(engine, source, selection._asdict())


def _detect(engine: RGBTEngine, source: PairedSource, options: dict[str, Any]) -> Iterator[StreamResult]:
    results = _one_by_one(engine, source, options) if source.live else _overlapped(engine, source, options)
    unread = [sensor for sensor in SENSORS if not engine.spec.channels(sensor)]
    sizes: dict[str, Size] = {}
    for index, (pair, found) in enumerate(results):
        for sensor in unread:
            if pair.states[sensor] != "absent":
                pair = replace(pair, states={**pair.states, sensor: "unused"})
                if index == 0:
                    log.warning("%s has no %s input, so those frames are drawn on, but not used.", engine.path, sensor)
        sizes |= {sensor: frame.shape[:2] for sensor, frame in zip(SENSORS, pair) if frame is not None}
        if pair.rgb is None or pair.ir is None:
            found = _in_last_sizes(found, sizes)
        yield StreamResult(index, pair, found, engine.spec.thermal)
