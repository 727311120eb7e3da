"""One ONNX graph from raw frames to final boxes, around a network's."""

import copy
import json

import numpy as np
import onnx
from onnx import helper

from rgbt_deploy.export.end_to_end.nodes import Nodes
from rgbt_deploy.export.end_to_end.prepare import network_input
from rgbt_deploy.export.end_to_end.select import add_outputs
from rgbt_deploy.export.graph import SourceGraph
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.runtime.metadata import END_TO_END_KEY, ONNX_KEY
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks.selection import Selection

END_TO_END_VERSION = 1
NETWORK = "network/"  # before the names of the network's own inputs


def input_form(spec: ModelSpec, placement: Placement, name: str) -> tuple[type, tuple[int, ...]]:
    """An input's type, and its shape without the batch."""
    counts = name == "ir" and spec.thermal.mode == "fixed"
    return np.float32 if counts else np.uint8, (*getattr(placement, f"{name}_size"), 3 if name == "rgb" else 1)


def end_to_end_graph(source: SourceGraph, placement: Placement, selection: Selection) -> onnx.ModelProto:
    spec = source.metadata.spec
    model = copy.deepcopy(source.graph)
    graph = model.graph
    names = [port.name for port in spec.inputs]
    for node in graph.node:
        node.input[:] = [NETWORK + name if name in names else name for name in node.input]

    before = Nodes("prepare")
    for port in spec.inputs:
        before.name(network_input(before, port, spec, placement), NETWORK + port.name)
    after = Nodes("select")
    add_outputs(after, "predictions", spec, placement, selection)

    def described(name: str, dtype: type, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        batch = "batch" if spec.dynamic_batch else spec.batch
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [batch, *shape])

    inputs = [described(name, *input_form(spec, placement, name)) for name in names]
    outputs = [
        described("boxes", np.float32, (selection.max_det, 4)),
        described("scores", np.float32, (selection.max_det,)),
        described("class_ids", np.int32, (selection.max_det,)),
        described("count", np.int32, ()),
    ]
    nodes = [*before.nodes, *graph.node, *after.nodes]
    constants = [*before.constants, *graph.initializer, *after.constants]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, outputs, constants))

    settings = {"version": END_TO_END_VERSION, "spec": spec.to_dict(), "selection": selection.keywords()}
    settings["frames"] = {"rgb": placement.rgb_size, "ir": placement.ir_size}
    helper.set_model_props(
        model, {ONNX_KEY: json.dumps({END_TO_END_KEY: settings}), "class_names": "\n".join(spec.class_names)}
    )
    return model
