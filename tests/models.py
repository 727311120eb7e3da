"""Untrained models whose outputs respond to their inputs, for tests that need no shared data."""

import torch
from torch import nn

from rgbt_deploy import build_model
from rgbt_deploy.nn.blocks import ZeroConv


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
    noise = {
        port.name: nn.functional.interpolate(torch.rand(8, port.channels, 24, 24), scale_factor=4)
        for port in model.spec.inputs
    }
    with torch.no_grad():
        model.train()(**noise)
        for branch in model.head.cls:
            branch[-1].bias.fill_(-1.5)
        for branch in [*model.head.cls, *model.head.box]:
            branch[-1].weight.mul_(3)
    return model.eval()


def lively_model(fusion="mid-p3", ir_channels=1, network="yolo11n", **options):
    torch.manual_seed(0)
    options.setdefault("class_names", ["person", "bicycle", "car"])
    return enliven(build_model(f"{network}-{fusion}", ir_channels=ir_channels, **options))
