"""TensorRT plans: deserialise, set addresses, enqueue. All around that is the pipeline that every GPU backend uses."""

import shlex
from collections.abc import Callable
from typing import Any

from rgbt_deploy.errors import BackendError, GPUError, ModelFileError
from rgbt_deploy.files import EXPORT_FILE, PathLike, read_limited
from rgbt_deploy.runtime.backends.base import Loaded, Request
from rgbt_deploy.runtime.cuda.device import Device
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.cuda.network import DeviceTensor, planar_network
from rgbt_deploy.runtime.gpu import GPUPipeline
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.runtime.trt import TURING, find_tensorrt, plan_metadata


def _drop(objects: list[Any]) -> None:
    while objects:  # TensorRT requires contexts to go before their engine, and that before its runtime
        objects.pop()


def load(request: Request) -> Loaded:
    path = request.path
    plan = read_limited(path, EXPORT_FILE)
    metadata = plan_metadata(plan, path)
    spec = metadata.spec
    built = metadata.built
    made_by = f"{built.get('tool')} {built.get('version')}"
    rebuild = f"rgbt-export --weights {shlex.quote(str(path.with_suffix('.onnx')))} --format engine"
    try:
        trt = find_tensorrt(built.get("tool"))
    except BackendError as error:
        raise BackendError(f"{path} was built by {made_by}. {error} Or rebuild it here: {rebuild}") from error
    if str(trt).split(".")[:3] != made_by.split(".")[:3]:
        raise ModelFileError(f"{path} was built by {made_by}, but this machine has {trt}. Rebuild it here: {rebuild}")

    with Device(request.ordinal).opening() as device:
        gpu = device.gpu
        stream = device.stream
        suits = built["arch"] == gpu.arch if built.get("arch") else gpu.arch > TURING
        if not (suits and trt.runs_on(gpu.arch)):
            target = f"{built.get('gpu')} (sm_{built['arch']})" if built.get("arch") else "RTX GPUs after Turing"
            raise ModelFileError(
                f"{path} was built for {target}, but this GPU is {gpu.name} (sm_{gpu.arch}). Rebuild it here: {rebuild}"
            )
        held = [trt.create("Runtime")]
        device.on_close(_drop, held)
        if built.get("dla") is not None:
            held[0].DLA_core = built["dla"]
        held.append(held[0].deserialize_cuda_engine(plan))
        if held[1] is None:
            raise ModelFileError(
                f"{trt} cannot load {path} ({trt.errors()}). If it is not cut off, rebuild it here: {rebuild}"
            )

        def bind(tensors: dict[str, DeviceTensor]) -> Callable[[], None]:
            index = len(held)  # a context per batch size, since a captured graph fixes its context's shapes
            context = trt.new_context(held[1])
            held.append(context)
            bound = context is not None and all(
                (not spec.channels(name) or context.set_input_shape(name, tensor.shape))
                and context.set_tensor_address(name, tensor.address)
                for name, tensor in tensors.items()
            )

            def enqueue() -> None:
                if not (bound and held[index].execute_async_v3(int(stream))):
                    raise GPUError(f"{trt} failed to run {path}: {trt.errors()}")

            enqueue()  # the first run sets itself up in ways that a graph cannot capture
            cu.StreamSynchronize(stream)
            return enqueue

        network = planar_network(device, spec, bind, capturable=built.get("dla") is None)
        return Loaded(spec, GPUPipeline(device, spec, network), metadata.reference)


def read_metadata(path: PathLike) -> Metadata:
    return plan_metadata(read_limited(path, EXPORT_FILE), path)
