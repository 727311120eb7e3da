"""RGBTEngine: frames in, boxes out, for every kind of model file."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.forks import ForkAware, never_free
from rgbt_deploy.frames.pair import Pair, PairMaker
from rgbt_deploy.frames.probe import probe_pair
from rgbt_deploy.runtime.backends import Request, open_model
from rgbt_deploy.runtime.pipeline import Pending, Pipeline
from rgbt_deploy.runtime.reference import Reference
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig, as_rig
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import ThermalChange
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.base import Kept
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.selection import Selection

Classes = Iterable[int | str] | int | str | None


class RGBTEngine(ForkAware):
    """Runs a .engine (TensorRT), .rgbt (native CUDA), .onnx (ONNX Runtime) or .pt (PyTorch) file, from any thread.

    device: "auto", "cpu", "cuda" or "cuda:N".
    backend: "openvino" runs an .onnx file on the CPU in OpenVINO, in place of "onnxruntime".
    channel_order: of colour arrays, "bgr" (OpenCV's) or "rgb". Files and PIL images know their own.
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
    ) -> None:
        if str(channel_order).lower() not in ("bgr", "rgb"):
            raise InputError(f"channel_order is {channel_order!r}. Pass 'bgr' or 'rgb'.")
        given_rig = as_rig(rig)
        self.channel_order = channel_order.lower()
        self._lock = threading.RLock()
        self._why_closed = "is closed. Open a new RGBTEngine"
        self.backend, loaded = open_model(Request.of(path, device, imgsz, modality), backend)
        self.path, self.device = Path(path), loaded.pipeline.device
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
        self._pairs = PairMaker(spec)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.spec.class_names

    def infer(
        self,
        rgb: Any,
        ir: Any = None,
        conf: float = 0.25,
        iou: float = 0.7,
        max_det: int = 300,
        classes: Classes = None,
        *,
        agnostic: bool = False,
        multi_label: bool = False,
    ) -> Detections:
        """Detect objects in one pair. Each frame is an array, a device array, a path or a PIL image."""
        selection = Selection(conf, iou, max_det, classes, agnostic, multi_label)  # type: ignore[arg-type]
        spec = self.spec
        pair, selection = self._pair(rgb, ir), selection.checked(spec)
        with self._lock:
            (kept,) = self._open().run([pair], selection)
            return self._task.result(spec, kept, pair.placement, selection)

    def infer_batch(
        self, rgbs: Iterable[Any] | None, irs: Iterable[Any] | None = None, **options: Any
    ) -> list[Detections]:
        """Detect objects in any number of pairs, with `infer`'s options."""
        selection = self._selection(options)
        visible, thermal = _as_list(rgbs, "rgbs"), _as_list(irs, "irs")
        if rgbs is not None and irs is not None and len(visible) != len(thermal):
            raise InputError(f"rgbs has {len(visible)} frames and irs has {len(thermal)}. Pass one of each per pair.")
        frames = list(zip(visible or [None] * len(thermal), thermal or [None] * len(visible)))
        found, step = [], self.spec.batch
        for start in range(0, len(frames), step):
            pairs = [self._numbered_pair(index, pair) for index, pair in enumerate(frames[start : start + step], start)]
            with self._lock:
                found += self._results(self._open().run(pairs, selection), pairs, selection)
        return found

    def stream(self, pairs: Iterable[Any], **options: Any) -> Iterator[Detections]:
        """Detect objects in each (rgb, ir), in order, uploading the next pair while the GPU works on this one.

        A source that is slower than the network, like a live camera, gets each result before it is asked for the
        next pair, since reading ahead would only delay that result.
        """
        return self._stream(enumerate(pairs), self._selection(options))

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

    def stage_times(self, rgb: Any, ir: Any = None, repeats: int = 100, **options: Any) -> dict[str, list[float]]:
        """Seconds taken by each stage of `infer` on its own, `repeats` times."""
        with self._lock:
            return self._open().stage_times(self._pair(rgb, ir), self._selection(options), repeats)

    def frame_buffer(self, shape: Sequence[int], dtype: Any = np.uint8) -> np.ndarray:
        """An array for a camera to write frames into. On a GPU it is pinned memory, which uploads fastest."""
        with self._lock:
            return self._open().frame_buffer(tuple(shape), np.dtype(dtype))

    def close(self) -> None:
        """Free all that the engine holds. Results and frame buffers stay valid."""
        with self._lock:
            pipeline, self._pipeline = self._pipeline, None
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
        return self._pairs.make(rgb, ir, self.channel_order == "bgr")

    def _numbered_pair(self, index: int, frames: Any) -> Pair:
        try:
            rgb, ir = frames
        except (TypeError, ValueError):
            raise InputError(f"Pair {index} is a {type(frames).__name__}. Pass (rgb, ir) tuples.") from None
        try:
            return self._pair(rgb, ir)
        except InputError as error:
            raise InputError(f"Pair {index}: {error}") from error

    def _selection(self, options: dict[str, Any]) -> Selection:
        if unknown := options.keys() - Selection._fields:
            raise InputError(
                f"There is no option {', '.join(unknown)}. The options are: {', '.join(Selection._fields)}."
            )
        return Selection(**options).checked(self.spec)

    def _outputs(self, pair: Pair) -> list[np.ndarray]:
        with self._lock:
            return [output[0] for output in self._open().outputs([pair])]

    def _results(self, kept: Sequence[Kept], pairs: Sequence[Pair], selection: Selection) -> list[Detections]:
        return [self._task.result(self.spec, each, pair.placement, selection) for each, pair in zip(kept, pairs)]

    def _collect(self, pending: Pending, pairs: Sequence[Pair], selection: Selection) -> list[Detections]:
        with self._lock:
            self._open()
            return self._results(pending(), pairs, selection)

    def _stream(self, source: Iterator[tuple[int, Any]], selection: Selection) -> Iterator[Detections]:
        ahead: list[tuple[Pending, list[Pair], Selection]] = []
        work = 0.0  # the time from frames to boxes when nothing overlaps; unknown at first
        try:
            while True:
                asked = perf_counter()
                try:
                    if (item := next(source, None)) is None:
                        break
                    pairs = [self._numbered_pair(*item)]
                    started = perf_counter()
                    with self._lock:
                        ahead.append((self._open().submit(pairs, selection), pairs, selection))
                except Exception:
                    if ahead:  # a bad pair must not cost the result of the good one before it
                        yield from self._collect(*ahead.pop())
                    raise
                overlapped = len(ahead) > 1
                if overlapped:
                    yield from self._collect(*ahead.pop(0))
                if started - asked >= work or self.device == "cpu":
                    found = self._collect(*ahead.pop())
                    work = work if overlapped else perf_counter() - started
                    yield from found
            if ahead:
                yield from self._collect(*ahead.pop())
        finally:
            if ahead and self._pipeline is not None:  # abandoned midway: give the buffers back
                self._collect(*ahead.pop())


def _as_list(frames: Any, name: str) -> list[Any]:
    if isinstance(frames, str) or not isinstance(frames, Iterable | None):
        raise InputError(f"{name} is a {type(frames).__name__}. Pass a list of frames; infer takes a single pair.")
    return [] if frames is None else list(frames)
