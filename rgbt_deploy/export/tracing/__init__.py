"""From a PyTorch network to an ONNX graph: `torch.export` captures it, and operators.py spells each step in opset 17.

PyTorch's own converter starts at opset 18, which JetPack 6's TensorRT cannot read, and would triple an export's time.
"""

import operator
from typing import Any, NamedTuple

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn
from torch.export.graph_signature import InputKind

from rgbt_deploy.errors import UnsupportedOperator
from rgbt_deploy.export.tracing.operators import OPERATORS
from rgbt_deploy.export.tracing.writer import Value, Writer

OPSET = 17  # the newest that TensorRT 8.6 reads
IR_VERSION = 8  # JetPack 6's tools refuse newer ones


class Traced(NamedTuple):
    model: onnx.ModelProto  # its batch axis is free
    results: dict[str, str]  # by the name of each innermost module, the tensor that it gives


def _depends_on_frames(arguments: Any) -> bool:
    if isinstance(arguments, dict):
        return _depends_on_frames(list(arguments.values()))
    if isinstance(arguments, list | tuple):
        return any(map(_depends_on_frames, arguments))
    return isinstance(arguments, Value)


def _module_of(node: torch.fx.Node) -> str:
    *_, (name, _) = node.meta.get("nn_module_stack", {"": ("", "")}).values()
    return name


def _run(node: torch.fx.Node, known: dict[torch.fx.Node, Any], writer: Writer) -> Any:
    """A step that does not depend on the frames is computed now, and becomes a constant."""
    arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
    assert callable(node.target)
    if node.target is operator.getitem or not _depends_on_frames([arguments, keywords]):
        return node.target(*arguments, **keywords)
    name = node.target.__name__.partition(".")[0].removesuffix("_")  # silu_.default is silu, in place
    if name not in OPERATORS:
        raise UnsupportedOperator(f"The exporter has no ONNX form for {node.target} (in {_module_of(node)}).")
    result = OPERATORS[name](writer, *arguments, **keywords)
    if isinstance(result, Value):
        return Value(result.name, tuple(node.meta["val"].shape))
    if isinstance(result, list):
        return [Value(part.name, tuple(example.shape)) for part, example in zip(result, node.meta["val"])]
    return result


def _port(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *value.shape[1:]])


def to_onnx(model: nn.Module, inputs: dict[str, Tensor], output_names: list[str]) -> Traced:
    """`inputs` hold one pair. A network must leave the batch's size open, by writing it as -1."""
    program = torch.export.export(model, (), inputs, strict=False)
    stored = {**program.state_dict, **program.constants}
    given = {each.arg.name: each for each in program.graph_signature.input_specs}
    writer = Writer()
    known: dict[torch.fx.Node, Any] = {}
    results = {}
    *nodes, last = program.graph.nodes
    for node in nodes:
        if node.op == "call_function":
            known[node] = _run(node, known, writer)
            if isinstance(known[node], Value):
                results[_module_of(node)] = known[node].name
        elif given[node.name].kind == InputKind.USER_INPUT:
            known[node] = Value(node.name, tuple(inputs[node.name].shape))
        else:
            name = str(given[node.name].target)
            known[node] = writer.named(stored[name], name)

    outputs = dict(zip(output_names, (known[node] for node in last.args[0]), strict=True))
    for name, value in outputs.items():
        writer.rename(value, name)
    graph = helper.make_graph(
        writer.nodes,
        "main_graph",
        [_port(name, Value(name, tuple(example.shape))) for name, example in inputs.items()],
        [_port(name, value) for name, value in outputs.items()],
        writer.initializers,
    )
    return Traced(
        helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]), results
    )
