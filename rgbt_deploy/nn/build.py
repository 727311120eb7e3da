"""Building a network from its name."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from rgbt_deploy.errors import InputError
from rgbt_deploy.nn.activations import replace_activations
from rgbt_deploy.nn.config import LAYER_OPTION_LIMITS, ModelConfig, network_name
from rgbt_deploy.nn.families import FAMILIES
from rgbt_deploy.nn.fusion import FUSIONS, Detector
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.joins import JOINS
from rgbt_deploy.nn.tasks.base import network_of
from rgbt_deploy.nn.wiring import layers_of, materialise
from rgbt_deploy.spec.model import MAX_CLASSES, Keypoints, ModelSpec, Port
from rgbt_deploy.tasks import TASKS, split_task, task_named

MAX_PARAMETERS = 600_000_000  # above any network that has a name


def build_model(
    name: str,
    num_classes: int | None = None,
    ir_channels: int = 1,
    *,
    class_names: Sequence[str] | None = None,
    main: str = "ir",
    join: str = "concat",
    pgi: bool = False,
    p2: bool = False,
    keypoints: tuple[int, int] | None = None,
) -> Detector:
    """A network with fresh weights, named like "yolo11n-mid-p3". See docs/models.md.

    main: MCF's frozen branch, "ir" or "rgb".
    join: of mid fusion's streams: "concat", "add", "nin", "ctf", "tfb" or "cft".
    pgi: for mid and mid-p3, an auxiliary backbone and head that only training runs.
    p2: a further level at stride 4, for tiny objects.
    keypoints: for a name that ends in -pose, their number and the values of each; (17, 3) unless given.
    """
    if num_classes is None:
        num_classes = len(class_names) if class_names is not None else 80
    if not (isinstance(num_classes, int) and 1 <= num_classes <= MAX_CLASSES):
        raise InputError(f"num_classes is {num_classes!r}. Pass a whole number from 1 to {MAX_CLASSES}.")
    if class_names is not None and len(class_names) != num_classes:
        raise InputError(f"num_classes is {num_classes}, but class_names has {len(class_names)}. Pass only the names.")
    if ir_channels not in (1, 3):
        raise InputError(f"ir_channels is {ir_channels!r}. Pass 1, or 3 for a false-colour thermal camera.")
    if main not in ("ir", "rgb"):
        raise InputError(f"main is {main!r}. Pass 'ir' or 'rgb'.")
    if keypoints is not None and not (isinstance(keypoints, tuple | list) and len(keypoints) == 2):
        raise InputError(f"keypoints is {keypoints!r}. Pass their number and the values of each, like (17, 3).")
    network, task = split_task(name)
    config = ModelConfig(
        *parse_name(network), num_classes, ir_channels, main, join=join, pgi=pgi, p2=p2, task=task.name
    )
    if keypoints:
        config = replace(config, keypoints=(keypoints[0], keypoints[1]))
    elif task.has_keypoints:
        config = replace(config, keypoints=(17, 3))
    return build(config, class_names)


def parse_name(name: str) -> tuple[str, str, str]:
    """The family, scale and fusion mode."""
    bases = {network_name(family, scale): (family, scale) for family, kind in FAMILIES.items() for scale in kind.scales}
    for base, (family, scale) in bases.items():
        for fusion in FUSIONS:
            if str(name).lower() in (f"{base}-{fusion}", f"{family}{scale}-{fusion}"):
                return family, scale, fusion
    *suffixes, last_suffix = (task.suffix for task in TASKS.values() if task.suffix)
    raise InputError(
        f"There is no model named {name!r}. Write <network>-<fusion>, like yolo11n-mid-p3. "
        f"Networks: {', '.join(bases)}. Fusions: {', '.join(FUSIONS)}. "
        f"For another task, add {', '.join(suffixes)} or {last_suffix}."
    )


def conflict(config: ModelConfig) -> str | None:
    """Why the join, PGI or the task does not suit the network, if so."""
    if not (isinstance(config.join, str) and config.join in JOINS):
        return f"join is {config.join!r}. Choose from: {', '.join(JOINS)}."
    if config.join != "concat" and config.fusion != "mid":
        return f"join is {config.join!r}, but only mid fusion has a choice of join, not {config.name}. Leave it out."
    if not isinstance(config.pgi, bool):
        return f"pgi is {config.pgi!r}. Pass True or False."
    if config.pgi and config.fusion not in ("mid", "mid-p3"):
        return f"PGI is for mid and mid-p3 fusion, not {config.name}. Leave out pgi."
    family = FAMILIES[config.family](config.scale, p2=config.p2)
    if not isinstance(config.p2, bool):
        return f"p2 is {config.p2!r}. Pass True or False."
    if config.p2 and not (family.p2_layers and network_of(config).has_neck and config.join in ("concat", "add", "nin")):
        able = ", ".join(name for name, kind in FAMILIES.items() if kind.p2_layers)
        return (
            f"p2 is for {able}, with a neck and a join without attention, and not for this {config.name}. Leave it out."
        )
    if config.pgi and (family.head(1).block is not Detect or len(family.strides) != 3):
        return f"PGI needs the plain head with three levels, which {config.name} lacks. Leave out pgi."
    if bool(config.keypoints) != task_named(config.task).has_keypoints:
        return f"keypoints is {config.keypoints!r} for {config.name}. Pass a shape like (17, 3), to a -pose model only."
    return network_of(config).conflict(family, config)


def sketch(config: ModelConfig) -> Detector:
    """The network's wiring, with no weights yet."""
    if message := conflict(config):
        raise InputError(message)
    family = FAMILIES[config.family](config.scale, config.fusion, config.p2)
    family.has_neck = network_of(config).has_neck
    model = FUSIONS[config.fusion](family, config)
    layers = layers_of(model) if config.layers else {}
    for name, options in config.layers.items():
        for option, value in options.items():
            limit = LAYER_OPTION_LIMITS.get(option, 0)
            if not (limit and abs(value) <= limit):
                raise InputError(f"Layer {name} has {option}={value!r:.40}: an unknown option, or past {limit}.")
        layers[name].options.update(options)
    return model


