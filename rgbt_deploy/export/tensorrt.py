"""Building a TensorRT plan from the ONNX graph."""

from dataclasses import replace
from functools import partial
from typing import Any

from rgbt_deploy.errors import BackendError, ExportError, InputError
from rgbt_deploy.export.source import Source
from rgbt_deploy.export.targets import Builder
from rgbt_deploy.files import cache_dir, write_cache
from rgbt_deploy.runtime.cuda.device import GPU, describe_gpu
from rgbt_deploy.runtime.trt import CLASSIC, TensorRT, find_tensorrt, plan_name


def builder(dla: int | None) -> Builder:
    trt = find_tensorrt()
    try:
        gpu = describe_gpu()
    except BackendError as error:
        if trt.flavour == CLASSIC:
            raise BackendError(f"{trt} builds only on the GPU that will run the engine. {error}") from error
        return Builder(partial(build_plan, trt, None, dla), str(error))
    refusal = None if trt.runs_on(gpu.arch) else f"{trt} does not run on this {gpu.name}."
    return Builder(partial(build_plan, trt, gpu, dla), refusal)


def _load_timings(config: Any, stored: bytes) -> Any:
    timings = config.create_timing_cache(stored)
    if timings is None or not config.set_timing_cache(timings, False):  # damaged, or from another GPU
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    return timings


def build_plan(trt: TensorRT, gpu: GPU | None, dla: int | None, source: Source, _notes: list[str]) -> bytes:
    spec = source.metadata.spec
    # A TensorRT-RTX plan is compiled for its GPU as it loads; a classic one is tied to the GPU that built it.
    tied_to = gpu if trt.flavour == CLASSIC else None
    built = {
        "tool": trt.flavour,
        "version": trt.version,
        "gpu": tied_to and tied_to.name,
        "arch": tied_to and tied_to.arch,
    }
    name = plan_name(replace(source.metadata, built=built | {"dla": dla}))

    compiler = trt.api.Builder(trt.logger)
    if dla is not None and not 0 <= dla < compiler.num_DLA_cores:
        raise BackendError(
            f"{trt} finds {compiler.num_DLA_cores} DLA cores here, so there is no core {dla}. Leave out --dla."
        )
    if dla is not None and (spec.dtype != "float16" or spec.int8 or spec.dynamic_batch):
        raise InputError("The DLA runs a fixed batch in float16. Pass --fp16, without --int8 or --dynamic.")
    network, config = compiler.create_network(trt.network_flags(dla is not None)), compiler.create_builder_config()
    parser = trt.api.OnnxParser(network, trt.logger)
    if not parser.parse(source.graph.SerializeToString()):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise ExportError(f"{trt} cannot read the ONNX graph: {reasons}. Use --format onnx,native.")
    network.name = name
    trt.configure(network, config, spec.dtype == "float16", bool(spec.int8), dla)
    if spec.dynamic_batch:
        profile = compiler.create_optimization_profile()
        for port in spec.inputs:
            smallest, largest = ((batch, port.channels, *(spec.size or ())) for batch in (1, spec.batch))
            profile.set_shape(port.name, smallest, largest, largest)
        config.add_optimization_profile(profile)

    cache = cache_dir() / f"tensorrt-{trt.version}-sm_{tied_to.arch}.timings" if tied_to else None
    timings: Any = cache and _load_timings(config, cache.read_bytes() if cache.is_file() else b"")
    plan = compiler.build_serialized_network(network, config)
    if plan is None:
        raise ExportError(f"{trt} failed to build the engine: {trt.errors()}. Use --format onnx,native.")
    if cache:
        write_cache(cache, bytes(timings.serialize()))
    return bytes(plan)
