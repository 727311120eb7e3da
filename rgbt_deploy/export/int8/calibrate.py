"""What real frames say about a network: where to clip each tensor, and which layers INT8 harms most."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from rgbt_deploy.export.int8.qdq import LEVELS, Convolution, quantised
from rgbt_deploy.runtime.backends.onnxruntime import import_onnxruntime

Inputs = dict[str, np.ndarray]

_SAMPLED = 4096  # values kept of each tensor and frame, besides its largest
_ONLY_MOVE = ("Concat", "Split", "Slice", "Resize", "MaxPool")
_GROUPS = 48  # of neighbouring layers, tried one by one; a fixed number keeps the time linear in the network's size


def runner(model: onnx.ModelProto) -> Callable[[Inputs], list[Any]]:
    ort = import_onnxruntime("Calibrating for INT8")
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


class _Magnitudes(NamedTuple):
    """Of one tensor over the calibration frames."""

    bulk: np.ndarray  # a `share` of all the values
    peaks: np.ndarray  # all the largest
    share: float

    def error(self, limit: float) -> float:
        def squared(values: np.ndarray) -> float:
            step = limit / LEVELS
            return float(np.square(np.minimum(np.rint(values / step), LEVELS) * step - values).sum())

        return squared(self.bulk[self.bulk < self.peaks.min()]) / self.share + squared(self.peaks)


def _best_limit(tensors: Sequence[_Magnitudes]) -> float:
    """The one clip that gives these tensors the least squared error."""
    limits = max(1e-4, *(float(each.peaks.max()) for each in tensors)) * np.geomspace(1, 1 / 16, 25)
    return float(min(limits, key=lambda limit: sum(each.error(limit) for each in tensors)))


def sharing_scales(graph: onnx.GraphProto, names: Sequence[str]) -> list[list[str]]:
    """The tensors in groups that hold the same values, only moved. With one scale, a layer writes int8 just once."""
    group_of: dict[str, set[str]] = {}
    for node in graph.node:
        if node.op_type in _ONLY_MOVE:
            tensors = [*(node.input if node.op_type == "Concat" else node.input[:1]), *node.output]
            group = set(tensors).union(*(group_of.get(name, ()) for name in tensors))
            group_of |= dict.fromkeys(group, group)
    groups = defaultdict(list)
    for name in names:
        groups[min(group_of.get(name, [name]))].append(name)
    return list(groups.values())


def clip_limits(
    model: onnx.ModelProto, layers: Sequence[Convolution], frames: Sequence[Callable[[], Inputs]]
) -> dict[str, float]:
    images = {port.name for port in model.graph.input}
    names = list(dict.fromkeys(layer.input for layer in layers if layer.input not in images))
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    run = runner(tapped)
    random = np.random.default_rng(0)
    bulk, peaks = ({name: list[np.ndarray]() for name in names} for _ in range(2))
    sizes = {}
    for load in frames:
        for name, tensor in zip(names, run(load())[len(model.graph.output) :]):
            values = np.abs(tensor).ravel()
            sample = values[random.integers(values.size, size=_SAMPLED)]
            # Rare large values mark objects, and a sample misses them, so all those beyond it are kept.
            bulk[name].append(sample)
            peaks[name].append(values[values >= sample.max()])
            sizes[name] = values.size

    def magnitudes(name: str) -> _Magnitudes:
        tail = np.concatenate(peaks[name])
        floor = max(part.min() for part in peaks[name])  # above which every frame's values are complete
        return _Magnitudes(np.concatenate(bulk[name]), tail[tail >= floor], _SAMPLED / sizes[name])

    limits = dict.fromkeys(images, 1.0)
    for group in sharing_scales(model.graph, names):
        limits |= dict.fromkeys(group, _best_limit([magnitudes(name) for name in group]))
    return limits


def _damage(found: np.ndarray, expected: np.ndarray) -> float:
    """Squared changes to scores, and to boxes as a fraction of their size where there is an object."""
    confidence = expected[:, 4:].max(1)
    shifts = np.abs(found[:, :4] - expected[:, :4]).max(1) / np.maximum(expected[:, 2:4].min(1), 4)
    return float(
        np.square(found[:, 4:] - expected[:, 4:]).sum() + (confidence * np.square(4 * np.minimum(shifts, 0.25))).sum()
    )


def by_harm(
    model: onnx.ModelProto, layers: Sequence[Convolution], limits: dict[str, float], frames: Sequence[Inputs]
) -> list[list[Convolution]]:
    """Groups of layers, those that do least damage for their work first."""
    reference = runner(model)
    expected = [reference(inputs)[0] for inputs in frames]

    def harm(group: list[Convolution]) -> float:
        run = runner(quantised(model, group, limits))
        return sum(_damage(run(inputs)[0], wanted) for inputs, wanted in zip(frames, expected)) / sum(
            each.work for each in group
        )

    parts = np.array_split(np.arange(len(layers)), min(_GROUPS, len(layers)))
    return sorted(([layers[index] for index in part] for part in parts), key=harm)
