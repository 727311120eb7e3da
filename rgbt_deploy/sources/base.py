"""What every kind of source gives and takes."""

import inspect
import logging
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rgbt_deploy.files import PathLike
from rgbt_deploy.forks import ForkAware, never_free
from rgbt_deploy.frames.formats import BGR, PixelFormat, as_bgr, format_named
from rgbt_deploy.frames.names import Words
from rgbt_deploy.frames.pairing import PairBy
from rgbt_deploy.frames.swap import swap_evidence
from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.pairing import Stamped
from rgbt_deploy.spec.rig import Rig, as_rig
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import ThermalChange

log = logging.getLogger("rgbt_deploy.sources")

SENSORS = ("rgb", "ir")
MAX_OFFSET = 3600
MAX_LIVE_OFFSET = 5  # the earlier camera's frames wait in memory for this long
State = Literal["ok", "frozen", "stalled", "reconnecting", "absent", "unused"]
Crop = tuple[int, int, int, int]  # x, y, width, height


def _is_crop(crop: Any) -> bool:
    whole = isinstance(crop, Sequence | np.ndarray) and all(isinstance(value, Integral) for value in crop)
    return whole and len(crop) == 4 and min(crop[:2]) >= 0 and min(crop[2:]) > 0


def _cropped(frame: np.ndarray | None, crop: Crop | None, sensor: str) -> np.ndarray | None:
    if frame is None or crop is None:
        return frame
    x, y, width, height = crop
    if x + width > frame.shape[1] or y + height > frame.shape[0]:
        raise SourceError(
            f"{sensor}_crop reaches x {x + width} and y {y + height}, but the frame is {frame.shape[1]} wide and "
            f"{frame.shape[0]} high. Pass x, y, width and height of a part of it."
        )
    return frame[y : y + height, x : x + width]


@dataclass(frozen=True)
class SourceOptions:
    """Times are in seconds, and sizes are (height, width)."""

    tolerance: float = 0.05  # the most that a pair's frames may be apart
    offset: float = 0  # added to the thermal frames' times
    allow_missing: bool = False  # while one live sensor is down, give the other's frames alone
    timeout: float = 30  # give up after this long without a live pair
    ir_bits: int | None = None  # by default 16 for a camera, and a radiometric JPEG's raw counts
    check_frozen: bool | None = None  # by default, unless the frames come over a network
    rgb_size: Size | None = None  # what to ask a camera for
    ir_size: Size | None = None
    rgb_rate: float | None = None  # frames per second, of a video that has no timestamps
    ir_rate: float | None = None
    check_swap: bool = True  # whether to refuse sources that are plainly the wrong way round
    pair_by: PairBy | None = None  # for folders: your words for visible and thermal, or a file that lists the pairs
    rgb_crop: Crop | None = None  # the part of each frame to use
    ir_crop: Crop | None = None
    rgb_format: str = "bgr"  # what to ask a visible camera or pipeline for, like "nv12"; see RGBTEngine's channel_order
    rig: Rig | PathLike | None = None  # for `detect`, in place of the engine's
    thermal: ThermalChange = None  # likewise

    def __post_init__(self) -> None:
        ranges = {"tolerance": (0, 2), "offset": (-MAX_OFFSET, MAX_OFFSET), "timeout": (0.01, float("inf"))}
        for name, (low, high) in ranges.items():
            if not (isinstance(value := getattr(self, name), int | float) and low <= value <= high):
                raise SourceError(f"{name} is {value!r}. Pass seconds, from {low} to {high}.")
        for name in ("rgb_rate", "ir_rate"):
            if (rate := getattr(self, name)) is not None and not (isinstance(rate, int | float) and 0 < rate <= 1000):
                raise SourceError(f"{name} is {rate!r}. Pass frames per second, up to 1000.")
        if self.ir_bits not in (None, 8, 16):
            raise SourceError(f"ir_bits is {self.ir_bits!r}. Pass 8 or 16.")
        for name in ("rgb_size", "ir_size"):
            if (size := getattr(self, name)) is not None and (np.shape(size) != (2,) or min(size) < 1):
                raise SourceError(f"{name} is {size!r}. Pass height and width, like 1080 1920.")
        for name in ("rgb_crop", "ir_crop"):
            if (crop := getattr(self, name)) is not None and not _is_crop(crop):
                raise SourceError(f"{name} is {crop!r}. Pass x, y, width and height in whole pixels, like 0 0 640 512.")
        format_named(self.rgb_format, "rgb_format")
        object.__setattr__(self, "rig", as_rig(self.rig))

    @property
    def format(self) -> PixelFormat:
        """Frames that are to be cropped come as B, G, R."""
        format = format_named(self.rgb_format)
        return BGR if format.layout == "three" or self.rgb_crop is not None else format


