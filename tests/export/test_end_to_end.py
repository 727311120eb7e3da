"""The end-to-end file in bare ONNX Runtime, against RGBTEngine."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbt_deploy import ExportError, InputError, ModelFileError, RGBTEngine, Rig, export, load_model
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.export.end_to_end import prepare, select
from rgbt_deploy.runtime.backends.onnxruntime import import_onnxruntime
from rgbt_deploy.runtime.trt import find_tensorrt
from rgbt_deploy.spec.rig import Lens
from tests.commands import run_command
from tests.rigs import drawn_pair
from tests.shared import shared
from tests.walks import overlaps

RIG = Rig([[2.1, 0.04, -12], [-0.04, 2.1, -6], [1e-5, 0, 1]], (480, 640), (240, 320))
LENS = Lens([[300, 0, 160], [0, 300, 120], [0, 0, 1]], [-0.1, 0.02, 0, 0])


def session_of(exported):
    return import_onnxruntime("A test").InferenceSession(exported.files["onnx"], providers=["CPUExecutionProvider"])


def run(session, pairs):
    """Each pair's boxes, scores and classes."""
    feeds = {"rgb": np.stack([rgb for rgb, _ in pairs]), "ir": np.stack([np.atleast_3d(ir) for _, ir in pairs])}
    boxes, scores, class_ids, counts = session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})
    for index, count in enumerate(counts):
        assert not boxes[index, count:].any() and (class_ids[index, count:] == -1).all()
        yield boxes[index, :count], scores[index, :count], class_ids[index, :count]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    output = tmp_path_factory.mktemp("trained")
    return export(shared("weights/best.pt"), format="onnx", imgsz=(480, 640), output=output).files["onnx"]


@pytest.mark.parametrize("rig", [None, RIG], ids=["aligned", "rig"])
def test_real_pairs_give_the_engines_boxes(trained, tmp_path, rig):
    session = session_of(export(trained, end_to_end=True, rgb_size=(480, 640), rig=rig, output=tmp_path))
    samples = open_dataset(shared("data/msrs"), use=[("val",)]).samples
    assert len(samples) == 65
    total = 0
    with RGBTEngine(trained, device="cpu", rig=rig) as engine:
        for sample in samples:
            rgb, ir = sample.frames()
            ir = ir if ir.ndim == 2 else cv2.cvtColor(ir, cv2.COLOR_BGR2GRAY)
            if rig:
                flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                ir = cv2.warpPerspective(ir, np.array(rig.homography), (320, 240), flags=flags)
            expected = engine.infer(rgb, ir)
            ((boxes, scores, class_ids),) = run(session, [(rgb, ir)])
            assert class_ids.tolist() == expected.class_ids.tolist()
            np.testing.assert_allclose(boxes, expected.boxes, atol=0.25 if rig else 0.001)
            np.testing.assert_allclose(scores, expected.scores, atol=0.005 if rig else 1e-5)
            total += len(boxes)
    assert total > 150


