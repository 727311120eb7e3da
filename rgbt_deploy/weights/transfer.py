"""Starting any fusion mode from a trained network, so that it detects like that network before it is trained.

Layers find their source by name. Where a join makes a layer's input wider, both networks are shown one grey picture
through every sensor: the channels that then carry the same values are the same feature, and share its weights. So
nothing here knows how a family is wired.
"""

import copy
import re
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor, nn

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.errors import InputError
from rgbt_deploy.nn.activations import replace_activations
from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.nn.build import build, sketch
from rgbt_deploy.nn.config import ModelConfig, network_name
from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.wiring import layers_of
from rgbt_deploy.tasks import task_named

SINGLE = ("rgb", "ir")
_STREAM = re.compile(r"^(trunk|rgb|ir|shared|main|aux)\.")
_LEVEL = re.compile(r"^head\.(\w+)\.(\d+)")
_JOIN = re.compile(r"^joins\.(\d+)")
_LINEAR = 6.0  # from here up, SiLU is within 0.015 of the identity
_PROBE = 32, 512  # wide enough that chained poolings differ at stride 32


@dataclass
class Report:
    """The layers that hold weights, by what became of them."""

    copied: list[str] = field(default_factory=list)
    adapted: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # as they were initialised
    kept_classes: list[str] = field(default_factory=list)
    new_classes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"Transfer: {len(self.copied)} layers copied, {len(self.adapted)} adapted, {len(self.left)} left new"]
        parts = {"adapted": self.adapted, "left": self.left}
        parts |= {"classes kept": self.kept_classes, "new classes": self.new_classes}
        return "\n".join(lines + [f"  {title}: {', '.join(names)}" for title, names in parts.items() if names])


def transfer(source: Detector, config: ModelConfig, class_names: tuple[str, ...]) -> tuple[Detector, Report]:
    """A network of `config`, in training mode, that starts from a single-sensor network or from one of its own kind."""
    theirs = source.config
    same_kind = (theirs.fusion, theirs.main, theirs.join) == (config.fusion, config.main, config.join)
    if (theirs.family, theirs.scale) != (config.family, config.scale) or not (same_kind or theirs.fusion in SINGLE):
        network = network_name(config.family, config.scale)
        join = "" if theirs.join == config.join else f" and join={theirs.join}"
        raise InputError(
            f"The weights are a {theirs.name}, which cannot start a {config.name}. Pass a single-sensor {network}, "
            f"like the COCO {network}.pt, or train with --model {theirs.name}{join}."
        )
    original = copy.deepcopy(source).double().eval()
    model = build(_shaped_like(source, config), class_names).double().eval()
    _take_activations(model, source)
    pairs = _pairs(model, original)
    priors = {layer: copy.deepcopy(layer) for layer in model.head.class_layers() if layer in pairs}
    for mine, other in pairs.items():
        _copy_corner(mine, other)
    joins = _open_join(model) if theirs.fusion in SINGLE else []
    _share_inputs(model, original, pairs)
    report = _keep_classes(model, original, pairs, priors)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.ConvTranspose2d):
            given = pairs.get(layer)
            if given is not None and layer not in joins and torch.equal(layer.weight, given.get_parameter("weight")):
                report.copied.append(name)
            else:
                (report.adapted if given is not None or layer in joins else report.left).append(name)
    return model.float().train(), report


def same_task(first: ModelConfig, second: ModelConfig) -> bool:
    return (first.task, first.keypoints) == (second.task, second.keypoints)


def _source_name(name: str, source: Detector, config: ModelConfig) -> str:
    """The name in `source` of a layer of a network of `config`. It may have no such layer."""
    single = source.config.fusion in SINGLE
    level = _LEVEL.match(name)
    if level and level[1] in dict(source.head.named_children()):
        theirs = len(set(source.head.strides))
        gained = config.p2 - source.config.p2
        stream, own = divmod(int(level[2]), theirs + gained)  # score fusion has every level once per sensor
        if own < gained:
            return "none"
        return f"head.{level[1]}.{own - gained + (0 if single else stream * theirs)}{name[level.end() :]}"
    if (join := _JOIN.match(name)) and not single:
        return f"joins.{int(join[1]) - config.p2 + source.config.p2}{name[join.end() :]}"
    return _STREAM.sub("trunk.", name) if single else name


