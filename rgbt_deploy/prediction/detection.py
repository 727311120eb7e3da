"""Running an engine over one source, or several."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.prediction.camera import Camera
from rgbt_deploy.prediction.realign import SHARE_OF_A_CORE, Realigner
from rgbt_deploy.prediction.results import StreamResult
from rgbt_deploy.prediction.tracking.tracker import Tracker
from rgbt_deploy.prediction.turns import Turns
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.sources.address import SourceName, address_of
from rgbt_deploy.sources.base import SENSORS, FramePair, PairedSource
from rgbt_deploy.sources.opening import open_source
from rgbt_deploy.spec.rig import Rig, as_rig
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.selection import KEYWORDS, Classes, Conf, Selection, checked_selection
from rgbt_deploy.typos import refuse_unknown


def source_for(engine: RGBTEngine, rgb: SourceName | None, ir: SourceName | None, **options: Any) -> PairedSource:
    """`open_source`, set up for an engine: its pixel format, its rig's sizes, and lone frames if it can use them."""
    given = {name: value for name, value in options.items() if value is not None}
    spec = replace(engine.spec, thermal=engine.spec.thermal.changed(given.get("thermal")))
    defaults: dict[str, Any] = {
        "allow_missing": spec.missing_sensor and len(spec.inputs) == 2,
        "rgb_format": engine.channel_order,
        "ir_bits": spec.thermal.ir_bits,
    }
    rig = as_rig(given.get("rig")) or spec.rig
    for sensor in SENSORS:
        if isinstance(rig, Rig) and f"{sensor}_crop" not in given:
            defaults[f"{sensor}_size"] = rig.size(sensor)
    if not spec.takes_raw_counts and ir is not None and address_of(ir, "ir").kind in ("image", "folder"):
        defaults["ir_bits"] = 8
    return open_source(rgb, ir, **defaults | given)


def _overlapped(engine: RGBTEngine, camera: Camera, selection: Selection) -> Iterator[StreamResult]:
    waiting: deque[FramePair] = deque()

    def pairs() -> Iterator[Pair | None]:
        for frames in camera.source:
            waiting.append(frames)
            yield camera.checked(frames)

    for found in engine.stream(pairs(), **selection.keywords()):
        yield camera.result(waiting.popleft(), found)


def _one_by_one(engine: RGBTEngine, camera: Camera, selection: Selection) -> Iterator[StreamResult]:
    """Not `stream`: a result must never wait behind the next frame, which may be long in coming."""
    for frames in camera.source:
        if pair := camera.checked(frames):
            (found,) = engine.run_batch([pair], selection)
            yield camera.result(frames, found)


def _in_turns(engine: RGBTEngine, cameras: Sequence[Camera], selection: Selection) -> Iterator[StreamResult]:
    with closing(Turns(cameras)) as turns:
        while taken := turns.take(engine.spec.batch):
            batch = []
            for camera, frames in taken:
                try:
                    if pair := camera.checked(frames):
                        batch.append((camera, frames, pair))
                except InputError as error:
                    turns.give_up(camera, error)
            results = engine.run_batch([pair for _, _, pair in batch], selection) if batch else []
            for (camera, frames, _), found in zip(batch, results):
                yield camera.result(frames, found)
    if turns.errors:
        raise turns.errors[0]


def detect(
    engine: RGBTEngine,
    source: PairedSource | Mapping[str, PairedSource],
    *,
    conf: Conf = 0.25,
    iou: float | None = None,
    max_det: int = 300,
    classes: Classes = None,
    agnostic: bool = False,
    multi_label: bool = False,
    tile: bool = False,
    track: bool = False,
    realign: bool = False,
    **unknown: Any,
) -> Iterator[StreamResult]:
    """The objects in each pair of a source, or of several by name, which take turns.

    track: whether to follow each source's objects from pair to pair.
    realign: whether to measure and correct the shift and scale that remain between each source's cameras.
    """
    refuse_unknown(unknown, [*KEYWORDS, "track", "realign"])
    selection = checked_selection(engine.spec, conf, iou, max_det, classes, agnostic, multi_label, tile, {})
    if track and not task_of(engine.spec).has_boxes:
        raise InputError(f"{engine.spec.model} finds no objects, so there is nothing to track.")
    if realign and len(engine.spec.inputs) < 2:
        raise InputError(f"{engine.spec.model} reads one sensor, so there is nothing to realign.")
    sources = source if isinstance(source, Mapping) else {None: source}
    if not sources or not all(isinstance(each, PairedSource) for each in sources.values()):
        raise InputError("source is not an open source. Pass one from source_for, or a dictionary of them by name.")
    if len(set(sources.values())) < len(sources):
        raise InputError("Two names have the same source. Open one for each rig.")

    cameras = []
    for name, each in sources.items():
        realigner = Realigner(SHARE_OF_A_CORE / len(sources)) if realign else None
        cameras.append(Camera(engine, each, name, Tracker() if track else None, realigner))
    if isinstance(source, Mapping):
        return _in_turns(engine, cameras, selection)
    return (_one_by_one if source.live else _overlapped)(engine, cameras[0], selection)