@pytest.mark.parametrize(
    ("spec", "sizes", "options"),
    [
        ({}, [(96, 128)] * 2, {"agnostic": True, "iou": 0.3, "max_det": 400}),
        ({"resize": "antialias"}, [(288, 384), (250, 333)], {"classes": [1, 2], "conf": {"bicycle": 0.2, "car": 1}}),
        ({"resize": "linear"}, [(100, 250), (40, 100)], {"thermal": {"invert": True}, "dynamic": True}),
        ({"canvas": "thermal"}, [(192, 256), (96, 128)], {"thermal": {"mode": "fixed", "low": 7000, "high": 8020}}),
        ({"canvas": "overlap", "rig": RIG}, [(480, 640), (240, 320)], {"batch": 2}),
        (
            {"canvas": "thermal", "rig": replace(RIG, ir_lens=LENS)},
            [(480, 640), (240, 320)],
            {"batch": 2, "fp16": True},
        ),
    ],
)
def test_each_way_of_preparing_and_selecting(checkpoint, tmp_path, spec, sizes, options):
    model = load_model(checkpoint)
    model.spec = replace(model.spec, **spec)
    selection = {name: options[name] for name in options.keys() & {"conf", "agnostic", "iou", "max_det", "classes"}}
    settings = {name: options[name] for name in options.keys() - selection.keys()}
    plain = export(model, format="onnx", imgsz=(96, 128), output=tmp_path, **settings).files["onnx"]
    whole = export(plain, end_to_end=True, rgb_size=sizes[0], ir_size=sizes[1], **selection)
    assert whole.files["onnx"].name == "model-end-to-end.onnx"

    pairs = [(drawn_pair(seed, sizes[0])[0], drawn_pair(seed, sizes[1])[1]) for seed in range(2)]
    pairs = pairs if {"batch", "dynamic"} & options.keys() else pairs[:1]
    if "low" in options.get("thermal", {}):
        pairs = [(rgb, ir.astype(np.float32) * 4 + 7000) for rgb, ir in pairs]
    with RGBTEngine(plain, device="cpu") as engine:
        for pair, (boxes, scores, _) in zip(pairs, run(session_of(whole), pairs), strict=True):
            expected = engine.infer(*pair, **selection)
            shown = expected.boxes[(expected.boxes[:, 2:] > expected.boxes[:, :2]).all(1)]
            assert (np.diff(scores) <= 0).all() and len(boxes) == pytest.approx(len(expected), rel=0.1)
            assert len(shown) and (overlaps(shown, boxes)[1].max(1) > 0.9).mean() > 0.85


def test_a_graph_that_prepares_frames_wrongly_is_not_written(onnx_file, tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "PAD_VALUE", 0)
    with pytest.raises(ExportError, match="prepared rgb frame is off by up to 114"):
        export(onnx_file, end_to_end=True, rgb_size=(50, 128), output=tmp_path)
    assert not list(tmp_path.iterdir())


def test_nor_is_one_that_puts_boxes_elsewhere(onnx_file, tmp_path, monkeypatch):
    monkeypatch.setattr(select, "_in_visible_pixels", lambda add, boxes, _: boxes)
    with pytest.raises(ExportError, match="its boxes are not where"):
        export(onnx_file, end_to_end=True, rgb_size=(192, 256), output=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"end_to_end": True}, "like --rgb-size"),
        ({"conf": 0.5}, "Add --end-to-end"),
        ({"end_to_end": True, "rgb_size": 640}, "height and width"),
        ({"end_to_end": True, "rgb_size": (96, 128), "format": "native"}, "writes an ONNX file"),
        ({"end_to_end": True, "rgb_size": (96, 128), "ir_size": (96, 96)}, "aspect ratios differ"),
    ],
)
def test_what_it_cannot_be_is_refused(onnx_file, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export(onnx_file, output=tmp_path, **options)


def test_the_command_writes_a_file_that_tensorrt_builds_and_the_engine_names(onnx_file, tmp_path):
    RIG.save(tmp_path / "rig.json")
    arguments = "--end-to-end", "--fp16", "--rig", tmp_path / "rig.json", "--output", tmp_path / "m.onnx"
    assert run_command("export", "--weights", onnx_file, *arguments, "--conf", 0.4, "--rgb-size", 720, 960) == 0
    with pytest.raises(ModelFileError, match="is an end-to-end export"):
        RGBTEngine(tmp_path / "m.onnx", device="cpu")

    pytest.importorskip("tensorrt_rtx_libs")
    trt = find_tensorrt()
    builder = trt.create("Builder")
    network = builder.create_network(trt.network_flags(False))
    parser = trt.api.OnnxParser(network, trt.logger)
    assert parser.parse((tmp_path / "m.onnx").read_bytes()), parser.get_error(0)
    config = builder.create_builder_config()
    trt.configure(network, config, True, False, None, None)
    assert builder.build_serialized_network(network, config), trt.errors()
