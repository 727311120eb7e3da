"""From a checkpoint or an ONNX file to the graph that is exported, with the user's choices applied."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rgbt_deploy.data.dataset import FOR_TRAINING, open_dataset
from rgbt_deploy.data.samples import Dataset
from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.export import onnx_file
from rgbt_deploy.export.graph import SourceGraph, finished
from rgbt_deploy.files import PathLike
from rgbt_deploy.frames.geometry import padded_size, place
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.backends import BACKENDS, backends_for
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.runtime.onnx_model import read_onnx
from rgbt_deploy.spec.model import FILLING_RULES, ModelSpec
from rgbt_deploy.spec.rig import Rig, as_rig
from rgbt_deploy.spec.sizes import Size, as_imgsz
from rgbt_deploy.spec.thermal import ThermalChange
from rgbt_deploy.tasks import task_of

DYNAMIC_BATCH = 8  # the largest batch of a dynamic export, unless told


def _input_size(spec: ModelSpec, imgsz: int | Size | None, notes: list[str]) -> Size:
    if isinstance(imgsz, tuple):
        return imgsz
    side = replace(spec, train_size=imgsz or spec.train_size).train_size
    if spec.resize in FILLING_RULES:
        return side, side
    if isinstance(spec.rig, Rig):
        return place(side, None, None, spec.rig, spec.canvas).size
    if spec.frame_size:
        return padded_size(spec.frame_size, side)
    notes.append(
        f"The checkpoint records no frame shape, so the input is {side}x{side}. Your cameras' shape is faster and "
        "usually more accurate: for 640x480 frames, pass --imgsz 480 640."
    )
    return side, side


class Choices(NamedTuple):
    """What the user asked of an export, beyond its formats."""

    fp16: bool = False
    imgsz: Any = None
    batch: int | None = None
    dynamic: bool = False
    rig: Any = None
    thermal: ThermalChange = None
    modality: str | None = None
    data: Any = None
    int8: bool = False
    max_ap_loss: float = 0.01
    frame_size: Size | None = None


def _with_choices(spec: ModelSpec, choices: Choices) -> tuple[ModelSpec, Dataset | None]:
    """The dataset is opened here, since the model's task says how to read its labels."""
    if choices.int8 and not task_of(spec).allows_int8:
        raise InputError(f"--int8 is for detection, and this is a {spec.model}. Export it with --fp16 alone.")
    dataset = None
    if choices.data is not None:
        dataset = open_dataset(choices.data, need_labels=False, task=spec.task, use=FOR_TRAINING)
    if choices.batch is not None:
        spec = replace(spec, batch=choices.batch, dynamic_batch=choices.dynamic)
    elif choices.dynamic:
        spec = replace(spec, batch=DYNAMIC_BATCH, dynamic_batch=True)
    dataset_rig = dataset.rig if dataset else None
    spec = replace(spec, rig=choices.rig or dataset_rig or spec.rig, thermal=spec.thermal.changed(choices.thermal))
    if dataset and not isinstance(spec.rig, Rig):  # a measured rig fixes the frames' sizes itself
        spec = replace(spec, frame_size=dataset.frame_size(spec))
    return replace(spec, frame_size=choices.frame_size or spec.frame_size), dataset


def _from_onnx(path: PathLike, choices: Choices) -> tuple[SourceGraph, Dataset | None]:
    graph, metadata = read_onnx(path)
    spec, dataset = _with_choices(metadata.spec, choices)
    assert spec.size
    height, width = spec.size
    if choices.imgsz not in (None, spec.size, max(spec.size)) or choices.modality:
        raise InputError(
            f"{path} is fixed at {height}x{width} and to its sensors. To change either, export from the checkpoint."
        )
    return SourceGraph(graph, replace(metadata, spec=spec)), dataset


def _from_checkpoint(weights: Any, choices: Choices, notes: list[str]) -> tuple[SourceGraph, Dataset | None]:
    require("torch", "Exporting a checkpoint", "train")
    from rgbt_deploy.weights.checkpoint import load_model

    model = load_model(weights, modality=choices.modality) if isinstance(weights, str | os.PathLike) else weights
    spec, dataset = _with_choices(model.spec, choices)
    spec = replace(spec, size=_input_size(spec, choices.imgsz, notes))
    return SourceGraph(*onnx_file.trace(model, spec)), dataset


def _in_int8(source: SourceGraph, dataset: Dataset, choices: Choices, notes: list[str]) -> SourceGraph:
    from rgbt_deploy.export.int8 import quantise

    spec = source.metadata.spec
    single = finished(SourceGraph(source.graph, _with_batch(source.metadata, 1, False)), fp16=False)
    graph, metadata = quantise(single, dataset, choices.max_ap_loss, partial(finished, fp16=choices.fp16), notes)
    return SourceGraph(graph, _with_batch(metadata, spec.batch, spec.dynamic_batch))


def prepare_source(weights: Any, notes: list[str], **options: Any) -> SourceGraph:
    """`weights` is a model, or the path of a checkpoint or an ONNX file. `options` are the fields of `Choices`."""
    choices = Choices(**options)
    choices = choices._replace(imgsz=as_imgsz(choices.imgsz), rig=as_rig(choices.rig))
    if choices.int8 and choices.data is None:
        raise InputError("--int8 is calibrated on real pairs. Pass --data with a dataset or a folder of pairs.")
    if not 0 <= choices.max_ap_loss <= 1:
        raise InputError(f"max_ap_loss is {choices.max_ap_loss}. Pass a fraction, like 0.01.")

    backends = backends_for(weights) if isinstance(weights, str | os.PathLike) else []
    if BACKENDS["onnxruntime"] in backends:
        source, dataset = _from_onnx(weights, choices)
    elif all(backend.reads_checkpoints for backend in backends):
        source, dataset = _from_checkpoint(weights, choices, notes)
    else:
        raise ModelFileError(
            f"{weights} is a built engine, which cannot be exported again. Pass the .pt or .onnx file."
        )

    if choices.int8 and dataset:
        precision = source.metadata.spec.precision
        if precision != "float32":
            raise InputError(f"{weights} is {precision}. Quantise the checkpoint or a float32 .onnx.")
        source = _in_int8(source, dataset, choices, notes)
    return finished(source, choices.fp16)


def _with_batch(metadata: Metadata, batch: int, dynamic: bool) -> Metadata:
    return replace(metadata, spec=replace(metadata.spec, batch=batch, dynamic_batch=dynamic))
