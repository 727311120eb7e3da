"""A model's ONNX graph, with the metadata that every export of it carries."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import onnx

from rgbt_deploy.frames.pair import network_inputs
from rgbt_deploy.frames.probe import probe_pair
from rgbt_deploy.runtime.backends.pytorch import host_network
from rgbt_deploy.runtime.metadata import HeadTensors, Metadata
from rgbt_deploy.runtime.reference import UNORDERED, Reference
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.base import Extras

if TYPE_CHECKING:
    from rgbt_deploy.nn.fusion import Detector

_SEED = 0


def _as_float16(model: "Detector") -> "Detector":
    """A copy that rounds its weights, and what passes between its layers, as a float16 engine does."""
    model = copy.deepcopy(model).half().float()
    for module in model.modules():
        if not list(module.children()) and type(module).__module__.startswith("torch."):
            module.register_forward_pre_hook(lambda _, inputs: tuple(x.half().float() for x in inputs))
            module.register_forward_hook(lambda _, inputs, output: output.half().float())
    return model


def _head_tensors(model: "Detector", results: dict[str, str]) -> HeadTensors:
    """`results` has the tensor that each module gives."""
    from torch import nn

    from rgbt_deploy.nn.heads import Detect

    head = model.head
    tensors = {module: results[name] for name, module in head.named_modules(prefix="head") if name in results}
    convolutions = [tensor for module, tensor in tensors.items() if isinstance(module, nn.Conv2d)]
    if not isinstance(head, Detect):
        return HeadTensors(convolutions, [], [])
    boxes = [tensors[list(branch.children())[-1]] for branch in head.box]
    scores = [tensors[list(branch.children())[-1]] for branch in head.cls]
    extras = [tensors[list(branch.children())[-1]] for branch in getattr(head, "extra", ())]
    dense = [tensors[head.get_submodule("proto.cv3.conv")]] if hasattr(head, "proto") else []
    return HeadTensors(convolutions, boxes, scores, extras, dense)


def trace(model: "Detector", spec: ModelSpec) -> tuple[onnx.ModelProto, Metadata]:
    """A float32 graph with a free batch axis, and the model's own output to check it against."""
    import torch

    from rgbt_deploy.export.tracing import to_onnx
    from rgbt_deploy.nn.build import folded

    model = folded(model).cpu()
    inputs = network_inputs(spec, probe_pair(spec, _SEED))

    def run(network: "Detector") -> tuple[np.ndarray, Extras]:
        return task_of(spec).comparable(spec, [output[0] for output in host_network(network, "cpu")(inputs)])

    expected, extras = run(model)
    spec = replace(spec, anchors=expected.shape[1])
    reference = Reference.of(expected, _SEED, UNORDERED if hasattr(model.head, "num_queries") else None)
    reference = reference.with_extras(extras).with_noise(*run(_as_float16(model)))

    tensors = {name: torch.from_numpy(batch) for name, batch in inputs.items()}
    traced = to_onnx(model, tensors, [port.name for port in spec.outputs])
    return traced.model, Metadata(spec, reference, head=_head_tensors(model, traced.results))
