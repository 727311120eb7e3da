"""Untrained models whose outputs respond to their inputs, for tests that need no shared data."""

import math
from dataclasses import replace

import torch
from torch import nn

from rgbt_deploy import build_model
from rgbt_deploy.nn.blocks import Conv, ZeroConv
from rgbt_deploy.nn.build import build, parse_name, sketch
from rgbt_deploy.nn.config import ModelConfig, network_name
from rgbt_deploy.nn.families import FAMILIES
from rgbt_deploy.nn.heads import Detect
from rgbt_deploy.nn.joins import CFT
from rgbt_deploy.nn.pgi import Pieces
from rgbt_deploy.nn.query_head import QueryHead
from rgbt_deploy.nn.wiring import layers_of

NETWORKS = [network_name(name, next(iter(family.scales))) for name, family in FAMILIES.items()]  # the smallest of each
FAMILY_CHECKPOINTS = [
    "yolo12n-mid", "yolov3-mid", "yolov3-tiny-mid", "yolov4-mid", "yolov4-tiny-mid", "yolov5n-mid", "yolov6n-mid",
    "yolov7-mid-p3", "yolov7-tiny-mid", "yolov8n-mid", "yolov9t-mid", "yolov10n-mid", "ppyoloe-s-mid",
    "rtdetr-r50-mid-p3", "yolo11n-mid-ctf", "yolo11n-mid-tfb", "yolo11n-mid-pgi",
]  # fmt: skip


def enliven(model):
    """Calibrate BatchNorm on noise. With its default statistics the signal fades to nothing within a few layers."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            # Small gains and positive biases keep the network from amplifying rounding errors, as a trained one does.
            nn.init.uniform_(module.weight, 0.3, 0.6)
            nn.init.uniform_(module.bias, 0.3, 0.8)
        elif isinstance(module, ZeroConv):
            module.reset_parameters()
        elif isinstance(module, nn.Linear) and not module.weight.any():
            nn.init.normal_(module.weight, std=0.02)
    for name, parameter in model.named_parameters():
        if name.endswith("gamma"):
            nn.init.uniform_(parameter, 0.2, 0.6)
    noise = {
        port.name: nn.functional.interpolate(torch.rand(8, port.channels, 24, 24), scale_factor=4)
        for port in model.spec.inputs
    }
    with torch.no_grad():
        model.train()(**noise)
        if not isinstance(model.head, Detect):
            return model.eval()
        for branch in model.head.cls:
            branch[-1].bias.fill_(-1.5)
        for branch in [*model.head.cls, *model.head.box]:
            branch[-1].weight.mul_(3)
    return model.eval()


def lively_model(fusion="mid-p3", ir_channels=1, network="yolo11n", **options):
    torch.manual_seed(0)
    options.setdefault("class_names", ["person", "bicycle", "car"])
    return enliven(build_model(f"{network}-{fusion}", ir_channels=ir_channels, **options))


def narrow_config(network, fusion="mid-p3", width=64, **options):
    """A network wired as its name says, with as few and as thin layers as still have every kind of part."""
    config = ModelConfig(*parse_name(f"{network}-{fusion}"), 3, **options)
    layers = layers_of(sketch(config))
    widest = max(layer.options.get("width") or 0 for layer in layers.values() if layer.block is not Pieces)
    shrink, changes = 2 ** max(int(math.log2(widest / width)), 0), {}
    for name, layer in layers.items():
        given, changes[name] = layer.options, {}
        if given.get("width") and layer.block is not ZeroConv and not config.pgi:  # PGI's widths must add up
            changes[name]["width"] = math.ceil(given["width"] / shrink / 8) * 8
        if given.get("repeats") or layer.block in (QueryHead, CFT):
            changes[name]["repeats"] = 2 if layer.block is QueryHead else 1
    return replace(config, layers={name: change for name, change in changes.items() if change})


def narrow_model(network, fusion="mid-p3", **options):
    torch.manual_seed(0)
    return enliven(build(narrow_config(network, fusion, **options), ["person", "bicycle", "car"]))


class Small(nn.Module):
    """Two streams and a two-level head."""

    def __init__(self, spec):
        super().__init__()
        self.spec = spec
        self.rgb, self.ir = Conv(3, 16, 3, 4), Conv(spec.channels("ir"), 16, 3, 4)
        self.p3, self.p4 = Conv(32, 16, 3, 2), nn.MaxPool2d(2)
        self.head = Detect(16, 16, classes=len(spec.class_names), strides=[8, 16])
        self.head.box = nn.ModuleList(nn.Sequential(nn.Conv2d(16, 64, 1)) for _ in range(2))
        self.head.cls = nn.ModuleList(nn.Sequential(nn.Conv2d(16, self.head.classes, 1)) for _ in range(2))

    def forward(self, rgb, ir):
        p3 = self.p3(torch.cat([self.rgb(rgb), self.ir(ir)], 1))
        return self.head(p3, self.p4(p3))


def small_model(ir_channels=1, classes=3):
    torch.manual_seed(0)
    names = ["person", "bicycle", "car", *map(str, range(3, classes))]
    spec = build_model("yolo11n-mid", ir_channels=ir_channels, class_names=names).spec
    model = enliven(Small(replace(spec, missing_sensor=True)))
    for branch in model.head.box:
        branch[0].bias.data = -0.8 * torch.arange(16.0).repeat(4)  # boxes of a few cells
    return model
