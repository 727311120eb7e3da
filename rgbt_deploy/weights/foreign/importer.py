"""Import of a whole pickled model, as the paper's code and Ultralytics write it.

The file's layers are joined into a graph by their source indices, and that graph is matched against the wiring of
each network that we can build. The match is the key map, so a file that is wired any other way is refused.
"""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import torch

from rgbt_deploy.frames.geometry import round_up
from rgbt_deploy.nn.activations import replace_activations
from rgbt_deploy.nn.build import build, conflict, sketch
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.families import FAMILIES
from rgbt_deploy.nn.fusion import FUSIONS, Detector
from rgbt_deploy.nn.joins import JOINS
from rgbt_deploy.nn.pgi import PGIDetect
from rgbt_deploy.nn.wiring import Layer, Wire, layers_of
from rgbt_deploy.spec.model import MAX_CLASSES, Origin
from rgbt_deploy.tasks import task_of
from rgbt_deploy.weights.foreign.blocks import STORED, stored_form
from rgbt_deploy.weights.foreign.fused import unfuse
from rgbt_deploy.weights.foreign.layers import LayerReader, all_tensors
from rgbt_deploy.weights.foreign.saved import crop_side, network_in, training_settings
from rgbt_deploy.weights.unpickle import Stub, Unsupported

MAX_LAYERS = 400
_LISTED = "docs/models.md lists the networks that are read"
_TASKS = {
    "Segment": "segment",
    "Pose": "pose",
    "OBB": "obb",
    "OBB26": "obb",
    "Classify": "classify",
}  # by the class of the head
_ABOUT = {
    "Segment26": ", YOLO26's own head for segmentation",
    "Pose26": ", YOLO26's own head for pose",
}
_PLAIN_INPUTS = {"RGB": 3, "Gray": 1, "RGBT": 4, "RGBRGB6C": 6}


def _their_wiring(layers: list[Stub], channels: int, single: str) -> Wire:
    rgb = Wire("rgb")
    ir = Wire("ir")
    stacked = Wire("concat", (rgb, ir)) if channels > 3 else Wire(single)
    slices = {(0, 3): rgb, (3, channels): ir, (0, channels): stacked}
    wires: list[Wire] = []
    for index, layer in enumerate(layers):
        sources = layer["f"] if isinstance(layer["f"], list | tuple) else [layer["f"]]
        inputs = tuple(wires[source] for source in sources) if wires else (stacked,)
        if any(layer.kind in stored.kinds for stored in STORED.values()):
            wire = Wire(layer, inputs)
        elif layer.kind in ("Identity", "Silence"):
            wire = inputs[0]
        elif layer.kind == "SilenceChannel" and inputs == (stacked,) and (layer["c_start"], layer["c_end"]) in slices:
            wire = slices[layer["c_start"], layer["c_end"]]
        elif layer.kind == "Concat" and layer["d"] == 1:
            wire = Wire("concat", inputs)
        elif layer.kind == "Upsample" and (layer["mode"], layer["scale_factor"]) == ("nearest", 2):
            wire = Wire("up", inputs)
        elif layer.kind == "ChannelToNumber" and inputs == (stacked,):
            wire = Wire("to_batch", (rgb, ir))
        elif layer.kind == "NumberToChannel":
            wire = Wire("from_batch", inputs)
        else:
            raise Unsupported(f"layer {index} is a {layer.kind}{_ABOUT.get(layer.kind, '')}. {_LISTED}")
        wires.append(wire)
    return wires[-1]


def _match(ours: Wire, theirs: Wire) -> dict[Layer, Stub] | None:
    """Which of their layers each of ours is, if the two graphs are the same."""
    pairs: dict[Layer, Stub] = {}
    pending = [(ours, theirs)]
    seen = set()
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        mine = pair[0].step
        other = pair[1].step
        if isinstance(mine, Layer) and isinstance(other, Stub):
            form = stored_form(mine.block)
            same = other.kind in form.kinds and form.fits(other) and pairs.setdefault(mine, other) is other
        else:
            same = mine == other
        if not same or len(pair[0].inputs) != len(pair[1].inputs):
            return None
        pending += zip(pair[0].inputs, pair[1].inputs)
    return pairs


def _departures(layer: Layer, stored: Stub) -> dict[str, Any]:
    defaults = {name: parameter.default for name, parameter in inspect.signature(layer.block).parameters.items()}
    expected = defaults | layer.options
    found = {name: read(stored) for name, read in stored_form(layer.block).options.items()}
    return {name: value for name, value in found.items() if value != expected.get(name)}


def _task(head: Stub) -> dict[str, Any]:
    """The fields of a ModelConfig."""
    keypoints = tuple(map(int, head["kpt_shape"])) if "kpt_shape" in head else None
    return {"task": _TASKS.get(head.kind, "detect"), "keypoints": keypoints}


def _variants(family: str, kinds: set[str], classes: int, ir_channels: int, **task: Any) -> Iterator[ModelConfig]:
    """A family's wirings at its first scale, unless the file lacks a kind of layer that they all have."""
    plain = ModelConfig(family, next(iter(FAMILIES[family].scales)), "rgb", classes, ir_channels, **task)
    if conflict(plain):
        return
    trunk = layers_of(sketch(plain).get_submodule("trunk"))
    if any(kinds.isdisjoint(stored_form(layer.block).kinds) for layer in trunk.values()):
        return
    pgi = not kinds.isdisjoint(stored_form(PGIDetect).kinds)
    for fusion, join, main in product(FUSIONS, JOINS, ("ir", "rgb")):
        config = replace(plain, fusion=fusion, main=main, join=join, pgi=pgi)
        if (fusion == "mcf" or main == "ir") and not conflict(config):
            yield config


