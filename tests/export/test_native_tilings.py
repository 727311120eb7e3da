"""Any way to cut a network into launches, and any tiling of those, must give the same result on every GPU."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from rgbt_deploy import build_model
from rgbt_deploy.export import native
from rgbt_deploy.export.graph import SourceGraph
from rgbt_deploy.export.int8.calibrate import clip_limits
from rgbt_deploy.export.int8.qdq import quantisable_layers, quantised
from rgbt_deploy.export.native.chain_calls import chain_call
from rgbt_deploy.export.native.search import Search
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.nn.attention import Attention
from rgbt_deploy.nn.blocks import Conv
from rgbt_deploy.nn.build import folded
from rgbt_deploy.nn.heads import Detect
from tests.emulator.machine import floats
from tests.models import enliven
from tests.native import assert_matches_onnx_runtime, built, generated_inputs, onnx_predictions, run_network


class Sampler(nn.Module):
    """Each kind of operation and of wiring once, at random widths."""

    def __init__(self, spec, rng):
        super().__init__()
        self.spec = spec
        stem, self.half_width, deep, wide = (rng.choice([8, 12, 16, 24, 40, 64, 72]) for _ in range(4))
        half, stride = self.half_width, rng.choice([1, 2, 2])
        self.rgb, self.ir = Conv(3, stem, 3, stride), Conv(spec.channels("ir"), 8, rng.choice([3, 5]), stride)
        self.down = Conv(stem + 8, 2 * half, 3, 4 // stride)
        self.first, self.second = Conv(half, deep, 3), Conv(deep, half, 3)
        self.p3 = Conv(3 * half, wide, 3, 2)
        self.p4 = Conv(wide, 48)
        self.attention = Attention(48, head=24, kernel=rng.choice([3, 7]))
        self.mix = Conv(96 + wide, deep)
        self.depthwise = Conv(deep, deep, 3, groups=deep)
        self.head = Detect(deep, 48, classes=len(spec.class_names), strides=[8, 16])
        self.head.box = nn.ModuleList(nn.Sequential(nn.Conv2d(width, 64, 1)) for width in (deep, 48))
        self.head.cls = nn.ModuleList(nn.Sequential(nn.Conv2d(width, self.head.classes, 1)) for width in (deep, 48))

    def forward(self, rgb, ir):
        a, b = self.down(torch.cat([self.rgb(rgb), self.ir(ir)], 1)).split([self.half_width] * 2, 1)
        p3 = self.p3(torch.cat([a, b, b + self.second(self.first(b))], 1))
        p4 = self.p4(functional.max_pool2d(p3, 2))
        pooled, attended = functional.max_pool2d(p4, 5, 1, 2), self.attention(p4)
        up = functional.interpolate(torch.cat([pooled, attended], 1), scale_factor=2)
        return self.head(self.depthwise(self.mix(torch.cat([up, p3], 1))), attended)


def sampler_source(rng, **options):
    torch.manual_seed(rng.randrange(1000))
    names = [str(number) for number in range(rng.choice([1, 3, 20, 88]))]
    spec = build_model("yolo11n-mid", ir_channels=rng.choice([1, 1, 3]), class_names=names).spec
    model = folded(enliven(Sampler(spec, rng))).half().float()  # so that every precision has the same weights
    return prepare_source(model, [], imgsz=(rng.choice([32, 96]), rng.choice([64, 160])), **options)


def random_calls(planner, rng):
    calls, start = [], 0
    while start < len(planner.network.ops):
        ops = range(start, min(start + rng.randint(1, 5), len(planner.network.ops)))
        if chain := planner.chain(ops):
            search = Search(chain, planner.gpu, planner.spec)
            tile = tuple(rng.randint(1, min(side, 12)) for side in chain.extent)
            if not (found := list(search.tilings(tile, rng.choice(search.shares()[:3])))):
                continue
            calls.append(chain_call(chain, rng.choice(found).tiling, planner.spec))
        elif len(ops) == 1:
            calls.append(planner.call(planner.options[ops]))
        else:
            continue
        start = ops.stop
    return calls


@pytest.fixture
def rng(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(native, "likeliest_calls", lambda planner: random_calls(planner, rng))
    return rng


def cases(quick):
    slow = [pytest.param(seed, (87, 89, 90, 75, 86, 80)[seed % 6], marks=pytest.mark.slow) for seed in range(10, 22)]
    return pytest.mark.parametrize(("seed", "arch"), [*enumerate(quick), *slow])


@cases([87, 90, 75, 89])
def test_float16(rng, arch, tmp_path):
    source = sampler_source(rng, fp16=True, batch=rng.choice([1, 2]))
    assert_matches_onnx_runtime(built(source, tmp_path, arch), source)


@cases([87, 90])
def test_float32(rng, arch, tmp_path):
    source = sampler_source(rng, batch=rng.choice([1, 2]))
    assert_matches_onnx_runtime(built(source, tmp_path, arch), source)


def int8_errors(rng, arch, folder, wanted):
    """The mean distances from the INT8 ONNX file's scores: of the native engine's, and of the float model's."""
    source = sampler_source(rng)
    inputs = {
        name: x.astype(np.float16).astype(np.float32) for name, x in generated_inputs(source.metadata.spec).items()
    }
    layers = [layer for layer in quantisable_layers(source.graph, source.metadata.head) if layer.input not in inputs]
    layers = wanted(layers)
    graph = quantised(source.graph, layers, clip_limits(source.graph, layers, [lambda: inputs]))
    rounded = SourceGraph(graph, replace(source.metadata, spec=replace(source.metadata.spec, int8=0.5)))
    file = built(rounded, folder, arch)
    assert any("iconv" in kernel.name for kernel in file.kernels)
    expected = onnx_predictions(rounded, inputs)
    return [
        np.abs(each - expected)[:, 4:].mean() for each in (run_network(file, inputs), onnx_predictions(source, inputs))
    ]


@cases([87, 75])
def test_int8_layers_round_as_the_onnx_file_does(rng, arch, tmp_path, monkeypatch):
    """Only the first four, since float16 before a layer tips some of its inputs to the next level."""
    monkeypatch.setattr(floats, "TANH_ERROR", 0)
    native_error, int8_error = int8_errors(rng, arch, tmp_path, lambda layers: layers[:4])
    assert native_error < 0.5 * int8_error


@cases([90, 87])
def test_int8_and_float16_layers_mix_in_any_way(rng, arch, tmp_path):
    native_error, int8_error = int8_errors(rng, arch, tmp_path, lambda layers: rng.sample(layers, 7))
    assert native_error < 1.5 * int8_error


@pytest.mark.parametrize(("seed", "arch"), [(0, 100), (1, 120)])
def test_newer_gpus_compile(rng, arch, tmp_path):
    file = built(sampler_source(rng, fp16=True), tmp_path, arch)
    assert all(kernel.shared <= native.KNOWN_GPUS[arch].shared_memory for kernel in file.kernels)
