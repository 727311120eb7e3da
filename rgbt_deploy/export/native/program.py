"""From kernel calls to an engine's launches and its one allocation: the maps, the predictions, then the weights."""

from dataclasses import dataclass

from rgbt_deploy.export.native import ir
from rgbt_deploy.export.native.calls import Call, KernelSource
from rgbt_deploy.export.native.schedule import aligned, ancestry, assign_streams, place_maps
from rgbt_deploy.runtime.native_file import Launch, output_floats
from rgbt_deploy.spec.model import ModelSpec


@dataclass
class Program:
    sources: list[KernelSource]
    launches: list[Launch]
    input_offset: int
    predictions_offset: int
    weights_offset: int
    weights: bytes
    bytes_moved: int  # for one pair, if each launch's inputs, weights and outputs cross the bus once


def make_program(calls: list[Call], frames: ir.Map, spec: ModelSpec) -> Program:
    def image_bytes(x: ir.Map) -> int:
        return x.pixels * x.pixel_bytes(spec.dtype)

    ancestors = ancestry(calls)
    offsets, predictions_offset = place_maps(calls, ancestors, lambda x: spec.batch * image_bytes(x))
    prediction_bytes = 4 * output_floats(spec)
    weights_offset = predictions_offset + aligned(spec.batch * prediction_bytes)

    weights = bytearray()
    stored: dict[bytes, int] = {}  # the offset of each launch's constants
    sources: dict[KernelSource, int] = {}  # the number of each kernel
    launches = []
    for call, turn in zip(calls, assign_streams(ancestors)):
        if call.constants not in stored:  # a shared backbone uses each twice
            stored[call.constants] = weights_offset + len(weights) if call.constants else 0
            weights += call.constants
        pointers = [stored[call.constants], *(offsets[x] for x in (*call.reads, *call.writes))]
        pointers += [predictions_offset + 4 * anchor for anchor in call.first_anchors]
        kernel = sources.setdefault(call.source, len(sources))
        launches.append(Launch(kernel, call.grid, pointers, *turn))

    moved = prediction_bytes
    for call in calls:
        moved += len(call.constants) + sum(map(image_bytes, call.reads + call.writes))
    return Program(list(sources), launches, offsets[frames], predictions_offset, weights_offset, bytes(weights), moved)