@dataclass(frozen=True, eq=False)
class FramePair:
    """Unpacks as (rgb, ir), so that `engine.infer(*pair)` and `engine.stream(source)` take it."""

    rgb: np.ndarray | None
    ir: np.ndarray | None
    states: Mapping[str, State]
    time: float | None = None  # of capture: Unix time if live, seconds from the start of a video, None for images
    skew: float | None = None  # the thermal frame's time less the visible one's, after the offset
    files: Mapping[str, Path] = field(default_factory=dict)  # for images
    name: Path | None = None  # for images: the path below the source's folder
    format: PixelFormat = BGR  # of `rgb`, unless that has three channels: then it is B, G, R

    @property
    def bgr(self) -> np.ndarray | None:
        """The visible frame as B, G, R, converted now if need be."""
        return None if self.rgb is None else as_bgr(self.rgb, self.format)

    def __iter__(self) -> Iterator[np.ndarray | None]:
        return iter((self.rgb, self.ir))

    @classmethod
    def of(cls, frames: Mapping[str, Stamped], states: Mapping[str, State], epoch: float = 0) -> "FramePair":
        rgb, ir = map(frames.get, SENSORS)
        skew = ir.time - rgb.time if rgb and ir else None
        time = frames["rgb" if rgb else "ir"].time + epoch
        return cls(rgb.image if rgb else None, ir.image if ir else None, states, time, skew)


def steady_states(present: Iterable[str]) -> dict[str, State]:
    return {sensor: "ok" if sensor in present else "absent" for sensor in SENSORS}


class PairedSource(ForkAware):
    """An iterator of FramePair, from `open_source`. Close it, or use it in a `with` block."""

    live = False
    length: int | None = None  # pairs expected, where known
    rate: float | None = None  # pairs per second of a recording

    def __init__(self, addresses: Mapping[str, Address], options: SourceOptions) -> None:
        self._addresses = addresses
        self.options = options
        self._format = options.format
        self.stopped = False
        self.overtaken = 0  # pairs that a newer one replaced, while they waited for a shared engine
        self.notes: list[str] = []  # what ended early, or was left out
        self._pairs = self._read()
        self._reading = threading.RLock()
        self._swap_unchecked = options.check_swap
        self._inherited = False  # from a parent process that had begun to read it
        self._watch_forks()

    def _read(self) -> Generator[FramePair, None, None]:
        raise NotImplementedError

    def _release(self) -> None:
        pass

    @property
    def dropped(self) -> dict[str, int]:
        """Each sensor's frames that were in no pair."""
        return dict.fromkeys(SENSORS, 0)

    @property
    def stem(self) -> str:
        """For the name of a file of results."""
        first = next(iter(self._addresses.values()))
        return Path(first.target).stem if first.kind == "video" else "video"

    def inputs(self) -> Iterator[Any]:
        """What it reads, for `guard_outputs`."""
        yield from (address.target for address in self._addresses.values())

    def stop(self) -> None:
        """End the iteration soon. Safe from any thread, and from a signal handler."""
        self.stopped = True

    def close(self) -> None:
        """Stop, and release the cameras or files. From another thread, it waits for the read that is under way."""
        self.stop()
        with self._reading:
            running = inspect.getgeneratorstate(self._pairs) == inspect.GEN_RUNNING  # this is a signal handler
            if not (running or self._inherited):
                self._pairs.close()
                self._release()

    def _in_child(self) -> None:
        self._reading = threading.RLock()
        if inspect.getgeneratorstate(self._pairs) in (inspect.GEN_RUNNING, inspect.GEN_SUSPENDED):
            self._inherited = True
            never_free(self)

    def _check_swap(self, rgb: np.ndarray, ir: np.ndarray) -> None:
        visible = self._addresses["rgb"]
        thermal = self._addresses.get("ir", visible)
        if evidence := swap_evidence([(rgb, ir)], Words().swapped(visible.shown, thermal.shown)):
            both = f"The two crops of {visible}" if thermal is visible else f"{visible} and {thermal}"
            raise SourceError(
                f"{both} look swapped: {evidence}. Exchange them, or if they are right, pass "
                "check_swap=False (--no-check-swap)."
            )

    def _views(self, pair: FramePair) -> FramePair:
        """The parts of the frames that the crops name. With one source and two crops, its frame holds both views."""
        options = self.options
        if options.ir_crop is not None and "ir" not in self._addresses:
            files = dict.fromkeys(SENSORS, pair.files["rgb"]) if pair.files else {}
            skew = None if pair.time is None else 0.0
            pair = replace(pair, ir=pair.rgb, states=dict.fromkeys(SENSORS, pair.states["rgb"]), skew=skew, files=files)
        rgb = _cropped(pair.rgb, options.rgb_crop, "rgb")
        ir = _cropped(pair.ir, options.ir_crop, "ir")
        return replace(pair, rgb=rgb, ir=ir)

    def __iter__(self) -> "PairedSource":
        return self

    def __next__(self) -> FramePair:
        try:
            with self._reading:
                if self.stopped:
                    raise StopIteration
                if self._inherited:
                    raise SourceError("This source was being read before the process forked. Open it in the child.")
                pair = next(self._pairs)
            if self._format is not BGR:
                pair = replace(pair, format=self._format)
            if self.options.rgb_crop is not None or self.options.ir_crop is not None:
                pair = self._views(pair)
            if self._swap_unchecked and pair.rgb is not None and pair.ir is not None:
                self._swap_unchecked = False
                self._check_swap(as_bgr(pair.rgb, pair.format), pair.ir)
            return pair
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "PairedSource":
        return self

    def __exit__(self, *_error: Any) -> None:
        self.close()
