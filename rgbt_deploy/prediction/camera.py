"""All that `detect` keeps for one source: its rig, its frames' sizes and its tracks."""

from collections import deque
from dataclasses import replace

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.formats import CameraFrame
from rgbt_deploy.frames.pair import Pair, PairMaker
from rgbt_deploy.prediction.realign import Realigner
from rgbt_deploy.prediction.results import StreamResult
from rgbt_deploy.prediction.tracking.tracker import Tracker
from rgbt_deploy.registration.drift import Correction
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.sources.base import SENSORS, FramePair, PairedSource, log
from rgbt_deploy.spec.rig import as_rig
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.results import Detections

MAX_REFUSED = 20  # live pairs in a row; any more are no passing fault
STILLS_RATE = 30  # images have no times, so tracking takes them for a video of this rate
_DARK = 25  # the mean level below which a visible frame has too little to follow the camera by


class Camera:
    def __init__(
        self,
        engine: RGBTEngine,
        source: PairedSource,
        name: str | None,
        tracker: Tracker | None,
        realigner: Realigner | None,
    ) -> None:
        self._realigner = realigner
        self.source = source
        self.name = name
        self._tracker = tracker
        self._path = engine.path
        options = source.options
        rig = as_rig(options.rig) or engine.spec.rig
        self._spec = replace(engine.spec, rig=rig, thermal=engine.spec.thermal.changed(options.thermal))
        self._pairs = PairMaker(self._spec, options.format)
        self._unread = [sensor for sensor in SENSORS if not self._spec.channels(sensor)]
        self._sizes: dict[str, Size] = {}
        self._refused = 0
        self._count = 0
        self._corrections: deque[Correction] = deque()  # of the pairs that are under way

    def checked(self, frames: FramePair) -> Pair | None:
        """None for a live pair that is passed over: a camera may give a few frames of another size as it starts."""
        visible = frames.rgb
        thermal = frames.ir
        if not self._pairs.format.bgr:  # a source's three channels are B, G, R, even beside R, G, B, A
            visible, thermal = (
                frame[..., ::-1] if frame is not None and frame.shape[2:] == (3,) else frame for frame in frames
            )
        try:
            pair = self._pairs.make(visible, thermal)
        except InputError as error:
            self._refused += 1
            if self.source.live and self._refused <= MAX_REFUSED:
                return None
            where = " and ".join(map(str, frames.files.values())) or f"Pair {self._count}"
            raise InputError(f"{where}: {error}") from error
        self._refused = 0
        if self._realigner:
            self._corrections.append(self._realigner.correction)
            if rig := self._realigner.update(pair):
                self._pairs.change_rig(rig)
        return pair

    def result(self, frames: FramePair, found: Detections) -> StreamResult:
        for sensor in self._unread:
            if frames.states[sensor] != "absent":
                frames = replace(frames, states={**frames.states, sensor: "unused"})
                if self._count == 0:
                    log.warning("%s has no %s input, so those frames are drawn on, but not used.", self._path, sensor)
        found = self._in_last_sizes(found)
        if self._tracker:
            time = frames.time
            if time is None:
                time = self._count / (self.source.options.rgb_rate or STILLS_RATE)
            frame, sensor = _frame_to_follow(frames)
            self._tracker.update(found, time, frame, sensor=sensor)
        self._count += 1
        correction = self._corrections.popleft() if self._realigner else None
        return StreamResult(self._count - 1, frames, found, self._spec.thermal, self.name, self._tracker, correction)

    def _in_last_sizes(self, found: Detections) -> Detections:
        """Without a rig the engine cannot know a missing frame's size, and boxes would jump to the other's pixels."""
        placement = found.placement
        for sensor in SENSORS:
            if size := getattr(placement, f"{sensor}_size"):
                self._sizes[sensor] = size
        if (placement.rgb_size and placement.ir_size) or len(self._sizes) < 2:
            return found
        known = replace(placement, rgb_size=self._sizes["rgb"], ir_size=self._sizes["ir"])
        return replace(found, boxes=known.convert(found.boxes, placement.camera, "rgb"), placement=known)


def _frame_to_follow(frames: FramePair) -> tuple[np.ndarray | None, str]:
    visible = frames.rgb
    if visible is not None and frames.format.holds(visible.shape):
        visible = CameraFrame(visible, frames.format).luma()
    if visible is None or (frames.ir is not None and visible[::32, ::32].mean() < _DARK):
        return frames.ir, "ir"
    return visible, "rgb"
