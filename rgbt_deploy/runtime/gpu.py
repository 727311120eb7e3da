"""The GPU pipeline: upload, then one CUDA graph from preprocess to results in host memory, then one wait."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from rgbt_deploy.errors import GPUError
from rgbt_deploy.frames.formats import CameraFrame
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.runtime.cuda import params
from rgbt_deploy.runtime.cuda.device import Device, Stopwatch
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.cuda.frames import FrameBuffer
from rgbt_deploy.runtime.cuda.network import DeviceNetwork
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline
from rgbt_deploy.runtime.cuda.sharing import Sharing, faster_sharing
from rgbt_deploy.runtime.cuda.stages import Stages
from rgbt_deploy.runtime.pipeline import Pending
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import output_shapes
from rgbt_deploy.tasks.base import Kept
from rgbt_deploy.tasks.selection import Selection

Enqueue = Callable[[], Any]
_ITEMS_KEPT = 256
_GRIDS_KEPT = 512


class _Slot:
    """The buffers of one batch in flight. The graph finds them through the parameter block, so all slots share it."""

    def __init__(self, device: Device, batch: int, result_floats: int) -> None:
        self.frames = [(FrameBuffer(device), FrameBuffer(device)) for _ in range(batch)]
        self.params = device.pinned(params.HEADER.size + batch * params.ITEM_BYTES)
        self.params_address = self.params.ctypes.data
        self.results = device.pinned(batch * result_floats * 4).view(np.float32).reshape(batch, -1)
        self.results_address = self.results.ctypes.data
        self.pair_results = list(self.results)
        self.done = device.new_event()


class GPUPipeline:
    """Create it with the device current. It then owns the device."""

    def __init__(self, device: Device, spec: ModelSpec, network: DeviceNetwork, cubin: bytes | None = None) -> None:
        self.device = f"cuda:{device.ordinal}"
        self._device = device
        self._spec = spec
        self._network = network
        self._stages = Stages(device, spec, network, cubin or compile_pipeline(device.gpu.arch).code)
        self._upload_stream = device.new_stream()
        self._stopwatch = Stopwatch(device)
        self._idle: list[_Slot] = []
        self._bound: dict[int, Enqueue] = {}
        self._graphs: dict[tuple[int, bool], Enqueue] = {}
        self._stage_graphs: dict[tuple[int, bool, str], Enqueue] = {}
        self._grids: dict[Any, int] = {}
        self._item = lru_cache(_ITEMS_KEPT)(partial(params.item, spec))
        self._described: tuple = ()  # what the device's parameter block was last written from
        self._form = 0, False  # of that call: its batch, and whether it needs percentiles
        # Last, so that it runs first: nothing may be freed while queued work uses it.
        device.on_close(cu.StreamSynchronize, device.stream)
        self._sharing = self._time_sharing() if device.gpu.integrated else None
        self._capture_graphs()

    def run(self, pairs: Sequence[Pair], selection: Selection) -> list[Kept]:
        with self._device as device:
            slot = self._start(pairs, selection, False)
            self._idle.append(slot)
            cu.StreamSynchronize(device.stream)
        return self._results(slot, len(pairs))

    def run_views(self, pair: Pair, views: Sequence[Placement], selection: Selection) -> list[Kept]:
        kept = []
        with self._device as device:
            slot = self._slot()
            try:
                ((rgb, ir, _, *rest),) = self._stage(slot, [pair], device.stream, False, None)
                for start in range(0, len(views), self._spec.batch):
                    batch = views[start : start + self._spec.batch]
                    self._describe(slot, selection, [(rgb, ir, view, *rest) for view in batch])  # type: ignore[misc]
                    self._launch()
                    cu.StreamSynchronize(device.stream)
                    results = map(self._stages.kept, slot.pair_results[: len(batch)])
                    kept += [Kept(rows.copy(), extras.copy()) for rows, extras, _ in results]
            finally:
                self._drain()
                self._idle.append(slot)
        self._results(slot, 1)  # which lets go of the frames
        return kept

    def submit(self, pairs: Sequence[Pair], selection: Selection) -> Pending:
        with self._device as device:
            slot = self._start(pairs, selection, True)
            cu.EventRecord(slot.done, device.stream)
        return partial(self._collect, slot, len(pairs))

    def outputs(self, pairs: Sequence[Pair]) -> list[np.ndarray]:
        self.run(pairs, Selection(conf=1.0))
        with self._device as device:
            return [
                device.download(self._network.outputs[name], (len(pairs), *shape), np.float32)
                for name, shape in output_shapes(self._spec).items()
            ]

    def stage_times(self, pair: Pair, selection: Selection, repeats: int) -> dict[str, list[float]]:
        self.run([pair], selection)
        slot = self._idle[-1]
        with self._device:
            stages: dict[str, Enqueue] = {"upload": partial(self._upload, slot, [pair], selection, False)}
            stages |= {name: self._stage_graph(*self._form, name) for name in ("preprocess", "network", "postprocess")}
            times = [[self._stopwatch.seconds(stage) for stage in stages.values()] for _ in range(repeats)]
        return dict(zip(stages, map(list, zip(*times))))

    def frame_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        with self._device as device:
            return device.pinned(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def close(self) -> None:
        with suppress(GPUError), self._device:
            self._drain()
            self._graphs.clear()
            self._stage_graphs.clear()
            self._bound.clear()
        self._device.close()
        self._idle.clear()
        self._described = ()

    def _drain(self) -> None:
        with suppress(GPUError):
            cu.StreamSynchronize(self._upload_stream)
            cu.StreamSynchronize(self._device.stream)

    def _time_sharing(self) -> Sharing:
        slot = _Slot(self._device, self._spec.batch, self._stages.result_floats)

        def seconds(pair: Pair, sharing: Sharing) -> float:
            def prepare() -> None:
                self._upload(slot, [pair], Selection(), False)
                self._stages.preprocess(1, False)

            self._sharing = sharing
            return self._stopwatch.seconds(prepare)

        self._idle.append(slot)
        return faster_sharing(self._device, self._spec, seconds)

    def _slot(self) -> _Slot:
        return self._idle.pop() if self._idle else _Slot(self._device, self._spec.batch, self._stages.result_floats)

    def _launch(self) -> None:
        (self._graphs.get(self._form) or self._steps(*self._form, "all"))()

    def _start(self, pairs: Sequence[Pair], selection: Selection, overlapped: bool) -> _Slot:
        slot = self._slot()
        try:
            self._upload(slot, pairs, selection, overlapped)
            self._launch()
        except BaseException:
            self._drain()
            self._idle.append(slot)
            raise
        return slot

    def _grid(self, placement: Placement) -> int:
        if placement.warp is None:
            return 0
        key = placement.rig, placement.camera, placement.window, placement.inner
        if key not in self._grids:
            self._grids[key] = self._device.upload(np.ascontiguousarray(placement.warp.grid))
        return self._grids[key]

    def _stage(
        self, slot: _Slot, pairs: Sequence[Pair], stream: Any, overlapped: bool, sharing: Sharing | None
    ) -> list[params.Staged]:
        staged: list[params.Staged] = []
        for pair, (visible, thermal) in zip(pairs, slot.frames):
            rgb = ir = format = None
            if pair.rgb is not None:
                frame, format = pair.rgb if isinstance(pair.rgb, CameraFrame) else (pair.rgb, None)
                rgb = visible.stage(frame, stream, overlapped, bool(sharing and sharing.suits(pair, pair.rgb.shape)))
            if pair.ir is not None:
                ir = thermal.stage(pair.ir, stream, overlapped, bool(sharing and sharing.suits(pair, pair.ir.shape)))
            staged.append((rgb, ir, pair.placement, pair.thermal, pair.bgr, format))
        return staged

    def _upload(self, slot: _Slot, pairs: Sequence[Pair], selection: Selection, overlapped: bool) -> None:
        stream = self._upload_stream if overlapped else self._device.stream
        staged = self._stage(slot, pairs, stream, overlapped, self._sharing)
        if overlapped:
            cu.StreamSynchronize(stream)  # the source may overwrite its frames as soon as it is asked for more
        if (slot, selection, staged) != self._described:  # a camera's calls are all alike
            self._describe(slot, selection, staged)

    def _describe(self, slot: _Slot, selection: Selection, staged: list[params.Staged]) -> None:
        """Writes the parameter block."""
        batch = self._padded(len(staged))
        self._described = ()
        if len(self._grids) > _GRIDS_KEPT:  # a rig that is realigned is ever new
            self._drain()
            while self._grids:
                self._device.free(self._grids.popitem()[1])
        parts = [params.header(selection, slot.results_address, self._stages.result_floats)]
        percentiles = False
        for pair in staged:
            item = self._item(pair, self._grid(pair[2]))
            parts.append(item.data)
            percentiles |= item.percentiles
        block = b"".join(parts) + bytes((batch - len(staged)) * params.ITEM_BYTES)  # those are all padding
        slot.params.data[: len(block)] = block
        cu.MemcpyHtoDAsync(self._stages.params, slot.params_address, len(block), self._device.stream)
        self._described = (slot, selection, staged)
        self._form = (batch, percentiles)

    def _capture_graphs(self) -> None:
        """Now, and never in service, when other threads may be using the GPU."""
        if not self._network.capturable:
            return
        sizes = {self._padded(count) for count in range(1, self._spec.batch + 1)}
        for batch in sorted({min(sizes), max(sizes)} if self._network.bind_allocates else sizes):
            for percentiles in (False, True) if self._spec.channels("ir") else (False,):
                self._graphs[batch, percentiles] = self._device.capture(self._steps(batch, percentiles, "all"))

    def _padded(self, count: int) -> int:
        """A dynamic batch is rounded up to a power of two, which bounds the graphs and TensorRT contexts kept."""
        spec = self._spec
        return min(1 << (count - 1).bit_length(), spec.batch) if spec.dynamic_batch else spec.batch

    def _stage_graph(self, batch: int, percentiles: bool, stage: str) -> Enqueue:
        key = batch, percentiles, stage
        if key not in self._stage_graphs:
            steps = self._steps(*key)
            self._stage_graphs[key] = self._device.capture(steps) if self._network.capturable else steps
        return self._stage_graphs[key]

    def _steps(self, batch: int, percentiles: bool, stage: str) -> Enqueue:
        if batch not in self._bound:
            self._bound[batch] = self._network.bind(batch)
        steps: dict[str, Enqueue] = {
            "preprocess": partial(self._stages.preprocess, batch, percentiles),
            "network": self._bound[batch],
            "postprocess": partial(self._stages.postprocess, batch),
        }

        def enqueue() -> None:
            for name, step in steps.items():
                if stage in (name, "all"):
                    step()

        return enqueue

    def _collect(self, slot: _Slot, count: int) -> list[Kept]:
        self._idle.append(slot)
        with self._device:
            cu.EventSynchronize(slot.done)
        return self._results(slot, count)

    def _results(self, slot: _Slot, count: int) -> list[Kept]:
        found = []
        for (visible, thermal), result in zip(slot.frames[:count], slot.pair_results):
            visible.source = thermal.source = None
            found.append(self._stages.kept(result))
        return found