def _shaped_like(source: Detector, config: ModelConfig) -> ModelConfig:
    sketched = layers_of(sketch(config))
    layers = {name: dict(source.config.layers.get(_source_name(name, source, config), {})) for name in sketched}
    if config.task != source.config.task:
        layers["head"] = {}
    if isinstance(source.head, Detect) and task_named(config.task).has_boxes:
        # The class branch's width follows the number of classes, and would not fit.
        layers["head"]["class_width"] = source.head.class_width
    return replace(config, layers={name: options for name, options in layers.items() if options}, activations={})


def _take_activations(model: Detector, source: Detector) -> None:
    given = {
        name: source.config.activations.get(_source_name(name, source, model.config))
        for name, _ in model.named_modules()
    }
    activations = {name: activation for name, activation in given.items() if activation}
    model.config = replace(model.config, activations=activations)
    replace_activations(model, activations)


def _own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    return dict(layer.named_parameters(recurse=False)) | dict(layer.named_buffers(recurse=False))


def _pairs(model: Detector, source: Detector) -> dict[nn.Module, nn.Module]:
    theirs = dict(source.named_modules())
    if not same_task(model.config, source.config):  # mask coefficients are no start for keypoints
        theirs = {name: layer for name, layer in theirs.items() if not name.startswith("head.extra")}
    found = ((layer, theirs.get(_source_name(name, source, model.config))) for name, layer in model.named_modules())
    return {mine: other for mine, other in found if other is not None and _own_tensors(mine)}


@torch.no_grad()
def _copy_corner(mine: nn.Module, other: nn.Module) -> None:
    """Copy as much as fits. Further output channels stay as initialised, and nothing reads them at first."""
    for name, tensor in _own_tensors(mine).items():
        given = _own_tensors(other)[name]
        corner = tuple(slice(min(sides)) for sides in zip(tensor.shape, given.shape))
        tensor[corner] = given[corner]


