"""RGBTEngine: frames in, boxes out, for every kind of model file."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from time import perf_counter
from typing import Any

import numpy as np

from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.forks import ForkAware, never_free
from rgbt_deploy.frames.formats import format_named
from rgbt_deploy.frames.pair import Pair, PairMaker
from rgbt_deploy.frames.probe import probe_pair
from rgbt_deploy.hub import model_file
from rgbt_deploy.machine import parse_device
from rgbt_deploy.runtime.backends import choose_backend, open_model
from rgbt_deploy.runtime.backends.base import Request
from rgbt_deploy.runtime.pipeline import Pipeline
from rgbt_deploy.runtime.reference import Reference
from rgbt_deploy.runtime.tiles import run_tiled
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig, as_rig
from rgbt_deploy.spec.sizes import Size, as_imgsz
from rgbt_deploy.spec.thermal import ThermalChange
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.base import Kept
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.selection import Classes, Conf, Selection, checked_selection
from rgbt_deploy.typos import refuse_unknown

ENGINE_OPTIONS = ("device", "backend", "channel_order", "rig", "thermal", "imgsz", "modality", "check")


class RGBTEngine(ForkAware):
    """Runs a .engine (TensorRT), .rgbt (native CUDA), .onnx (ONNX Runtime) or .pt (PyTorch) file, from any thread.

    path: the file, or hf://OWNER/REPOSITORY/FILE.
    device: "auto", "cpu", "cuda" or "cuda:N".
    backend: "openvino" runs an .onnx file on the CPU in OpenVINO, in place of "onnxruntime".
    channel_order: of colour arrays: "bgr" (OpenCV's), "rgb", "bgra", "rgba", or for the visible frame "nv12", "yuyv" or
        "uyvy", each also as "nv12-709". Files and PIL images know their own.
    rig: a Rig, the path of a rig file, or "same-view", in place of the one that the model carries.
    thermal: a ThermalMapping in place of the model's, or a dictionary of the fields to change in it.
    imgsz, modality: for a .pt file only; a long side or (H, W), and see `load_model`.
    check: whether to compare an export with the reference output inside it, as it loads.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        device: str = "auto",
        backend: str | None = None,
        channel_order: str = "bgr",
        rig: Rig | PathLike | None = None,
        thermal: ThermalChange = None,
        imgsz: int | Size | None = None,
        modality: str | None = None,
        check: bool = True,
        **unknown: Any,
    ) -> None:
        refuse_unknown(unknown, ENGINE_OPTIONS)
        self._format = format_named(channel_order)
        given_rig = as_rig(rig)
        self.channel_order = channel_order.lower()
        self._lock = threading.RLock()
        self._why_closed = "is closed. Open a new RGBTEngine"
        kind, ordinal = parse_device(device)
        self.path = model_file(path)
        chosen = choose_backend(self.path, backend)
        loaded = open_model(chosen, Request(self.path, kind, ordinal or 0, as_imgsz(imgsz), modality))
        self.backend = chosen.name
        self.device = loaded.pipeline.device
        self._pipeline: Pipeline | None = loaded.pipeline
        try:
            stored = loaded.spec
            self.spec = replace(stored, rig=given_rig or stored.rig, thermal=stored.thermal.changed(thermal))
            if check and loaded.reference and (mismatch := self.mismatch(loaded.reference)):
                raise ModelFileError(
                    f"{path} does not compute what its source did: {mismatch}. It is damaged, or this machine's "
                    "runtime gets it wrong. Export it again here, or use another format."
                )
        except BaseException:
            self.close()
            raise
        self._watch_forks()

    @property
    def spec(self) -> ModelSpec:
        return self._pairs.spec

    @spec.setter
    def spec(self, spec: ModelSpec) -> None:
        self._task = task_of(spec)
        self._pairs = PairMaker(spec, self._format)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.spec.class_names

    def infer(
        self,
        rgb: Any,
        ir: Any = None,
        conf: Conf = 0.25,
        iou: float | None = None,
        max_det: int = 300,
        classes: Classes = None,
        *,
        agnostic: bool = False,
        multi_label: bool = False,
        tile: bool = False,
        **unknown: Any,
    ) -> Detections:
        """Detect objects in one pair. Each frame is an array, a device array, a path or a PIL image."""
        spec = self.spec
        selection = checked_selection(spec, conf, iou, max_det, classes, agnostic, multi_label, tile, unknown)
        pair = self._pair(rgb, ir)
        if tile or selection.class_conf:
            return self.run_batch([pair], selection)[0]
        with self._lock:
            (kept,) = self._open().run([pair], selection)
            return self._task.result(spec, kept, pair.placement, selection)

    def infer_batch(
        self,
        rgbs: Iterable[Any] | None,
        irs: Iterable[Any] | None = None,
        *,
        conf: Conf = 0.25,
        iou: float | None = None,
        max_det: int = 300,
        classes: Classes = None,
        agnostic: bool = False,
        multi_label: bool = False,
        tile: bool = False,
        **unknown: Any,
    ) -> list[Detections]:
        """Detect objects in any number of pairs."""
        selection = checked_selection(self.spec, conf, iou, max_det, classes, agnostic, multi_label, tile, unknown)
        frames = _zip_frames(rgbs, irs)
        found = []
        for start in range(0, len(frames), self.spec.batch):
            batch = frames[start : start + self.spec.batch]
            pairs = [self._numbered_pair(index, pair) for index, pair in enumerate(batch, start)]
            found += self.run_batch(pairs, selection)
        return found

    def run_batch(self, pairs: Sequence[Pair], selection: Selection) -> list[Detections]:
        """For the rest of this package: one batch of checked pairs, each of which may have its own rig."""
        with self._lock:
            pipeline = self._open()
            wider = selection.before_class_conf()
            if selection.tile:  # lazily, since what a pipeline keeps lasts only until its next call
                kept: Iterable[Kept] = (run_tiled(pipeline, self.spec, pair, wider) for pair in pairs)
            else:
                kept = pipeline.run(pairs, wider)
            return [self._result(own, pair, selection) for pair, own in zip(pairs, kept)]

    def stream(
        self,
        pairs: Iterable[Any],
        *,
        conf: Conf = 0.25,
        iou: float | None = None,
        max_det: int = 300,
        classes: Classes = None,
        agnostic: bool = False,
        multi_label: bool = False,
        tile: bool = False,
        **unknown: Any,
    ) -> Iterator[Detections]:
        """Detect objects in each (rgb, ir), in order, uploading the next pair while the GPU works on this one.

        A source that is slower than the network, like a live camera, gets each result before it is asked for the
        next pair, since reading ahead would only delay that result.
        """
        selection = checked_selection(self.spec, conf, iou, max_det, classes, agnostic, multi_label, tile, unknown)
        return self._stream(enumerate(pairs), selection)

    def predictions(self, rgb: Any, ir: Any = None) -> np.ndarray:
        """The network's raw (4 + classes, anchors) output for one pair, in the pixels of its input."""
        return self.outputs(rgb, ir)["predictions"]

    def outputs(self, rgb: Any, ir: Any = None) -> dict[str, np.ndarray]:
        """Every raw output that the spec names. Only segmentation has more than `predictions`."""
        return {port.name: output for port, output in zip(self.spec.outputs, self._outputs(self._pair(rgb, ir)))}

    def mismatch(self, reference: Reference) -> str | None:
        """How this engine's output differs from a reference, if by more than rounding."""
        predictions, extras = self._task.comparable(self.spec, self._outputs(probe_pair(self.spec, reference.seed)))
        return reference.mismatch(predictions, self.spec.precision, extras)

    def stage_times(
        self,
        rgb: Any,
        ir: Any = None,
        repeats: int = 100,
        *,
        conf: Conf = 0.25,
        iou: float | None = None,
        max_det: int = 300,
        classes: Classes = None,
        agnostic: bool = False,
        multi_label: bool = False,
        tile: bool = False,
        **unknown: Any,
    ) -> dict[str, list[float]]:
        """Seconds taken by each stage of `infer` on its own, `repeats` times."""
        selection = checked_selection(self.spec, conf, iou, max_det, classes, agnostic, multi_label, tile, unknown)
        with self._lock:
            return self._open().stage_times(self._pair(rgb, ir), selection, repeats)

    def frame_buffer(self, shape: Sequence[int], dtype: Any = np.uint8) -> np.ndarray:
        """An array for a camera to write frames into. On a GPU it is pinned memory, which uploads fastest."""
        with self._lock:
            return self._open().frame_buffer(tuple(shape), np.dtype(dtype))

    def close(self) -> None:
        """Free all that the engine holds. Results and frame buffers stay valid."""
        with self._lock:
            pipeline = self._pipeline
            self._pipeline = None
            if pipeline is not None:
                pipeline.close()

    def __enter__(self) -> "RGBTEngine":
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"RGBTEngine({str(self.path)!r}: {self.spec.model}, {self.backend} on {self.device})"

    def _before_fork(self) -> None:
        self._lock.acquire()  # so that the child's copy is not caught in the middle of a call

    def _in_parent(self) -> None:
        self._lock.release()

    def _in_child(self) -> None:
        self._lock = threading.RLock()
        if self._pipeline is not None:
            never_free(self._pipeline, dict(vars(self._pipeline)))
            if self.device != "cpu":
                self._pipeline = None
                self._why_closed = (
                    "was opened before the process forked, which CUDA does not allow. Open it in the child"
                )

    def _open(self) -> Pipeline:
        if self._pipeline is None:
            raise InputError(f"The engine for {self.path} {self._why_closed}.")
        return self._pipeline

    def _pair(self, rgb: Any, ir: Any) -> Pair:
        return self._pairs.make(rgb, ir)

    def _numbered_pair(self, index: int, frames: Any) -> Pair:
        if isinstance(frames, Pair):
            return frames
        try:
            rgb, ir = frames
        except (TypeError, ValueError):
            raise InputError(f"Pair {index} is a {type(frames).__name__}. Pass (rgb, ir) tuples.") from None
        try:
            return self._pair(rgb, ir)
        except InputError as error:
            raise InputError(f"Pair {index}: {error}") from error

    def _result(self, kept: Kept, pair: Pair, selection: Selection) -> Detections:
        return self._task.result(self.spec, kept.above_class_conf(selection), pair.placement, selection)

    def _outputs(self, pair: Pair) -> list[np.ndarray]:
        with self._lock:
            return [output[0] for output in self._open().outputs([pair])]

    def _submit(self, pair: Pair, selection: Selection) -> Callable[[], Detections]:
        """Start on a pair. The function that is returned waits for its result."""
        if selection.tile:
            return self.run_batch([pair], selection).pop
        with self._lock:
            pending = self._open().submit([pair], selection.before_class_conf())

        def collect() -> Detections:
            with self._lock:
                self._open()
                (kept,) = pending()
                return self._result(kept, pair, selection)

        return collect

    def _stream(self, source: Iterator[tuple[int, Any]], selection: Selection) -> Iterator[Detections]:
        in_flight: deque[Callable[[], Detections]] = deque()  # one pair while the source is read, and two just after
        latency = 0.0  # from frames to boxes, as last seen with no other pair in flight
        try:
            while True:
                asked = perf_counter()
                try:
                    item = next(source, None)
                    if item is None:
                        break
                    pair = self._numbered_pair(*item)
                    arrived = perf_counter()
                    in_flight.append(self._submit(pair, selection))
                except Exception:
                    if in_flight:  # a bad pair must not cost the result of the good one before it
                        yield in_flight.popleft()()
                    raise

                alone = len(in_flight) == 1
                if not alone:
                    yield in_flight.popleft()()

                source_is_slower = arrived - asked >= latency
                if source_is_slower or self.device == "cpu":  # reading ahead would only delay this result
                    found = in_flight.popleft()()
                    if alone:
                        latency = perf_counter() - arrived
                    yield found

            if in_flight:
                yield in_flight.popleft()()
        finally:
            if in_flight and self._pipeline is not None:  # abandoned midway: give the buffers back
                in_flight.popleft()()


def _as_list(frames: Any, name: str) -> list[Any]:
    if isinstance(frames, str) or not isinstance(frames, Iterable | None):
        raise InputError(f"{name} is a {type(frames).__name__}. Pass a list of frames; infer takes a single pair.")
    return [] if frames is None else list(frames)


def _zip_frames(rgbs: Any, irs: Any) -> list[tuple[Any, Any]]:
    """Either list may be None, for a sensor that is missing throughout."""
    visible = _as_list(rgbs, "rgbs")
    thermal = _as_list(irs, "irs")
    if rgbs is not None and irs is not None and len(visible) != len(thermal):
        raise InputError(f"rgbs has {len(visible)} frames and irs has {len(thermal)}. Pass one of each per pair.")
    return list(zip_longest(visible, thermal))
