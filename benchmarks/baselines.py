"""The same network, run by PyTorch in its three fastest ways, from host frames to host boxes."""

from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from torch._inductor import config as inductor

from rgbt_deploy.nn.build import folded
from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.runtime.nms import suppress
from rgbt_deploy.tasks.selection import Selection

WAYS = ("PyTorch eager", "cuDNN in a CUDA graph", "torch.compile in a CUDA graph")


def _graphed(run: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    return replay


class Baseline:
    """For frames of the network's own size. Conversion runs on the device, inside the graph; NMS is our NumPy one."""

    def __init__(self, model: Detector, way: str, size: tuple[int, int], batch: int = 1, device: str = "cuda") -> None:
        torch.backends.cudnn.benchmark = True
        dtype = torch.float16 if device == "cuda" else torch.float32
        network: Any = folded(model).to(device, dtype).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if way == WAYS[2]:
            torch.compiler.reset()
            network = torch.compile(network)
        shapes = {"rgb": (batch, *size, 3), "ir": (batch, *size, 1)}
        self._frames = {name: torch.zeros(shape, dtype=torch.uint8, device=device) for name, shape in shapes.items()}

        def convert() -> dict[str, torch.Tensor]:
            return {
                name: (self._frames[name].flip(3).expand(-1, -1, -1, channels) / 255).to(dtype).permute(0, 3, 1, 2)
                for name, channels in model.config.inputs.items()
            }

        inputs = {name: torch.rand_like(planes) for name, planes in convert().items()}
        wrap = _graphed if way != WAYS[0] else lambda run: run
        # Compiling happens in these first calls. As an option of torch.compile, freezing is read too late.
        with torch.no_grad(), inductor.patch(freezing=True):
            self._network, self._whole = wrap(lambda: network(**inputs)), wrap(lambda: network(**convert()))
        self._inputs = inputs  # a graph does not keep them alive

    @torch.no_grad()
    def infer(self, rgb: np.ndarray, ir: np.ndarray) -> np.ndarray:
        self._frames["rgb"][0].copy_(torch.from_numpy(rgb), non_blocking=True)
        self._frames["ir"][0, ..., 0].copy_(torch.from_numpy(ir), non_blocking=True)
        return suppress(self._whole()[0].cpu().numpy(), Selection())

    @torch.no_grad()
    def network_seconds(self, repeats: int) -> float:
        """By the GPU's clock, as RGBTEngine.stage_times does."""
        start, end, times = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), []
        for _ in range(repeats):
            start.record()
            self._network()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) / 1e3)
        return median(times)
