"""Building a TensorRT plan from the ONNX graph."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import onnx

from rgbt_deploy.errors import BackendError, ExportError, InputError
from rgbt_deploy.export.graph import Builder, SourceGraph, finished
from rgbt_deploy.files import cache_dir, write_cache
from rgbt_deploy.runtime.cuda.device import GPU, describe_gpu
from rgbt_deploy.runtime.trt import CLASSIC, TURING, TensorRT, find_tensorrt, plan_name


def builder(dla: int | None) -> Builder:
    trt = find_tensorrt()
    try:
        gpu = describe_gpu()
    except BackendError as error:
        if trt.flavour == CLASSIC:
            raise BackendError(f"{trt} builds only on the GPU that will run the engine. {error}") from error
        return Builder(partial(build_plan, trt, None, dla), str(error))
    trt.create("Builder")  # for its error, ahead of any work
    refusal = None if trt.runs_on(gpu.arch) else f"{trt} does not run on this {gpu.name}."
    return Builder(partial(build_plan, trt, gpu, dla), refusal)


def _load_timings(config: Any, stored: bytes) -> Any:
    timings = config.create_timing_cache(stored)
    if timings is None or not config.set_timing_cache(timings, False):  # damaged, or from another GPU
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    return timings


def accumulation_noise(graph: onnx.GraphProto) -> float:
    """How many times the usual error of float16 there is if convolutions also sum in it, as TensorRT's may.

    A sum is rounded after every 16 products, and those errors add like a random walk. The 8 fits simulations of seven
    networks, from YOLO11n to YOLOv3.
    """
    filters = {tensor.name: tensor.dims for tensor in graph.initializer}
    products = [
        math.prod(filters[node.input[1]][1:])
        for node in graph.node
        if node.op_type == "Conv" and node.input[1] in filters
    ]
    return math.sqrt(1 + sum(products) / max(len(products), 1) / 16 / 8)


@contextmanager
def _showing_progress(trt: TensorRT, config: Any) -> Iterator[None]:
    """A Jetson builds for minutes. TensorRT 8.6 does not say how far it is."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    phases: dict[str, Any] = {}
    with Progress(
        *Progress.get_default_columns()[:2],
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bars:
        bars.add_task(f"{trt} is building the engine", total=None)
        if trt.is_8:
            yield
            return

        class Monitor(trt.api.IProgressMonitor):  # type: ignore[name-defined]
            def phase_start(self, name: str, _parent: str | None, steps: int) -> None:
                phases[name] = bars.add_task(name, total=steps)

            def step_complete(self, name: str, step: int) -> bool:
                bars.update(phases[name], completed=step + 1)
                return True

            def phase_finish(self, name: str) -> None:
                bars.remove_task(phases.pop(name))

        config.progress_monitor = monitor = Monitor()
        yield
        del monitor  # it must outlive the build


def build_plan(trt: TensorRT, gpu: GPU | None, dla: int | None, source: SourceGraph, _notes: list[str]) -> bytes:
    given = source.metadata.spec
    reference = source.metadata.reference
    # What INT8 leaves over runs in float16. 8.6 cannot read that as a graph, but takes it as a flag.
    half = given.dtype == "float16" or (given.int8 > 0 and not reference.overflows_float16)
    if half and not trt.is_8:
        source = finished(SourceGraph(copy.deepcopy(source.graph), source.metadata), fp16=True)
    spec = source.metadata.spec
    if spec.precision == "float16":
        reference = reference.widened(accumulation_noise(source.graph.graph))
    # A TensorRT-RTX plan is compiled for its GPU as it loads; a classic one is tied to the GPU that built it.
    tied_to = gpu if trt.flavour == CLASSIC or (gpu and gpu.arch == TURING) else None
    built = {
        "tool": trt.flavour,
        "version": trt.version,
        "gpu": tied_to and tied_to.name,
        "arch": tied_to and tied_to.arch,
    }
    name = plan_name(replace(source.metadata, reference=reference, built=built | {"dla": dla}))

    compiler = trt.create("Builder")
    if dla is not None and not 0 <= dla < compiler.num_DLA_cores:
        raise BackendError(
            f"{trt} finds {compiler.num_DLA_cores} DLA cores here, so there is no core {dla}. Leave out --dla."
        )
    if dla is not None and (spec.dtype != "float16" or spec.int8 or spec.dynamic_batch):
        raise InputError("The DLA runs a fixed batch in float16. Pass --fp16, without --int8 or --dynamic.")
    network = compiler.create_network(trt.network_flags(dla is not None))
    config = compiler.create_builder_config()
    parser = trt.api.OnnxParser(network, trt.logger)
    if not parser.parse(source.graph.SerializeToString()):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise ExportError(f"{trt} cannot read the ONNX graph: {reasons}. Use --format onnx,native.")
    network.name = name
    trt.configure(network, config, half, bool(spec.int8), dla, gpu.arch if gpu else None)
    if spec.dynamic_batch:
        profile = compiler.create_optimization_profile()
        for port in spec.inputs:
            smallest, largest = ((batch, port.channels, *(spec.size or ())) for batch in (1, spec.batch))
            profile.set_shape(port.name, smallest, largest, largest)
        config.add_optimization_profile(profile)

    cache = cache_dir() / f"tensorrt-{trt.version}-sm_{gpu.arch}.timings" if gpu and trt.flavour == CLASSIC else None
    timings: Any = cache and _load_timings(config, cache.read_bytes() if cache.is_file() else b"")
    with _showing_progress(trt, config):
        plan = compiler.build_serialized_network(network, config)
    if plan is None:
        raise ExportError(f"{trt} failed to build the engine: {trt.errors()}. Use --format onnx,native.")
    if cache:
        write_cache(cache, bytes(timings.serialize()))
    return bytes(plan)
