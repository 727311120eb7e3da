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


def _steps(x: Map, y: Map) -> dict[str, Any]:
    return {"PIXELS": y.pixels, "X_STEP": x.buffer.channels, "Y_STEP": y.buffer.channels}


def _window(x: Map, y: Map, window: ir.Window) -> dict[str, Any]:
    sizes = {"HEIGHT": x.height, "WIDTH": x.width, "OUT_WIDTH": y.width}
    return _steps(x, y) | sizes | dict(zip(("KERNEL", "STRIDE", "PAD"), window))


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
        if isinstance(op, ir.Conv | ir.Fused):
            return self.conv(op if isinstance(op, ir.Fused) else ir.Fused(op.inputs, op.outputs, op))
        x, y = op.inputs[0], op.outputs[0]
        steps = _steps(x, y)
        if isinstance(op, ir.Attention):
            sizes = {"HEADS": op.heads, "KEY": op.key, "VALUE": op.value, "SCALE": op.scale}
            sizes |= {"RUN": x.pixels // op.runs}
            return "attention", steps | sizes, [self.at(x), self.at(y)]
        steps |= {"CHANNELS": y.channels}
        if isinstance(op, ir.Mean):
            return "mean", steps | {"RUN": x.pixels // y.pixels}, [self.at(x), self.at(y)]
        if isinstance(op, ir.Gate):
            return "gate", steps | {"FACTOR_STEP": op.inputs[1].buffer.channels}, [*map(self.at, (*op.inputs, y))]
        steps |= {"OUT_WIDTH": y.width}
        if isinstance(op, ir.Repeat):
            phase_step = y.channels if x.channels > y.channels else 0
            return "repeat", steps | {"FACTOR": op.factor, "PHASE_STEP": phase_step}, [self.at(x), self.at(y)]
        assert isinstance(op, ir.MaxPool)
        return "max_pool", steps | _window(x, y, op.window) | {"ZERO_PADDED": op.zero_padded}, [self.at(x), self.at(y)]

    def filters(self, op: ir.Conv) -> tuple[list[Argument], int]:
        """A convolution's weights and bias, and the length of a row of weights."""
        rows = op.weights.transpose(0, 2, 3, 1).reshape(len(op.bias), -1)
        rows = rows.T if op.depthwise else np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8)))  # 16-byte rows
        return [self.constant(rows, self.spec.dtype), self.constant(op.bias, "float32")], rows.shape[1]

    def columns(self, op: ir.Decode | None) -> tuple[dict[str, Any], Argument]:
        """How and where a level's predictions are written."""
        sizes = (op.stride, self.spec.outputs[0].channels, self.spec.anchors) if op else (0, 0, 0)
        first = Argument(self.program.predictions_offset + 4 * (op.first_anchor if op else 0), "float32")
        return dict(zip(("CELL", "ROWS", "ANCHORS"), sizes)), first

    def conv(self, op: ir.Fused) -> tuple[str, dict[str, Any], list[Argument]]:
        main, last = op.main, op.tail or op.main
        x, y, y2 = (op.first or main).inputs[0], last.outputs[0], last.outputs[-1]
        (weights, bias), depth = self.filters(main)
        constants = _window(x, y, main.window) | {
            "CHANNELS": len(main.bias),
            "ACTIVATION": main.activation,
            "RESIDUAL_STEP": last.inputs[1].buffer.channels if last.inputs[1:] else 0,
        }
        decoding, predictions = self.columns(op.decode)
        # A pointer that the kernel does not use is given as the weights'.
        arguments = [self.at(x), weights, bias, self.at(last.inputs[1]) if last.inputs[1:] else weights]
        if main.depthwise:
            return "depthwise", constants, [*arguments, self.at(y)]
        one_store = y2 is y or (y2.buffer is y.buffer and y2.start == y.start + y.channels)
        tail, tail_depth = self.filters(op.tail) if op.tail else ([weights, bias], 0)
        constants |= decoding | {
            "IN_CHANNELS": x.channels,
            "DEPTH": depth,
            "SPLIT": 0 if one_store else y.channels,
            "Y2_STEP": 0 if one_store else y2.buffer.channels,
            "COARSE_CHANNELS": op.coarse.channels if op.coarse else 0,
            "COARSE_STEP": op.coarse.buffer.channels if op.coarse else 0,
            "FIRST_KERNEL": op.first.window.kernel if op.first else 0,
            "FIRST_ACTIVATION": op.first.activation if op.first else "",
            "TAIL_CHANNELS": len(op.tail.bias) if op.tail else 0,
            "TAIL_DEPTH": tail_depth,
            "TAIL_ACTIVATION": op.tail.activation if op.tail else "",
            "DECODE": ("boxes", "scores")[op.decode.inputs.index(y)] if op.decode else "",
        }
        arguments += [predictions, weights] if op.decode else [self.at(y), self.at(y2)]
        arguments += [self.at(op.coarse) if op.coarse else weights, *self.filters(op.first or main)[0], *tail]
        return "conv", constants, arguments

    def decode(self, op: ir.Decode) -> tuple[str, dict[str, Any], list[Argument]]:
        (boxes, classes), (constants, predictions) = op.inputs, self.columns(op)
        constants |= {"PIXELS": boxes.pixels, "WIDTH": boxes.width, "BINS": boxes.channels // 4}
        constants |= {"BOX_STEP": boxes.buffer.channels, "CLASS_STEP": classes.buffer.channels}
        return "decode", constants, [self.at(boxes), self.at(classes), predictions]

    def bytes_moved(self, op: ir.Op) -> int:
        parts = [op.first, op.main, op.tail] if isinstance(op, ir.Fused) else [op]
        elements = sum(x.pixels * x.channels for x in (*op.inputs, *op.outputs))
        elements += sum(part.weights.size for part in parts if isinstance(part, ir.Conv))
        decoded = op.inputs if isinstance(op, ir.Decode) else []
        if isinstance(op, ir.Fused) and op.decode:
            decoded = (op.tail or op.main).outputs
        level = op.decode if isinstance(op, ir.Fused) and op.decode else op
        return elements * self.itemsize + sum(
            4 * y.pixels * (4 if y is level.inputs[0] else y.channels) for y in decoded
        )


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
