"""How each of our blocks appears in the checkpoints of the paper's code and of Ultralytics."""

from typing import Any

from torch import nn

from rgbt_deploy.nn import attention, blocks, heads, joins, pgi, query_head
from rgbt_deploy.nn.families import (
    ppyoloe,
    rtdetr,
    yolo11,
    yolo12,
    yolo26,
    yolov3,
    yolov3_tiny,
    yolov4,
    yolov5,
    yolov6,
    yolov7,
    yolov7_tiny,
    yolov8,
    yolov9,
    yolov10,
)
from rgbt_deploy.nn.tasks.classify import Classify
from rgbt_deploy.nn.tasks.oriented import Oriented
from rgbt_deploy.nn.tasks.pose import Pose
from rgbt_deploy.nn.tasks.segment import Segment
from rgbt_deploy.weights.foreign.stored import Reader, Stored, count, flag, rows
from rgbt_deploy.weights.unpickle import Stub


def _width(part: str) -> dict[str, Reader]:
    """Of a block that is as wide as this convolution."""
    return {"width": rows(f"{part}.conv.weight")}


def _has_attention(layer: Stub) -> bool:
    return "m.0.1.attn" in layer


_UNITS = {"repeats": count("m"), "residual": flag("m.0.add")}

_SHARED = {
    blocks.Conv: Stored(("Conv", "ConvBNLayer"), {"width": rows("conv.weight")}),
    blocks.RepConv: Stored(("RepConv",), _width("conv1")),
    blocks.Bottleneck: Stored(("Bottleneck",), {**_width("cv2"), "residual": flag("add")}),
    blocks.C3k2: Stored(
        ("C3k2",),
        {
            **_width("cv2"),
            "repeats": count("m"),
            "deep": lambda layer: "m.0.cv3" in layer,
            "expansion": lambda layer: len(layer["cv1.conv.weight"]) / 2 / len(layer["cv2.conv.weight"]),
            "residual": lambda layer: bool(layer["m.0.m.0.add" if "m.0.cv3" in layer else "m.0.add"]),
        },
        fits=lambda layer: not _has_attention(layer),
    ),
    blocks.SPPF: Stored(
        ("SPPF",),
        {
            **_width("cv2"),
            "linear": lambda layer: layer["cv1.act"].kind == "Identity",
            "residual": lambda layer: bool(layer.state.get("add")),
        },
        settings=lambda *_: {"n": 3},
    ),
    attention.AttentionBlock: Stored(settings=lambda *_: {"add": True}),
    blocks.Pool: Stored(("MaxPool2d",)),
    blocks.ZeroConv: Stored(("ZeroConv2d",), {"width": rows("weight")}),
    blocks.Add: Stored(("ADD",), {"gain": lambda layer: float(layer["a"])}),
}