def _probe(model: Detector) -> None:
    picture = torch.rand(1, 1, *_PROBE, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    picture = picture.to(next(model.parameters()).dtype)
    # Behind ReLU, all the features that the picture fails to excite would look the same.
    relus = [layer for layer in model.modules() if isinstance(layer, nn.ReLU | nn.ReLU6 | nn.Hardswish)]
    hooks = [layer.register_forward_pre_hook(lambda _, inputs: nn.functional.softplus(*inputs)) for layer in relus]
    with torch.no_grad():
        model(**{name: picture.repeat(1, channels, 1, 1) for name, channels in model.config.inputs.items()})
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def _open_join(model: Detector) -> list[nn.Module]:
    """Make a new convolution after a concatenation pass on the mean of the streams. Returns the layers it changed.

    Its activation would be the second in a row. So each stream's last activation is biased into its linear range,
    and the join takes the bias off again.
    """
    join = getattr(model, "reduce", None)
    if not isinstance(join, Conv):
        return []
    streams = [model.get_submodule(name) for name in SINGLE]
    last: dict[nn.Module, Conv] = {}
    hooks = [
        layer.register_forward_hook(lambda layer, *_, stream=stream: last.__setitem__(stream, layer))
        for stream in streams
        for layer in stream.modules()
        if isinstance(layer, Conv)
    ]
    _probe(model)
    for hook in hooks:
        hook.remove()
    for layer in last.values():
        layer.bn.get_parameter("bias").add_(_LINEAR)
    weight = join.conv.weight.zero_()
    centre = join.conv.kernel_size[0] // 2
    weight[:, :, centre, centre] = torch.eye(len(weight), weight.shape[1] // 2).repeat(1, 2) / 2
    assert isinstance(join.bn, nn.BatchNorm2d)
    join.bn.get_buffer("running_mean").fill_(_LINEAR)
    join.bn.get_buffer("running_var").fill_(1 - join.bn.eps)
    return [join.conv, *(layer.conv for layer in last.values())]


@torch.no_grad()
def read_black_hot(model: Detector) -> None:
    """Make the thermal stream's first filters see 1 - x. Photographs teach that people are darker than the ground."""
    stems: list[Conv] = []

    def note(layer: Conv, inputs: tuple[Tensor]) -> None:
        if inputs[0].shape[1:] == (model.config.ir_channels, *_PROBE):
            stems.append(layer)

    stream = model.get_submodule("ir")
    hooks = [layer.register_forward_pre_hook(note) for layer in stream.modules() if isinstance(layer, Conv)]
    _probe(model.eval())
    for hook in hooks:
        hook.remove()
    for stem in stems:
        stem.bn.get_buffer("running_mean").sub_(stem.conv.weight.sum((1, 2, 3)))
        stem.conv.weight.neg_()


def _stem(weight: Tensor, inputs: list[int]) -> Tensor:
    """Filters for these sensors' channels that answer a grey picture as `weight` does."""
    grey = weight.sum(1, keepdim=True)
    parts = [
        weight if channels == weight.shape[1] else grey.repeat(1, channels, 1, 1) / channels for channels in inputs
    ]
    return torch.cat(parts, 1) / len(inputs)


def _share_inputs(model: Detector, source: Detector, pairs: dict[nn.Module, nn.Module]) -> None:
    """Fit each convolution whose input is not as wide as its source's, just before the probe reaches it."""
    seen: dict[nn.Module, Tensor] = {}
    norms = {layer.conv: layer.bn for layer in model.modules() if isinstance(layer, Conv)}

    def fit(other: nn.Conv2d, mine: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        rows = min(mine.out_channels, other.out_channels)
        if inputs[0].shape[2:] == _PROBE and other.in_channels <= 6:
            if source.config.fusion == "early":
                mine.weight[:] = torch.cat([other.weight[:, :3], _stem(other.weight[:, 3:], [mine.in_channels - 3])], 1)
            else:
                early = model.config.fusion == "early"
                mine.weight[:] = _stem(other.weight, [*model.config.inputs.values()] if early else [mine.in_channels])
            return
        given = inputs[0][0].flatten(1)
        expected = seen[other][0].flatten(1)
        distance = torch.cdist(expected, given, p=float("inf"))
        same = distance <= distance.amin(1, keepdim=True) + 1e-11 * expected.abs().amax(1, keepdim=True)
        if mine.groups > 1:  # depthwise: each channel takes the filter of the feature that it carries
            for layer in (mine, *([norms[mine]] if mine in norms else [])):
                for name, tensor in _own_tensors(layer).items():
                    if tensor.ndim:
                        tensor[:] = _own_tensors(pairs[layer])[name][distance.argmin(0)]
        else:
            mine.weight[:rows] = torch.einsum("oihw,ij->ojhw", other.weight[:rows], same / same.sum(1, True).double())

    wider = {
        mine: other
        for mine, other in pairs.items()
        if isinstance(mine, nn.Conv2d) and isinstance(other, nn.Conv2d) and mine.in_channels != other.in_channels
    }
    if not wider:
        return
    for other in set(wider.values()):
        other.register_forward_pre_hook(lambda layer, inputs: seen.__setitem__(layer, inputs[0].clone()))
    _probe(source)
    hooks = [mine.register_forward_pre_hook(partial(fit, other)) for mine, other in wider.items()]
    _probe(model)
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def _keep_classes(
    model: Detector, source: Detector, pairs: dict[nn.Module, nn.Module], priors: dict[nn.Module, nn.Module]
) -> Report:
    rows = match_classes(model.spec.class_names, source.spec.class_names)
    if not priors:  # between a classifier and a detector
        return Report(new_classes=list(model.spec.class_names))
    for layer, prior in priors.items():
        # A new class starts at its prior everywhere: random weights on trained features give confident nonsense.
        for name, fresh in prior.named_parameters():
            new = fresh if name == "bias" or isinstance(layer, nn.Embedding) else torch.zeros_like(fresh)
            given = pairs[layer].get_parameter(name)
            layer.get_parameter(name)[:] = torch.stack(
                [new[at] if row is None else given[row] for at, row in enumerate(rows)]
            )
    report = Report()
    for name, row in zip(model.spec.class_names, rows):
        (report.new_classes if row is None else report.kept_classes).append(name)
    return report
