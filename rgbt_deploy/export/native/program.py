"""From operations to kernel calls: each call's constants, pointers and place in the schedule. Tiles come later."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.ir import Map
from rgbt_deploy.export.native.schedule import Turn, aligned, ancestry, assign_lanes, place_buffers
from rgbt_deploy.spec import ModelSpec


class Argument(NamedTuple):
    offset: int  # in the engine's one allocation
    dtype: str


class Call(NamedTuple):
    kernel: str
    constants: dict[str, Any]
    arguments: list[Argument]
    turn: Turn
    bytes_moved: int  # for one pair, if each input, weight and output crosses the bus once


@dataclass
class Program:
    """Memory is one allocation: the maps' arena, then the predictions, then the weights."""

    calls: list[Call]
    batch: int
    input_offset: int
    input_channels: int
    predictions_offset: int
    weights_offset: int
    weights: bytearray


class _Emitter:
    def __init__(self, spec: ModelSpec, offsets: dict[Map, int], program: Program) -> None:
        self.spec, self.offsets, self.program = spec, offsets, program
        self.itemsize = np.dtype(spec.dtype).itemsize
        self.stored: dict[bytes, int] = {}

    def at(self, x: Map) -> Argument:
        return Argument(self.offsets[x.buffer] + x.start * self.itemsize, self.spec.dtype)

    def constant(self, values: np.ndarray, dtype: str) -> Argument:
        data, weights = values.astype(dtype).tobytes(), self.program.weights
        if data not in self.stored:  # a shared backbone uses each twice
            self.stored[data] = self.program.weights_offset + len(weights)
            weights += data.ljust(aligned(len(data)), b"\0")
        return Argument(self.stored[data], dtype)

    def emit(self, op: ir.Op) -> tuple[str, dict[str, Any], list[Argument]]:
        if isinstance(op, ir.Decode):
            return self.decode(op)
        x, y = op.inputs[0], op.outputs[0]
        steps = {"PIXELS": y.pixels, "X_STEP": x.buffer.channels, "Y_STEP": y.buffer.channels}
        if isinstance(op, ir.Attention):
            sizes = {"HEADS": op.heads, "KEY": op.key, "VALUE": op.value, "SCALE": op.scale}
            sizes |= {"RUN": x.pixels // op.runs}
            return "attention", steps | sizes, [self.at(x), self.at(y)]
        steps |= {"CHANNELS": sum(output.channels for output in op.outputs)}
        if isinstance(op, ir.Mean):
            return "mean", steps | {"RUN": x.pixels // y.pixels}, [self.at(x), self.at(y)]
        if isinstance(op, ir.Gate):
            return "gate", steps | {"FACTOR_STEP": op.inputs[1].buffer.channels}, [*map(self.at, (*op.inputs, y))]
        steps |= {"OUT_WIDTH": y.width}
        if isinstance(op, ir.Repeat):
            phase_step = y.channels if x.channels > y.channels else 0
            return "repeat", steps | {"FACTOR": op.factor, "PHASE_STEP": phase_step}, [self.at(x), self.at(y)]
        assert isinstance(op, ir.MaxPool | ir.Conv)
        steps |= {"HEIGHT": x.height, "WIDTH": x.width, **dict(zip(("KERNEL", "STRIDE", "PAD"), op.window))}
        if isinstance(op, ir.Conv):
            return self.conv(op, steps)
        return "max_pool", steps | {"ZERO_PADDED": op.zero_padded}, [self.at(x), self.at(y)]

    def conv(self, op: ir.Conv, constants: dict[str, Any]) -> tuple[str, dict[str, Any], list[Argument]]:
        x, residual, y, y2 = op.inputs[0], op.inputs[-1], op.outputs[0], op.outputs[-1]
        constants |= {"ACTIVATION": op.activation, "RESIDUAL_STEP": residual.buffer.channels if op.inputs[1:] else 0}
        rows = op.weights.transpose(0, 2, 3, 1).reshape(len(op.bias), -1)
        rows = rows.T if op.depthwise else np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8)))  # 16-byte rows
        weights, bias = self.constant(rows, self.spec.dtype), self.constant(op.bias, "float32")
        arguments = [self.at(x), weights, bias, self.at(residual), self.at(y)]
        if op.depthwise:
            return "depthwise", constants, arguments
        one_store = y2 is y or (y2.buffer is y.buffer and y2.start == y.start + y.channels)
        split = (
            {"SPLIT": len(op.bias), "Y2_STEP": 0} if one_store else {"SPLIT": y.channels, "Y2_STEP": y2.buffer.channels}
        )
        return (
            "conv",
            constants | split | {"IN_CHANNELS": x.channels, "DEPTH": rows.shape[1]},
            [*arguments, self.at(y2)],
        )

    def decode(self, op: ir.Decode) -> tuple[str, dict[str, Any], list[Argument]]:
        boxes, classes = op.inputs
        constants = {
            "PIXELS": boxes.pixels,
            "WIDTH": boxes.width,
            "STRIDE": op.stride,
            "BINS": boxes.channels // 4,
            "BOX_STEP": boxes.buffer.channels,
            "CLASSES": classes.channels,
            "CLASS_STEP": classes.buffer.channels,
            "FIRST": op.first_anchor,
            "ANCHORS": self.spec.anchors,
        }
        return (
            "decode",
            constants,
            [self.at(boxes), self.at(classes), Argument(self.program.predictions_offset, "float32")],
        )

    def bytes_moved(self, op: ir.Op) -> int:
        elements = sum(x.pixels * x.channels for x in (*op.inputs, *op.outputs))
        if isinstance(op, ir.Decode):
            return elements * self.itemsize + op.inputs[1].pixels * (4 + op.inputs[1].channels) * 4
        return (elements + (op.weights.size if isinstance(op, ir.Conv) else 0)) * self.itemsize


def make_program(network: ir.Network, spec: ModelSpec) -> Program:
    ancestors = ancestry(network.ops)
    offsets, arena = place_buffers(network, ancestors, spec.batch * np.dtype(spec.dtype).itemsize)
    predictions = aligned(4 * math.prod((spec.batch, spec.outputs[0].channels, spec.anchors)))
    program = Program(
        [], spec.batch, offsets[network.input], network.input.channels, arena, arena + predictions, bytearray()
    )
    emitter = _Emitter(spec, offsets, program)
    for op, turn in zip(network.ops, assign_lanes(ancestors)):
        program.calls.append(Call(*emitter.emit(op), turn, emitter.bytes_moved(op)))
    return program
