"""Write models/sizes.md: each network's parameters and FLOPs, and the formats that it exports to.

python -m models.make_table
"""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from rgbt_deploy import build_model, export
from rgbt_deploy.errors import UnsupportedOperator
from rgbt_deploy.export.native.lower import lower
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.files import write_bytes
from rgbt_deploy.nn.build import folded
from rgbt_deploy.nn.config import network_name
from rgbt_deploy.nn.families import FAMILIES
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.nn.joins import JOINS
from tests.models import narrow_model

PATH = Path(__file__).with_name("sizes.md")
SHOWN = "rgb", "mid-p3", "mid"
INTRODUCTION = """# Sizes and backends

Written by `python -m models.make_table`, for 3 classes and one thermal channel.

- Parameters are those that training holds.
- GFLOPs are those of one 640x640 pair at inference, by PyTorch's FLOP counter: twice the multiplications of every
  convolution, linear map and attention product, after folding.
- All run in PyTorch. The other backends are tried on a thin copy of the network: ONNX Runtime runs it, TensorRT builds
  a plan, and the native compiler finds a kernel for every operator.
"""


def size(name: str, **options: Any) -> list[str]:
    with torch.device("meta"):
        model = build_model(name, 3, **options)
        network = folded(model)
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, 640, 640), torch.zeros(1, 1, 640, 640))
    return [f"{sum(each.numel() for each in model.parameters()):,}", f"{counter.get_total_flops() / 1e9:.1f}"]


def backends(network: str, fusion: str, **options: Any) -> str:
    model = narrow_model(network, fusion, **options)
    with tempfile.TemporaryDirectory() as folder:
        files = export(model, format="onnx,engine", imgsz=160, fp16=True, output=folder).files
        source = prepare_source(files["onnx"], [])
    try:
        lower(source.graph.graph, source.metadata)
    except UnsupportedOperator:
        return "ONNX, TensorRT"
    return "ONNX, TensorRT, native"


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"\n## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    networks = []
    for family, kind in FAMILIES.items():
        names = [network_name(family, scale) for scale in kind.scales]
        formats = backends(names[0], "mid")
        networks += [[f"`{name}`", *(x for mode in SHOWN for x in size(f"{name}-{mode}")), formats] for name in names]
    choices: list[tuple[str, dict[str, Any]]] = [(fusion, {}) for fusion in FUSIONS]
    choices += [("mid", {"join": join}) for join in JOINS if join != "concat"]
    choices += [(fusion, {"pgi": True}) for fusion in ("mid", "mid-p3")]
    modes = [
        [
            f"`{fusion}`" + "".join(f", `{name}={value!r}`" for name, value in options.items()),
            *size(f"yolo11n-{fusion}", **options),
            backends("yolo11n", fusion, **options),
        ]
        for fusion, options in choices
    ]
    header = ["network", *(cell for mode in SHOWN for cell in (f"`{mode}`: parameters", "GFLOPs")), "backends"]
    text = INTRODUCTION + table("Networks", header, networks)
    text += table("Fusion modes, joins and PGI", ["`yolo11n-`", "parameters", "GFLOPs", "backends"], modes)
    write_bytes(PATH, text.encode())


if __name__ == "__main__":
    main()
