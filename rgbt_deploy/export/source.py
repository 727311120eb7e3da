"""From a checkpoint or an ONNX file to the graph that is exported, with the user's choices applied."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.samples import Dataset
from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.export import onnx_file
from rgbt_deploy.export.graph import SourceGraph, finished
from rgbt_deploy.frames.geometry import padded_size, place
from rgbt_deploy.machine import require
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.runtime.onnx_model import read_onnx
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig, as_rig
from rgbt_deploy.spec.sizes import Size, as_imgsz
from rgbt_deploy.spec.thermal import ThermalChange
from rgbt_deploy.tasks import task_of

DYNAMIC_BATCH = 8  # the largest batch of a dynamic export, unless told


def _input_size(spec: ModelSpec, imgsz: int | Size | None, notes: list[str]) -> Size:
    if isinstance(imgsz, tuple):
        return imgsz
    side = replace(spec, train_size=imgsz or spec.train_size).train_size
    if spec.resize == "stretch":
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


def prepare_source(
    weights: Any,
    notes: list[str],
    *,
    fp16: bool = False,
    imgsz: Any = None,
    batch: int | None = None,
    dynamic: bool = False,
    rig: Any = None,
    thermal: ThermalChange = None,
    modality: str | None = None,
    data: Any = None,
    int8: bool = False,
    max_ap_loss: float = 0.01,
) -> SourceGraph:
    imgsz, rig = as_imgsz(imgsz), as_rig(rig)
    if int8 and data is None:
        raise InputError("--int8 is calibrated on real pairs. Pass --data with a dataset or a folder of pairs.")
    if not 0 <= max_ap_loss <= 1:
        raise InputError(f"max_ap_loss is {max_ap_loss}. Pass a fraction, like 0.01.")
    dataset: Dataset | None = None

    def with_choices(spec: ModelSpec) -> ModelSpec:
        nonlocal dataset  # opened here, since the model's task says how to read its labels
        if int8 and not task_of(spec).allows_int8:
            raise InputError(f"--int8 is for detection, and this is a {spec.model}. Export it with --fp16 alone.")
        dataset = None if data is None else open_dataset(data, need_labels=False, task=spec.task)
        if batch is not None or dynamic:
            spec = replace(spec, batch=DYNAMIC_BATCH if batch is None else batch, dynamic_batch=dynamic)
        spec = replace(spec, rig=rig or (dataset and dataset.rig) or spec.rig, thermal=spec.thermal.changed(thermal))
        # A measured rig fixes the frames' sizes itself.
        return replace(spec, frame_size=dataset.frame_size(spec)) if dataset and not isinstance(spec.rig, Rig) else spec

    suffix = Path(weights).suffix.lower() if isinstance(weights, str | os.PathLike) else None
    if suffix == ".onnx":
        graph, metadata = read_onnx(weights)
        metadata = replace(metadata, spec=with_choices(metadata.spec))
        height, width = size = metadata.spec.size or (0, 0)
        if imgsz not in (None, size, max(size)) or modality:
            raise InputError(
                f"{weights} is fixed at {height}x{width} and to its sensors. "
                "To change either, export from the checkpoint."
            )
    elif suffix in (".engine", ".plan", ".rgbt"):
        raise ModelFileError(
            f"{weights} is a built engine, which cannot be exported again. Pass the .pt or .onnx file."
        )
    else:
        require("torch", "Exporting a checkpoint", "train")
        from rgbt_deploy.weights.checkpoint import load_model

        model = weights if suffix is None else load_model(weights, modality=modality)
        spec = with_choices(model.spec)
        graph, metadata = onnx_file.trace(model, replace(spec, size=_input_size(spec, imgsz, notes)))

    if not (int8 and dataset):
        return finished(SourceGraph(graph, metadata), fp16)
    if metadata.spec.precision != "float32":
        raise InputError(f"{weights} is {metadata.spec.precision}. Quantise the checkpoint or a float32 .onnx.")
    from rgbt_deploy.export.int8 import quantise

    spec = metadata.spec
    single = finished(SourceGraph(graph, _with_batch(metadata, 1, False)), False)
    graph, metadata = quantise(single, dataset, max_ap_loss, lambda trial: finished(trial, fp16), notes)
    return finished(SourceGraph(graph, _with_batch(metadata, spec.batch, spec.dynamic_batch)), fp16)


def _with_batch(metadata: Metadata, batch: int, dynamic: bool) -> Metadata:
    return replace(metadata, spec=replace(metadata.spec, batch=batch, dynamic_batch=dynamic))
