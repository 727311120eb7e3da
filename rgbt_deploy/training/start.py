"""The model that a new run starts from."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from rgbt_deploy.data.samples import Dataset
from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.hub import HUB, is_on_hub
from rgbt_deploy.nn.build import build, parse_name
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.fusion import FUSIONS, MCF, PARTS, Detector, Trunk
from rgbt_deploy.spec.model import Origin
from rgbt_deploy.spec.rig import as_rig
from rgbt_deploy.tasks import split_task
from rgbt_deploy.tasks.selection import Selection, checked_selection
from rgbt_deploy.training.losses import loss_for
from rgbt_deploy.training.settings import Settings
from rgbt_deploy.weights.checkpoint import load_model
from rgbt_deploy.weights.transfer import SINGLE, same_task, transfer


def starting_weights(settings: Settings) -> tuple[Detector | None, str]:
    """The weights that were given, if any, and the task: that of the model's name, or else theirs."""
    if settings.weights and not is_on_hub(settings.weights) and not Path(settings.weights).exists():
        raise ModelFileError(f"There is no {settings.weights}. Pass a checkpoint file, or {HUB}OWNER/REPOSITORY/FILE.")
    if settings.freeze and not settings.weights:
        raise InputError("freeze would keep layers at their random start. Pass --weights too, or leave it out.")
    with torch.random.fork_rng(devices=[]):
        source = load_model(settings.weights, modality=settings.modality) if settings.weights else None
    if settings.model and settings.model not in FUSIONS:
        return source, split_task(settings.model)[1].name
    return source, source.config.task if source else "detect"


def _config(settings: Settings, source: Detector | None, classes: int) -> ModelConfig:
    theirs = source.config if source else ModelConfig("yolo11", "n", "mid-p3", classes)
    single = theirs.fusion in SINGLE
    name = settings.model or ("mid-p3" if single else theirs.fusion)
    name = split_task(name)[0]
    family, scale, fusion = parse_name(replace(theirs, fusion=name, task="detect").name if name in FUSIONS else name)
    main = settings.main or (theirs.fusion if single else theirs.main)
    ir_channels = settings.ir_channels or theirs.ir_channels
    config = ModelConfig(family, scale, fusion, classes, ir_channels, main if fusion == "mcf" else "ir")
    inherited = theirs if theirs.fusion == fusion else config
    pgi = inherited.pgi if settings.pgi is None else settings.pgi
    p2 = theirs.p2 if settings.p2 is None else settings.p2
    return replace(config, join=(settings.join or inherited.join).lower(), pgi=pgi, p2=p2)


@torch.no_grad()
def _show_other_sensor(model: MCF) -> None:
    """Add the other sensor's grey picture to what the auxiliary branch sees. The joins keep the output unchanged.

    From zero, as in the paper, this layer and the joins each wait for the other's gradient, and a short run ends
    without having used the second sensor.
    """
    weight = model.aux.image.zero.get_parameter("weight")
    weight[:, :, 1, 1] = 2 / weight.shape[1]  # the injection halves it


def freeze_main(model: Detector) -> None:
    """Leave only MCF's auxiliary branch to be trained."""
    for name, part in model.named_children():
        if name != "aux":
            part.requires_grad_(False)


def freeze_up_to(model: Detector, last: str) -> None:
    """In every stream. What joins the streams is new, and so is always trained."""
    parts = {"early": ["stages.0"], "backbone": PARTS[:2], "neck": PARTS}[last]
    for trunk in model.modules():
        if isinstance(trunk, Trunk):
            for name, part in trunk.named_modules():
                if name in parts:
                    part.requires_grad_(False)


def starting_model(
    settings: Settings, source: Detector | None, dataset: Dataset, say: Callable[[str], None]
) -> tuple[Detector, bool]:
    """The model with its spec complete, and whether its main branch is to be frozen."""
    with torch.random.fork_rng(devices=[]):
        config = _config(settings, source, len(dataset.class_names))
        frozen = False
        shape = (dataset.keypoints.count, dataset.keypoints.values) if dataset.keypoints else None
        config = replace(config, task=dataset.task, keypoints=shape)
        torch.default_generator.manual_seed(settings.seed)
        if source is None:
            model = build(config, dataset.class_names)
            origin = Origin()
            loss_for(model.head, config.task).start_fresh()
        else:
            model, report = transfer(source, config, dataset.class_names)
            frozen = config.fusion == "mcf" and source.config.fusion in ("mcf", config.main) and not report.new_classes
            frozen = frozen and same_task(config, source.config) and config.p2 == source.config.p2
            name = settings.weights if is_on_hub(settings.weights) else Path(str(settings.weights)).name
            earlier = "" if source.spec.origin.source.startswith("imported") else f", from {source.spec.origin.source}"
            origin = Origin(f"fine-tuning of {name}{earlier}", source.spec.origin.licence)
            say(str(report))
    if isinstance(model, MCF) and not isinstance(source, MCF):
        _show_other_sensor(model)
    if origin.licence:
        say(f"The starting weights' licence is {origin.licence}. Checkpoints and exports record it.")
    if frozen:
        say(f"MCF: the {config.main} detector is frozen, and only the auxiliary branch is trained.")
    elif config.fusion == "mcf":
        say(f"MCF: all layers are trained. Only weights trained on {config.main} with these classes are frozen.")
    if dataset.keypoints and not dataset.keypoints.flip and (settings.flip or settings.flip_vertical):
        say("The dataset does not say which keypoints swap in a mirror (flip_idx), so pictures are not flipped.")
    before = (source or model).spec
    model.spec = replace(
        model.spec,
        train_size=settings.imgsz or before.train_size,
        resize=settings.resize or (before if frozen else model.spec).resize,
        canvas=settings.canvas or before.canvas,
        thermal=before.thermal.changed(settings.thermal),
        rig=as_rig(settings.rig) or dataset.rig or before.rig,
        missing_sensor=len(config.inputs) > 1 and settings.drop_sensor > 0,
        origin=origin,
        keypoints=dataset.keypoints,
    )
    frame_size = dataset.frame_size(model.spec)
    if settings.tile:
        checked_selection(model.spec, **Selection(tile=True).keywords(), unknown={})
        frame_size = min(frame_size[0], model.spec.train_size), min(frame_size[1], model.spec.train_size)
        say("Large frames are learnt in windows at full resolution. Pass --tile to validate and to predict too.")
    model.spec = replace(model.spec, frame_size=frame_size)
    return model, frozen