def _candidates(wiring: Wire, variants: Iterable[ModelConfig]) -> Iterator[tuple[ModelConfig, dict[str, Stub]]]:
    """Every network that is wired like the file, with the file's layers by our names."""
    for variant in variants:
        for scale in FAMILIES[variant.family].scales:
            config = replace(variant, scale=scale)
            model = sketch(config)
            if (pairs := _match(model(Wire("rgb"), Wire("ir")), wiring)) is None:
                break  # scales differ only in their layers' options
            layers = layers_of(model)
            changed = {name: _departures(layer, pairs[layer]) for name, layer in layers.items()}
            config = replace(config, layers={name: options for name, options in changed.items() if options})
            yield config, {name: pairs[layer] for name, layer in layers.items()}


def _input_channels(root: Stub) -> int:
    """From the tensors where the first layer has any: Ultralytics' own `ch` entry has changed its name."""
    first = next(iter(root["model"].children.values()))
    kernel = next((tensor for _, tensor in all_tensors(first) if tensor.ndim == 4), None)
    return int(root["yaml"]["ch"] if kernel is None else kernel.shape[1])


def _sensors(channels: int, preparation: str | None, modality: str | None) -> tuple[str, int]:
    """The sensor that the network reads, if only one, and the thermal frame's channels."""
    if channels not in _PLAIN_INPUTS.values():
        raise Unsupported(f"its input has {channels} channels, where 1, 3, 4 and 6 are read")
    if channels <= 3 and preparation not in (None, *_PLAIN_INPUTS):
        raise Unsupported(
            f"it was trained on frames prepared by use_simotm={preparation!r}; only RGB and Gray are read"
        )
    if modality and (channels > 3 or (channels, modality) == (1, "rgb")):
        raise Unsupported(f"its input has {channels} channels, so it cannot be read with modality={modality!r}")
    if channels > 3:
        return "rgb", channels - 3
    if modality == "ir" or channels == 1:
        return "ir", channels
    return "rgb", 1


def _class_names(root: Stub, head: Stub) -> list[str]:
    classes = int(head["nc"]) if "nc" in head else len(head["linear.weight"])
    if classes > MAX_CLASSES:
        raise Unsupported(f"it has {classes} classes, past the limit of {MAX_CLASSES}")
    names = root.state.get("names") or {}
    if not isinstance(names, dict):
        names = dict(enumerate(names))
    return [str(names.get(index, names.get(str(index), index))) for index in range(classes)]


def _rebuilt(root: Stub, layers: list[Stub], single: str, ir_channels: int) -> Detector:
    head = layers[-1]
    wiring = _their_wiring(layers, _input_channels(root), single)
    names = _class_names(root, head)
    strides = tuple(map(int, head["stride"].tolist())) if "stride" in head else None
    if strides == (32, 8, 16):
        raise Unsupported("it is the paper's yolov7-mid, whose head reads each level one layer too early")
    if strides and not set(strides) <= {4, 8, 16, 32}:
        raise Unsupported(f"its head has levels at the strides {strides}, as P6 networks do. {_LISTED}")

    kinds = {layer.kind for layer in layers}
    task = _task(head) | {"p2": 4 in (strides or ())}
    variants = (config for family in FAMILIES for config in _variants(family, kinds, len(names), ir_channels, **task))
    found = list(_candidates(wiring, variants))
    if not found:
        raise Unsupported(f"its layers are not wired like any fusion mode of {', '.join(FAMILIES)}")
    config, stored = min(found, key=lambda candidate: sum(map(len, candidate[0].layers.values())))

    model = build(config, names)
    if strides not in (None, model.head.strides):
        raise Unsupported(f"its head has the strides {strides}")
    if head.kind in ("OBB", "OBB26") and model.head.direct != (head.kind == "OBB26"):
        raise Unsupported(f"its {head.kind} head has the boxes of another version, so its angles would be misread")
    reader = LayerReader()
    for name, layer in stored.items():
        reader.read_layer(model.get_submodule(name), layer, name)
    model.load_state_dict(reader.state)
    model.config = replace(config, activations=reader.activations)
    replace_activations(model, reader.activations)
    return model


def _imported(checkpoint: Any, file_name: str, modality: str | None) -> Detector:
    root = network_in(checkpoint)
    layers = list(root["model"].children.values())
    if len(layers) > MAX_LAYERS:
        raise Unsupported(f"it has {len(layers)} layers")
    settings = training_settings(checkpoint, root)
    only_one_to_one = unfuse(layers)
    model = _rebuilt(root, layers, *_sensors(_input_channels(root), settings.get("use_simotm"), modality))

    side = int(torch.as_tensor(settings.get("imgsz") or 640).max())
    resize = "stretch" if model.spec.resize == "stretch" else "linear"
    if not task_of(model.spec).has_boxes:
        side = crop_side(root) or side
        resize = "crop"
    licence = checkpoint.get("license") if isinstance(checkpoint, dict) else None
    model.spec = replace(
        model.spec,
        train_size=round_up(side),
        resize=resize,
        postprocess="top-k" if only_one_to_one else model.spec.postprocess,
        origin=Origin(f"imported from {file_name}", str(licence or "AGPL-3.0")),
    )
    return model


def import_checkpoint(checkpoint: Any, file_name: str, modality: str | None) -> Detector:
    """`checkpoint` has been unpickled whole, so whatever goes wrong here is Unsupported, and is no damage."""
    try:
        return _imported(checkpoint, file_name, modality)
    except Unsupported:
        raise
    except Exception as error:  # a layer with a known name may hold anything
        raise Unsupported(f"its layers are not built like ours ({type(error).__name__}: {error}). {_LISTED}") from error
