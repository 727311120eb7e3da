"""Adding nodes to an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Nodes:
    """Tensors are their names. Any other input becomes a constant: int64 if it is whole, and otherwise float32."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._prefix = prefix

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"{self._prefix}/constant{len(self.constants)}"
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def several(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        name = f"{self._prefix}/{operator}{len(self.nodes)}"
        outputs = [f"{name}.{index}" for index in range(count)]
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, name, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def cast(self, tensor: str, dtype: Any) -> str:
        return self("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def slice(self, tensor: str, axis: int, start: int, end: int) -> str:
        return self("Slice", tensor, [start], [end], [axis])

    def name(self, tensor: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor], [name], f"{self._prefix}/{name}"))
