"""The GPU pipeline: upload, then one CUDA graph from preprocess to results in host memory, then one wait."""

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rgbt_deploy.errors import GPUError
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.runtime.cuda import params
from rgbt_deploy.runtime.cuda.device import Device, Stopwatch
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.cuda.frames import FrameBuffer
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline
from rgbt_deploy.runtime.cuda.stages import Stages
from rgbt_deploy.runtime.network import DeviceNetwork
from rgbt_deploy.runtime.nms import Selection
from rgbt_deploy.runtime.pipeline import Kept, Pending
from rgbt_deploy.spec import ModelSpec

Enqueue = Callable[[], Any]


class _Slot:
    """The buffers of one batch in flight. The graph finds them through the parameter block, so all slots share it."""

    def __init__(self, device: Device, batch: int, result_floats: int) -> None:
        self.frames = [{"rgb": FrameBuffer(device), "ir": FrameBuffer(device)} for _ in range(batch)]
        self.params = device.pinned(params.HEADER.size + batch * params.ITEM_BYTES)
        self.params_address = self.params.ctypes.data
        self.results = device.pinned(batch * result_floats * 4).view(np.float32).reshape(batch, -1)
        self.results_address = self.results.ctypes.data
        self.done = device.new_event()


class GPUPipeline:
    """Create it with the device current. It then owns the device."""

    def __init__(self, device: Device, spec: ModelSpec, network: DeviceNetwork, cubin: bytes | None = None) -> None:
        self.device = f"cuda:{device.ordinal}"
        self._device, self._spec, self._network = device, spec, network
        self._stages = Stages(device, spec, network, cubin or compile_pipeline(device.gpu.arch).code)
        self._upload_stream, self._stopwatch = device.new_stream(), Stopwatch(device)
        self._idle: list[_Slot] = []
        self._bound: dict[int, Enqueue] = {}
        self._graphs: dict[tuple[int, bool, str], Enqueue] = {}
        self._grids: dict[Any, int] = {}
        # Last, so that it runs first: nothing may be freed while queued work uses it.
        device.on_close(cu.StreamSynchronize, device.stream)

    def submit(self, pairs: Sequence[Pair], selection: Selection, overlapped: bool = False) -> Pending:
        device = self._device
        with device:
            slot = self._idle.pop() if self._idle else _Slot(device, self._spec.batch, self._stages.result_floats)
            try:
                self._upload(slot, pairs, selection, overlapped)
                self._graph(pairs)()
                cu.EventRecord(slot.done, device.stream)
            except BaseException:
                self._drain()
                self._idle.append(slot)
                raise
        return partial(self._collect, slot, len(pairs))

    def outputs(self, pairs: Sequence[Pair]) -> list[np.ndarray]:
        self.submit(pairs, Selection(conf=1.0))()
        places = zip((self._network.predictions, self._network.prototypes), self._spec.output_shapes().values())
        with self._device as device:
            return [device.download(address, (len(pairs), *shape), np.float32) for address, shape in places]

    def stage_times(self, pair: Pair, selection: Selection, repeats: int) -> dict[str, list[float]]:
        self.submit([pair], selection)()
        slot = self._idle[-1]
        with self._device:
            stages: dict[str, Enqueue] = {"upload": partial(self._upload, slot, [pair], selection, False)}
            stages |= {name: self._graph([pair], name) for name in ("preprocess", "network", "postprocess")}
            times = [[self._stopwatch.seconds(stage) for stage in stages.values()] for _ in range(repeats)]
        return dict(zip(stages, map(list, zip(*times))))

    def frame_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        with self._device as device:
            return device.pinned(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def close(self) -> None:
        with suppress(GPUError), self._device:
            self._drain()
            self._graphs.clear()
            self._bound.clear()
        self._device.close()
        self._idle.clear()

    def _drain(self) -> None:
        with suppress(GPUError):
            cu.StreamSynchronize(self._upload_stream)
            cu.StreamSynchronize(self._device.stream)

    def _batch(self, pairs: Sequence[Pair]) -> int:
        """A dynamic batch is rounded up to a power of two, which bounds the graphs and TensorRT contexts kept."""
        spec = self._spec
        return min(1 << (len(pairs) - 1).bit_length(), spec.batch) if spec.dynamic_batch else spec.batch

    def _grid(self, placement: Placement) -> int:
        if placement.warp is None:
            return 0
        key = placement.camera, placement.window, placement.inner  # an engine has one rig
        if key not in self._grids:
            self._grids[key] = self._device.upload(np.ascontiguousarray(placement.warp.grid))
        return self._grids[key]

    def _upload(self, slot: _Slot, pairs: Sequence[Pair], selection: Selection, overlapped: bool) -> None:
        stream = self._upload_stream if overlapped else self._device.stream
        parts = [params.header(selection, slot.results_address, self._stages.result_floats)]
        for pair, buffers in zip(pairs, slot.frames):
            for name, frame in (("rgb", pair.rgb), ("ir", pair.ir)):
                if frame is None:
                    parts.append(params.MISSING_SOURCE)
                else:
                    pixels = buffers[name].stage(frame, stream, must_copy=overlapped)
                    parts.append(params.source(self._spec, pair, name, pixels, self._grid(pair.placement)))
            parts.append(params.geometry(pair.placement))
        parts.append(bytes((self._batch(pairs) - len(pairs)) * params.ITEM_BYTES))  # all padding
        block = b"".join(parts)
        ctypes.memmove(slot.params_address, block, len(block))
        if overlapped:
            cu.StreamSynchronize(stream)  # the source may overwrite its frames as soon as it is asked for more
        cu.MemcpyHtoDAsync(self._stages.params, slot.params_address, len(block), self._device.stream)

    def _graph(self, pairs: Sequence[Pair], stage: str = "all") -> Enqueue:
        batch, percentiles = self._batch(pairs), any(map(params.needs_percentiles, pairs))
        key = batch, percentiles, stage
        if key not in self._graphs:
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

            self._graphs[key] = self._device.capture(enqueue) if self._network.capturable else enqueue
        return self._graphs[key]

    def _collect(self, slot: _Slot, count: int) -> list[np.ndarray | Kept]:
        try:
            with self._device:
                cu.EventSynchronize(slot.done)
        finally:
            self._idle.append(slot)
        for buffers in slot.frames[:count]:
            for buffer in buffers.values():
                buffer.release()
        return [self._stages.kept(result) for result in slot.results[:count]]
