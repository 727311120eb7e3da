"""ONNX files: tracing a model into one, and the metadata that they carry."""

import copy
import io
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rgbt_deploy.frames.pair import network_inputs
from rgbt_deploy.frames.probe import probe_pair
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends.pytorch import host_network
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.runtime.reference import UNORDERED, Reference
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import output_shapes, task_of
from rgbt_deploy.tasks.base import Extras

if TYPE_CHECKING:
    from rgbt_deploy.nn.fusion import Detector

OPSET = 17  # the newest that TensorRT 8.6 reads
IR_VERSION = 8  # JetPack 6's tools refuse newer ones
_SEED = 0
_LARGEST_CONSTANT = 1 << 25  # elements: position codes must become constants, since float16 cannot compute them


def _as_float16(model: "Detector") -> "Detector":
    """A copy that rounds its weights, and what passes between its layers, as a float16 engine does."""
    model = copy.deepcopy(model).half().float()
    for module in model.modules():
        if not list(module.children()) and type(module).__module__.startswith("torch."):
            module.register_forward_pre_hook(lambda _, inputs: tuple(x.half().float() for x in inputs))
            module.register_forward_hook(lambda _, inputs, output: output.half().float())
    return model


def _simplified(graph: onnx.ModelProto) -> onnx.ModelProto:
    """With all that does not depend on the input as constants."""
    optimizer = require("onnxscript.optimizer", "Exporting a checkpoint", "train")
    while True:
        graph = optimizer.optimize(graph, input_size_limit=_LARGEST_CONSTANT, output_size_limit=_LARGEST_CONSTANT)
        shapes = {tensor.name: tensor for tensor in graph.graph.initializer}
        # The optimiser never folds these, and they are how PyTorch spells the sizes of a padding or a repeat.
        left = [node for node in graph.graph.node if node.op_type == "ConstantOfShape" and node.input[0] in shapes]
        for node in left:
            filling = numpy_helper.to_array(node.attribute[0].t)[0]
            values = np.full(numpy_helper.to_array(shapes[node.input[0]]), filling)
            node.CopyFrom(helper.make_node("Constant", [], node.output, value=numpy_helper.from_array(values)))
        if not left:
            return graph


def trace(model: "Detector", spec: ModelSpec) -> tuple[onnx.ModelProto, Metadata]:
    """A float32 graph with a free batch axis, and the model's own output to check it against."""
    import torch

    from rgbt_deploy.nn.build import folded

    model = folded(model).cpu()
    inputs = network_inputs(spec, probe_pair(spec, _SEED))

    def run(network: "Detector") -> tuple[np.ndarray, Extras]:
        return task_of(spec).comparable(spec, [output[0] for output in host_network(network, "cpu")(inputs)])

    expected, extras = run(model)
    spec = replace(spec, anchors=expected.shape[1])
    reference = Reference.of(expected, _SEED, UNORDERED if hasattr(model.head, "num_queries") else None)
    reference = reference.with_extras(extras).with_noise(*run(_as_float16(model)))

    traced, outputs = io.BytesIO(), output_shapes(spec)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer warns of each size that becomes a constant, which is the aim
        # The TorchScript exporter writes opset 17 itself; the torch.export one starts at 18 and is far slower.
        torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, inputs.values())),
            traced,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
            opset_version=OPSET,
            dynamo=False,
        )
    graph = _simplified(onnx.load_from_string(traced.getvalue()))
    graph.ir_version = IR_VERSION
    for entry in (*graph.graph.node, *graph.graph.initializer, *graph.graph.input, *graph.graph.output, graph.graph):
        entry.ClearField("metadata_props")  # an IR 10 field
    del graph.graph.value_info[:]
    for port in graph.graph.output:
        for axis, side in zip(port.type.tensor_type.shape.dim[1:], outputs[port.name]):
            axis.dim_value = side
    return graph, Metadata(spec, reference)