_FAMILIES = {
    yolo11.C2PSA: Stored(("C2PSA",), {"repeats": count("m")}),
    yolo12.A2C2f: Stored(
        ("A2C2f",), {**_width("cv2"), "repeats": count("m"), "gain": lambda layer: layer["gamma"] is not None}
    ),
    yolo12.AreaBlock: Stored(names={"ffn": "mlp"}),
    yolo26.AttentiveStage: Stored(("C3k2",), {**_width("cv2"), "repeats": count("m")}, fits=_has_attention),
    yolov3.Bottlenecks: Stored(("Sequential",), {**_width("0.cv2"), "repeats": count("")}),
    yolov3_tiny.PadEnd: Stored(("ZeroPad2d",)),
    yolov4.BottleneckCSP: Stored(("BottleneckCSP",), _width("cv4") | _UNITS),
    yolov4.SPP: Stored(("SPP",), _width("cv2")),
    yolov5.C3: Stored(("C3",), _width("cv3") | _UNITS),
    yolov6.Convs: Stored(("Sequential",), {**_width("0"), "repeats": count("")}),
    yolov6.Enlarge: Stored(("ConvTranspose2d",), {"width": rows("bias")}),
    yolov7.ELAN: Stored(("ELAN",), _width("conv7")),
    yolov7.NeckELAN: Stored(("ELAN_H",), _width("conv7")),
    yolov7.PoolAndConv: Stored(("MP_1", "MP_2"), {"widen": lambda layer: layer.kind == "MP_2"}),
    yolov7.SPPCSPC: Stored(("SPPCSPC",), _width("cv7")),
    yolov7_tiny.TinyELAN: Stored(("ELAN_t",), _width("cv5")),
    yolov7_tiny.TinySPP: Stored(("SPPCSPCSIM",), _width("cv4")),
    yolov8.C2f: Stored(("C2f",), _width("cv2") | _UNITS),
    yolov9.GELAN: Stored(
        ("RepNCSPELAN4", "ELAN1"),
        {**_width("cv4"), "repeats": lambda layer: 0 if layer.kind == "ELAN1" else len(layer["cv2.0.m"].children)},
    ),
    yolov9.AConv: Stored(("AConv",), _width("cv1")),
    yolov9.SPPELAN: Stored(("SPPELAN",), _width("cv5"), names={"m": "cv2", "cv2": "cv5"}),
    yolov10.SCDown: Stored(("SCDown",), _width("cv1"), names={"0": "cv1", "1": "cv2"}),
    yolov10.PSA: Stored(("PSA",), names={"m": ""}),
    yolov10.CIB: Stored(names={"cv1.2.conv1": "conv", "cv1.2.conv2": "conv1"}),
    yolov10.Stage: Stored(
        ("C2f", "C2fCIB"),
        {
            **_width("cv2"),
            **_UNITS,
            "compact": lambda layer: layer.kind == "C2fCIB",
            "large": lambda layer: "m.0.cv1.2.conv1" in layer,
        },
    ),
    ppyoloe.Stem: Stored(("CSPResNet_CBS",), _width("stem.2"), names={"0": "stem.0", "1": "stem.1", "2": "stem.2"}),
    ppyoloe.Unit: Stored(names={"cv1": "conv1", "cv2": "conv2", "add": "shortcut"}),
    ppyoloe.Stage: Stored(
        ("CSPResNet",),
        {**_width("backbone.conv3"), "repeats": count("backbone.blocks")},
        names={name: f"backbone.{name}" for name in ("conv_down", "conv1", "conv2", "blocks", "attn", "conv3")},
    ),
    ppyoloe.ResSPP: Stored(
        ("ResSPP",),
        _width("conv2"),
        names={"0": "conv1", "1": "basicBlock_spp1", "2": "spp", "3": "conv2"},
        unused=("basicBlock_spp2", "basicBlock_spp3", "basicBlock_spp4"),
    ),
    rtdetr.Stem: Stored(("ResNetLayer",), _width("layer.0"), names={"0": "layer.0", "1": "layer.1"}),
    rtdetr.ResNetStage: Stored(("ResNetLayer",), {**_width("layer.0.cv1"), "repeats": count("layer")}),
    rtdetr.AIFI: Stored(("AIFI",), settings=lambda *_: {"normalize_before": False}),
    rtdetr.RepC3: Stored(("RepC3",), {**_width("cv1"), "repeats": count("m")}),
}

_HEAD_OPTIONS: dict[str, Reader] = {
    "class_width": lambda layer: int(layer["cv3.0.2.weight"].shape[1]),
    "separable": lambda layer: layer["cv3.0.0"].kind == "Sequential",
    "direct": lambda layer: len(layer["cv2.0.2.weight"]) == 4,
}
_HEAD_NAMES = {"box": "cv2", "cls": "cv3", "bins": "dfl.conv.weight"}

_HEADS = {
    heads.Detect: Stored(("Detect",), _HEAD_OPTIONS, _HEAD_NAMES, unused=("one2one_cv2", "one2one_cv3")),
    Classify: Stored(("Classify",)),
    yolov10.OneToOne: Stored(
        ("v10Detect",),
        _HEAD_OPTIONS,
        _HEAD_NAMES | {"box": "one2one_cv2", "cls": "one2one_cv3", "aux_box": "cv2", "aux_cls": "cv3"},
    ),
    Segment: Stored(
        ("Segment",), {**_HEAD_OPTIONS, "mask_width": rows("proto.cv1.conv.weight")}, _HEAD_NAMES | {"extra": "cv4"}
    ),
    Pose: Stored(("Pose",), _HEAD_OPTIONS, _HEAD_NAMES | {"extra": "cv4"}),
    Oriented: Stored(
        ("OBB", "OBB26"),
        _HEAD_OPTIONS,
        _HEAD_NAMES | {"extra": "cv4"},
        unused=("one2one_cv2", "one2one_cv3", "one2one_cv4"),
    ),
    query_head.QueryHead: Stored(
        ("RTDETRDecoder",),
        {"width": rows("enc_output.0.weight"), "repeats": count("decoder.layers")},
        names={"layers": "decoder.layers"},
    ),
    query_head.DeformableAttention: Stored(
        settings=lambda *_: {"n_heads": query_head.HEADS, "n_points": query_head.POINTS}
    ),
}


