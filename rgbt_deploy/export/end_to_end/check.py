"""Holding what an end-to-end graph has around its network to RGBTEngine's own code, on a generated scene."""

from typing import Any

import numpy as np
import onnx

from rgbt_deploy.export.end_to_end.graph import NETWORK, end_to_end_graph, input_form
from rgbt_deploy.export.end_to_end.select import ROUNDS
from rgbt_deploy.export.graph import SourceGraph
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import Pair, network_inputs
from rgbt_deploy.frames.probe import probe_frames
from rgbt_deploy.runtime.backends.onnxruntime import cpu_session, import_onnxruntime
from rgbt_deploy.runtime.nms import suppress
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks.results import Detections
from rgbt_deploy.tasks.rows import BOX
from rgbt_deploy.tasks.selection import Selection

_LEVELS = 5  # OpenCV 4 rounds a warp's coordinates to 1/32 px, which shows on the scene's hard edges


def _frames(spec: ModelSpec, placement: Placement) -> dict[str, np.ndarray]:
    frames = {}
    for port in spec.inputs:
        dtype, shape = input_form(spec, placement, port.name)
        frame = probe_frames((shape[0], shape[1]))[port.name == "ir"]
        if dtype is np.float32:
            frame = (spec.thermal.low + frame / 255 * (spec.thermal.high - spec.thermal.low)).astype(dtype)
        frames[port.name] = frame
    return frames


def _run(model: onnx.ModelProto, frames: dict[str, np.ndarray], batch: int) -> dict[str, Any]:
    """The first pair's outputs, with the network's own inputs and predictions."""
    inner = ["predictions", *(NETWORK + name for name in frames)]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    session = cpu_session(import_onnxruntime("Checking an export"), model.SerializeToString(), "The end-to-end graph")
    results = session.run(None, {name: np.stack([np.atleast_3d(frame)] * batch) for name, frame in frames.items()})
    return {output.name: result[0] for output, result in zip(model.graph.output, results)}


def mismatch(source: SourceGraph, placement: Placement, selection: Selection) -> str | None:
    spec = source.metadata.spec
    frames = _frames(spec, placement)
    batch = 1 if spec.dynamic_batch else spec.batch
    outputs = _run(end_to_end_graph(source, placement, selection), frames, batch)
    pair = Pair(frames.get("rgb"), frames.get("ir"), placement, spec.thermal, bgr=True)
    for name, expected in network_inputs(spec, pair).items():
        levels = 255 * np.abs(outputs[NETWORK + name].astype(float) - expected[0])
        if not (levels.max() <= _LEVELS and levels.mean() < 0.5):
            return f"its prepared {name} frame is off by up to {levels.max():.0f} grey levels"

    # A trained model finds nothing in the scene. So the threshold is set to let as many pass as NMS is sure to settle.
    best = np.sort(outputs["predictions"][4:].max(0))[::-1]
    few = selection._replace(conf=float(best[min(ROUNDS, len(best) - 1)]), class_conf=())
    outputs = _run(end_to_end_graph(source, placement, few), frames, batch)
    rows = suppress(outputs["predictions"], few)
    rows[:, BOX] = placement.to_camera(rows[:, BOX])
    found = Detections.from_rows(rows, placement, spec.class_names)
    if outputs["count"] != len(found) or (outputs["class_ids"][: len(found)] != found.class_ids).any():
        return f"it keeps {outputs['count']} boxes, which are not the {len(found)} that NMS keeps"
    if not np.allclose(outputs["boxes"][: len(found)], found.boxes, atol=0.5):
        return "its boxes are not where the network's lie in the visible frame"
    return None
