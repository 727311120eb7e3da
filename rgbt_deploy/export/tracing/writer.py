"""An ONNX graph as it is being written."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor


@dataclass(frozen=True)
class Value:
    """A tensor that depends on the frames. Any other is a plain one, with its contents."""

    name: str
    shape: tuple[int, ...] = ()  # for one pair


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._names: dict[Tensor, str] = {}  # of weights
        self._written: set[str] = set()

    def named(self, weights: Any, name: str) -> Tensor:
        """Have these keep their name in the graph, if it uses them as they are."""
        self._names[weights] = name
        return weights

    def _input(self, given: Any) -> str:
        """None is an input that is left out. A Python number is float32, and a list holds whole numbers."""
        if given is None:
            return ""
        if isinstance(given, Value):
            return given.name
        name = f"constant{len(self.initializers)}"
        if isinstance(given, Tensor):
            name = self._names.get(given, name)
            values = given.detach().numpy()
        elif isinstance(given, np.ndarray):
            values = given
        else:
            values = np.array(given, np.int64 if isinstance(given, list | tuple) else np.float32)
        if name not in self._written:
            self._written.add(name)
            self.initializers.append(numpy_helper.from_array(values, name))
        return name

    def several(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with so many outputs."""
        name = f"{op_type}{len(self.nodes)}"
        names = list(map(self._input, inputs))
        while not names[-1]:
            names.pop()
        outputs = [f"{name}.{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op_type, names, outputs, name, **attributes))
        return [Value(output) for output in outputs]

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def rename(self, value: Value, new: str) -> None:
        for node in self.nodes:
            node.input[:] = [new if name == value.name else name for name in node.input]
            node.output[:] = [new if name == value.name else name for name in node.output]
