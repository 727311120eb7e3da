"""Building a network from its name."""

import copy
from collections.abc import Sequence

import torch

from rgbt_deploy.errors import InputError
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.families import FAMILIES
from rgbt_deploy.nn.fusion import FUSIONS, Detector
from rgbt_deploy.nn.wiring import layers_of, materialise
from rgbt_deploy.spec import MAX_CLASSES, ModelSpec, Port


def build_model(
    name: str,
    num_classes: int | None = None,
    ir_channels: int = 1,
    *,
    class_names: Sequence[str] | None = None,
    main: str = "ir",
) -> Detector:
    """A network with fresh weights, named like "yolo11n-mid-p3". `main` is MCF's frozen branch: "ir" or "rgb"."""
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
    return build(ModelConfig(*parse_name(name), num_classes, ir_channels, main), class_names)


def parse_name(name: str) -> tuple[str, str, str]:
    """The family, scale and fusion mode."""
    bases = {family + scale: (family, scale) for family, kind in FAMILIES.items() for scale in kind.scales}
    for base, (family, scale) in bases.items():
        for fusion in FUSIONS:
            if str(name).lower() == f"{base}-{fusion}":
                return family, scale, fusion
    raise InputError(
        f"There is no model named {name!r}. Write <network>-<fusion>, like yolo11n-mid-p3. "
        f"Networks: {', '.join(bases)}. Fusions: {', '.join(FUSIONS)}."
    )


def sketch(config: ModelConfig) -> Detector:
    """The network's wiring, with no weights yet."""
    model = FUSIONS[config.fusion](FAMILIES[config.family](config.scale), config)
    layers = layers_of(model)
    for name, options in config.layers.items():
        layers[name].options.update(options)
    return model


def build(config: ModelConfig, class_names: Sequence[str] | None = None) -> Detector:
    model = sketch(config)
    materialise(model, {name: torch.zeros(1, channels, 32, 32) for name, channels in config.inputs.items()})
    model.spec = ModelSpec(
        model=config.name,
        class_names=tuple(map(str, class_names or range(config.num_classes))),
        inputs=tuple(Port(name, channels) for name, channels in config.inputs.items()),
        outputs=(Port("predictions", 4 + config.num_classes),),
    )
    return model.train()


def folded(model: Detector) -> Detector:
    """A float32 copy for inference, with BatchNorm folded into the convolutions."""
    model = copy.deepcopy(model).float().eval()
    for module in list(model.modules()):
        if callable(fold := getattr(module, "fold", None)):
            fold()
    return model.requires_grad_(False)