def _own_pieces(_ours: nn.Module, theirs: Stub, path: str) -> dict[str, Any]:
    """Each source must give the piece of this level, whose number ends the path."""
    return {"idx": [int(path.rpartition(".")[2])] * (len(theirs["f"]) - 1)}


_PGI = {
    pgi.Pieces: Stored(("CBLinear",), {"width": rows("conv.weight")}),
    pgi.AddPieces: Stored(("CBFuse",), settings=_own_pieces),
    pgi.PGIDetect: Stored(
        ("DetectAux",),
        _HEAD_OPTIONS,
        _HEAD_NAMES | {"aux_box": "cv4", "aux_cls": "cv5"},
        unused=("dfl_aux",),  # a second copy of the constant `bins`
    ),
}


def _projections(part: str, query: str, key: str, value: str, out: str) -> dict[str, str]:
    """The names of a TokenAttention's four maps."""
    return {f"{part}.query": query, f"{part}.key": key, f"{part}.value": value, f"{part}.out": out}


def _tfb_side(side: str, own: str, other: str, number: int) -> dict[str, str]:
    inner = {"norm": f"crossatt.LN{number + 1}", "attention": "crossatt", "mlp": f"mlp_{own}"}
    inner |= {f"k{k}": f"coefficient{k + 2 * number}.bias" for k in (1, 2, 5, 6)}
    return {
        side: "",
        f"{side}.average": f"{own}_coefficient.w1",
        f"{side}.largest": f"{own}_coefficient.w2",
        f"{side}.position": f"pos_emb_{own}",
        **{f"{side}.{name}": f"crosstransformer.0.{path}" for name, path in inner.items()},
        **_projections(
            f"{side}.attention", f"que_proj_{other}", f"key_proj_{own}", f"val_proj_{own}", f"out_proj_{own}"
        ),
    }


_JOINS = {
    joins.NiN: Stored(("NiN", "NiNfusion")),
    joins.TokenAttention: Stored(
        names={"query": "que_proj", "key": "key_proj", "value": "val_proj", "out": "out_proj"},
        settings=lambda ours, *_: {"h": ours.num_heads},
    ),
    joins.CTF: Stored(
        ("CrossTransformerFusion",),
        names={
            "embedding": "encoder.embedding",
            "visible": "encoder.layers.0.cross_attention",
            "thermal": "encoder.layers.0.cross_attention",
            "norm1": "encoder.layers.0.norm1",
            "norm2": "encoder.layers.0.norm2",
            "fc1": "encoder.layers.0.ff.fc1",
            "fc2": "encoder.layers.0.ff.fc2",
            **_projections("visible", "query_inf", "key_vis", "value_vis", "fc_out_vis"),
            **_projections("thermal", "query_vis", "key_inf", "value_inf", "fc_out_inf"),
        },
        unused=("encoder.positional_encoding",),  # we compute it, for any number of positions
    ),
    joins.TFB: Stored(
        ("TransformerFusionBlock",),
        {"grid": lambda layer: int(layer["vert_anchors"])},
        names={
            "norm": "crosstransformer.0.LN2",
            "out": "conv1x1_out",
            **_tfb_side("visible", "vis", "ir", 0),
            **_tfb_side("thermal", "ir", "vis", 1),
        },
        unused=tuple(f"crosstransformer.0.{name}" for name in ("LN1", "ln_input", "ln_output", "mlp")),
    ),
    joins.CFT: Stored(("GPT",), {"repeats": count("trans_blocks")}),
    joins.AddHalf: Stored(("Add2",)),
}

STORED: dict[Any, Stored] = {**_SHARED, **_FAMILIES, **_HEADS, **_PGI, **_JOINS}


def stored_form(block: Any) -> Stored:
    """A block that is not listed has the same names there."""
    return STORED.get(block, Stored())
