"""From a batch's plan to a finished step, on a CPU and on a GPU."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rgbt_deploy.spec.model import Port
from rgbt_deploy.training.augment import Plan
from rgbt_deploy.training.frames import Shard
from rgbt_deploy.training.render import render_batched, render_host
from rgbt_deploy.training.step import Learner

Batch = tuple[dict[str, Tensor], Tensor]  # the network's inputs, and the targets

_STEPS_BEFORE_CAPTURE = 3  # cuDNN picks its kernels, and the optimiser makes its state


class HostFeed:
    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports = ports

    def load(self, shard: Shard, plan: Plan) -> None:
        self._shard = shard
        self._plan = plan

    def render(self) -> Batch:
        return render_host(self._shard.pixels, self._plan, self._ports), torch.from_numpy(self._plan.targets)

    def step(self, learner: Learner) -> None:
        learner.step(*self.render())


class DeviceFeed:
    """`load` fills tensors whose shapes and addresses never change, so all the rest can be one CUDA graph."""

    def __init__(self, ports: Sequence[Port], device: torch.device, graph: bool) -> None:
        self._ports = ports
        self._device = device
        self._capture = graph
        self._shard: Shard | None = None
        self._pool: Tensor | None = None
        self._plan: Plan | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_steps = 0
        cuda = device.type == "cuda"
        self._loaded = torch.cuda.Event() if cuda else None
        self._room = torch.cuda.mem_get_info(device)[0] // 6 if cuda else 1 << 62  # the rest is the network's

    def _upload(self, array: np.ndarray, target: Tensor) -> None:
        source = torch.from_numpy(array)  # a copy from pageable memory would wait for the step before it
        target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)

    def load(self, shard: Shard, plan: Plan) -> None:
        if self._plan is None:
            self._plan = Plan(*(torch.from_numpy(array).to(self._device, copy=True) for array in plan))
            shape = (*plan.frames.shape, *shard.pixels.shape[1:])
            self._tiles = torch.empty(shape, dtype=torch.uint8, device=self._device)
        if self._loaded is not None:  # the host stays one step ahead, and no more, or its pinned buffers would pile up
            self._loaded.synchronize()
        for array, target in zip(plan, self._plan):
            self._upload(array, target)
        if shard is not self._shard:
            self._shard = shard
            self._pool = None
            if shard.pixels.nbytes <= self._room:
                self._pool = torch.from_numpy(shard.pixels).to(self._device)
        if self._pool is None:
            self._upload(shard.pixels[plan.frames], self._tiles)
        else:
            torch.index_select(self._pool, 0, self._plan.frames.flatten(), out=self._tiles.flatten(0, 1))
        if self._loaded is not None:
            self._loaded.record()

    def render(self) -> Batch:
        assert self._plan is not None
        return render_batched(self._tiles, self._plan, self._ports), self._plan.targets

    def step(self, learner: Learner) -> None:
        if self._capture and not self._graph and learner.steady and self._eager_steps >= _STEPS_BEFORE_CAPTURE:
            self._record(learner)
        if self._graph:
            self._graph.replay()
        elif self._capture:  # PyTorch requires the steps before a capture to run on a side stream
            if not self._eager_steps:
                self._side = torch.cuda.Stream()
            self._side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._side):
                learner.step(*self.render())
            torch.cuda.current_stream().wait_stream(self._side)
            self._eager_steps += 1
        else:
            learner.step(*self.render())

    def _record(self, learner: Learner) -> None:
        """Capturing runs nothing, so a failure costs only speed."""
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream, which a failed capture does not.
            with (
                torch.cuda.stream(self._side),
                torch.cuda.graph(graph, stream=self._side, capture_error_mode="thread_local"),
            ):
                learner.step(*self.render())
            self._graph = graph
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError as error:
            warnings.warn(f"Training goes on without a CUDA graph, and slower: {error}", stacklevel=1)
            learner.optimizer.zero_grad()
            self._capture = False
