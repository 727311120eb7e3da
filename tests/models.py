"""Untrained models whose outputs respond to their inputs, for tests that need no shared data."""

from dataclasses import replace

import torch
from torch import nn

from rgbt_deploy import build_model
from rgbt_deploy.nn.blocks import Conv, ZeroConv
from rgbt_deploy.nn.heads import Detect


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


class Small(nn.Module):
    """Two streams and a two-level head."""

    def __init__(self, spec):
        super().__init__()
        self.spec = spec
        self.rgb, self.ir = Conv(3, 16, 3, 4), Conv(spec.channels("ir"), 16, 3, 4)
        self.p3, self.p4 = Conv(32, 16, 3, 2), nn.MaxPool2d(2)
        self.head = Detect(16, 16, classes=3, strides=[8, 16])
        self.head.box = nn.ModuleList(nn.Sequential(nn.Conv2d(16, 64, 1)) for _ in range(2))
        self.head.cls = nn.ModuleList(nn.Sequential(nn.Conv2d(16, 3, 1)) for _ in range(2))

    def forward(self, rgb, ir):
        p3 = self.p3(torch.cat([self.rgb(rgb), self.ir(ir)], 1))
        return self.head(p3, self.p4(p3))


def small_model(ir_channels=1):
    torch.manual_seed(0)
    spec = build_model("yolo11n-mid", ir_channels=ir_channels, class_names=["person", "bicycle", "car"]).spec
    model = enliven(Small(replace(spec, missing_sensor=True)))
    for branch in model.head.box:
        branch[0].bias.data = -0.8 * torch.arange(16.0).repeat(4)  # boxes of a few cells
    return model