def _limit_size(model: Detector) -> None:
    """Make a sketch count each layer's weights before it allocates them, since a file chose their sizes."""
    total = 0

    def count(layer: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        nonlocal total
        with torch.device("meta"):
            total += sum(parameter.numel() for parameter in layer.make(inputs).parameters())
        if total > MAX_PARAMETERS:
            raise InputError(f"The layers' options ask for over {MAX_PARAMETERS:,} parameters.")

    for layer in layers_of(model).values():
        layer.register_forward_pre_hook(count)


def build(config: ModelConfig, class_names: Sequence[str] | None = None) -> Detector:
    if not (1 <= config.num_classes <= MAX_CLASSES and config.ir_channels in (1, 3)):
        raise InputError(f"A model has 1 to {MAX_CLASSES} classes and 1 or 3 thermal channels.")
    model = sketch(config)
    family = FAMILIES[config.family]
    if config.layers:
        _limit_size(model)
    materialise(model, {name: torch.zeros(1, channels, 32, 32) for name, channels in config.inputs.items()})
    for module in list(model.modules()) if family.activation is not nn.SiLU else ():
        if isinstance(getattr(module, "act", None), nn.SiLU):
            module.act = family.activation(inplace=True)
    replace_activations(model, config.activations)
    keypoints = Keypoints(*config.keypoints) if config.keypoints else None
    model.spec = ModelSpec(
        model=config.name,
        class_names=tuple(map(str, class_names or range(config.num_classes))),
        inputs=tuple(Port(name, channels) for name, channels in config.inputs.items()),
        outputs=task_named(config.task).outputs(config.num_classes, keypoints),
        task=config.task,
        keypoints=keypoints,
        postprocess=model.head.postprocess,
        resize=family.resize,
    )
    return model.train()


def folded(model: Detector) -> Detector:
    """A float32 copy for inference: BatchNorm and parallel kernels folded in, and no branch that only trains."""
    model = copy.deepcopy(model).float().eval().requires_grad_(False)
    for module in reversed(list(model.modules())):  # parts before the whole
        if callable(fold := getattr(module, "fold", None)):
            fold()
    return model.requires_grad_(False)
