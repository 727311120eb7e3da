"""RGBTEngine on the CPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

from rgbt_deploy import BackendError, InputError, ModelFileError, RGBTEngine, Rig, export
from rgbt_deploy.__main__ import COMMANDS
from tests.scenes import as_counts, assert_same, frames, iou_matrix
from tests.shared import msrs_pair, shared

RGB, IR = frames(96, 128)


@pytest.fixture(scope="module")
def engine(onnx_file):
    with RGBTEngine(onnx_file, device="cpu") as engine:
        yield engine


@pytest.fixture(scope="module")
def trained():
    pytest.importorskip("torch")
    with RGBTEngine(shared("weights/best.pt"), device="cpu") as engine:
        yield engine, *(cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in msrs_pair("00085D.jpg"))


def test_results_are_sorted_typed_and_the_callers_own(engine):
    found = engine.infer(RGB, IR)
    kept = found.boxes.copy()
    engine.infer(*frames(96, 128, seed=5))
    assert np.array_equal(found.boxes, kept) and found.boxes.dtype == found.scores.dtype == np.float32
    assert (np.diff(found.scores) <= 0).all() and found.labels == [engine.class_names[i] for i in found.class_ids]
    nothing = engine.infer(RGB, IR, conf=1)
    assert (nothing.boxes.shape, nothing.labels, nothing.to_list(), nothing.ir_boxes.shape) == ((0, 4), [], [], (0, 4))


def test_every_way_to_pass_the_same_frames_gives_the_same_result(engine, onnx_file, tmp_path):
    paths = tmp_path / "visible é.png", tmp_path / "thermal.png"
    images = Image.fromarray(RGB[..., ::-1]), Image.fromarray(IR)
    for image, path in zip(images, paths):
        image.save(path)
    read_only = RGB.copy()
    read_only.flags.writeable = False
    expected = engine.infer(RGB, IR)
    for pair in [
        paths,
        map(str, paths),
        images,
        (images[0].convert("RGBA"), images[1].convert("RGB")),
        (read_only, IR[..., None]),
        (np.asfortranarray(RGB), np.dstack([IR] * 3)),
        (RGB[::-1].copy()[::-1], np.repeat(IR, 2, 1)[:, ::2]),
    ]:
        assert_same(engine.infer(*pair), expected)
    with RGBTEngine(onnx_file, device="cpu", channel_order="rgb") as flipped:
        for pair in [(RGB[..., ::-1], IR), paths, images]:
            assert_same(flipped.infer(*pair), expected)
    counts = as_counts(IR)
    for thermal in (counts.astype(">u2"), np.dstack([counts] * 3), Image.fromarray(counts), np.asfortranarray(counts)):
        assert_same(engine.infer(RGB, thermal), engine.infer(RGB, counts))


def test_batches_streams_and_threads_equal_single_calls(onnx_file, tmp_path):
    pairs = [frames(50 + 30 * seed, 140, seed) for seed in range(7)]
    with RGBTEngine(export(onnx_file, format="onnx", batch=3, output=tmp_path).files["onnx"], device="cpu") as engine:
        expected = [engine.infer(*pair, conf=0.3) for pair in pairs]
        with ThreadPoolExecutor(4) as pool:
            threaded = list(pool.map(lambda pair: engine.infer(*pair, conf=0.3), pairs))
        for results in (engine.infer_batch(*zip(*pairs), conf=0.3), engine.stream(iter(pairs), conf=0.3), threaded):
            for found, wanted in zip(results, expected, strict=True):
                assert_same(found, wanted)
        assert engine.infer_batch([], []) == [] == list(engine.stream([]))


def test_classes_are_chosen_by_id_or_name(engine):
    assert set(engine.infer(RGB, IR).labels) > {"car"}
    for classes in ([2], "car", np.array([2]), 2, iter(["car"])):
        assert set(engine.infer(RGB, IR, classes=classes).labels) == {"car"}


def test_each_class_may_have_its_own_conf(engine):
    every = engine.infer(RGB, IR, conf=0.1, max_det=1000).to_list()
    medians = {
        name: np.median([item["score"] for item in every if item["label"] == name]) for name in ("person", "car")
    }
    conf = {name: median + 1e-4 for name, median in medians.items()}
    expected = [item for item in every if item["score"] > conf.get(item["label"], 0.25)]
    assert 0 < len(expected) < len(every)
    assert engine.infer(RGB, IR, conf=conf).to_list() == expected
    assert next(engine.stream([(RGB, IR)], conf={0: conf["person"], 2: conf["car"]})).to_list() == expected

    others = [item for item in every if item["label"] != every[0]["label"]]
    without_best = {name: 1 if name == every[0]["label"] else 0.1 for name in engine.class_names}
    assert engine.infer(RGB, IR, conf=without_best, max_det=1).to_list() == others[:1]
    for wrong, message in (({"cat": 0.5}, "conf has 'cat'"), ({"car": 50}, "conf of car is 50")):
        with pytest.raises(InputError, match=message):
            engine.infer(RGB, IR, conf=wrong)


def test_boxes_map_back_on_frames_of_other_sizes_and_shapes(trained):
    engine, rgb, ir = trained
    expected = engine.infer(rgb, ir)
    doubled = engine.infer(rgb.repeat(2, 0).repeat(2, 1), ir)
    np.testing.assert_allclose(doubled.boxes, 2 * expected.boxes, atol=1e-3)
    np.testing.assert_allclose(doubled.ir_boxes, expected.boxes, atol=1e-3)
    # Cut off what a letterbox would put back, so that the network sees the same pixels.
    rgb, ir = rgb.copy(), ir.copy()
    for frame in (rgb, ir):
        frame[:7], frame[-8:] = 114, 114
    np.testing.assert_allclose(
        engine.infer(rgb[7:-8], ir[7:-8]).boxes, engine.infer(rgb, ir).boxes - [0, 7, 0, 7], atol=1e-3
    )


def test_narrow_16_bit_counts_keep_their_detail(trained):
    engine, rgb, ir = trained
    counts = as_counts(ir)
    low, high = np.percentile(counts, [0.1, 99.9])
    stretched = np.rint(np.clip((counts - low) / (high - low), 0, 1) * 255).astype(np.uint8)
    found = engine.infer(rgb, counts).boxes
    assert iou_matrix(engine.infer(rgb, stretched, conf=0.5).boxes, found).max(1).min() > 0.98
    assert iou_matrix(engine.infer(rgb, ir, conf=0.5).boxes, found).max(1).min() > 0.85


def test_a_rig_lines_up_cameras_with_different_views(trained):
    engine, rgb, ir = trained
    rig = Rig([[2, 0, 100.5], [0, 2, 80.5], [0, 0, 1]], (480, 640), (160, 160))
    small = cv2.resize(ir[80:400, 100:420], (160, 160), interpolation=cv2.INTER_AREA)
    with pytest.raises(InputError, match=r"480x640.*160x160.*rgbt-register.*same-view"):
        engine.infer(rgb, small)
    with RGBTEngine(engine.path, device="cpu", rig=rig) as rigged:
        found, expected = rigged.infer(rgb, small, conf=0.5), engine.infer(rgb, ir, conf=0.5)
        assert iou_matrix(expected.boxes, found.boxes).max(1).min() > 0.85
        np.testing.assert_allclose(found.ir_boxes[0], (found.boxes[0] - [100, 80, 100, 80]) / 2, atol=0.01)
        with pytest.raises(InputError, match="rig was measured at 160x160"):
            rigged.infer(rgb, ir)


@pytest.mark.parametrize("fusion", ["rgb", "ir"])
def test_a_single_sensor_model_needs_only_its_own_frame(fusion, tmp_path):
    torch = pytest.importorskip("torch")
    from tests.models import lively_model

    path = export(lively_model(fusion), format="onnx", imgsz=(96, 128), output=tmp_path).files["onnx"]
    with RGBTEngine(path, device="cpu") as engine:
        own, other = [(RGB, None), (None, IR)][:: 1 if fusion == "rgb" else -1]
        assert_same(engine.infer(*own), engine.infer(torch.from_numpy(RGB), torch.from_numpy(IR)))
        with pytest.raises(InputError, match=f"reads {fusion}, but got None"):
            engine.infer(*other)


@pytest.mark.parametrize(
    ("pair", "options", "message"),
    [
        ((IR, RGB), {}, "swapped"),
        ((as_counts(IR), RGB), {}, "uint16.*swapped"),
        ((IR, IR), {}, r"rgb has shape \(96, 128\), one channel.*GRAY2BGR"),
        ((RGB.transpose(2, 0, 1), IR), {}, "channels-first"),
        ((np.dstack([RGB, IR]), IR), {}, "drop alpha"),
        ((RGB[None], IR), {}, "infer_batch"),
        ((RGB / 255, IR), {}, "rgb has dtype float64"),
        ((RGB, IR.astype(np.int16)), {}, "ir has dtype int16"),
        ((RGB[:0], IR), {}, r"shape \(0, 128, 3\)"),
        ((RGB, np.broadcast_to(np.uint8(0), (9000, 12000))), {}, "67,108,864 pixels"),
        ((RGB, IR[:, :96]), {}, "aspect ratios differ"),
        ((RGB, None), {}, "not trained to work with a sensor missing"),
        ((RGB.tolist(), IR), {}, "rgb is a list"),
        (("no such.png", IR), {}, "Cannot read no such.png"),
        ((__file__, IR), {}, "not an image"),
        ((RGB, IR), {"conf": 25}, "conf is 25"),
        ((RGB, IR), {"iou": float("nan")}, "iou is nan"),
        ((RGB, IR), {"max_det": 0}, "max_det is 0"),
        ((RGB, IR), {"classes": [3]}, "classes has 3.*2 car"),
        ((RGB, IR), {"classes": ["dog"]}, "classes has 'dog'"),
    ],
)
def test_bad_input_is_named(engine, pair, options, message):
    with pytest.raises(InputError, match=message):
        engine.infer(*pair, **options)


def test_bad_batches_are_named(engine):
    with pytest.raises(InputError, match="2 frames and irs has 1"):
        engine.infer_batch([RGB, RGB], [IR])
    with pytest.raises(InputError, match="Pair 1: rgb"):
        engine.infer_batch([RGB, IR], [IR, IR])
    with pytest.raises(InputError, match="no option confidence"):
        engine.stream([], confidence=0.5)


@pytest.mark.parametrize("suffix", [".pt", ".onnx", ".engine", ".rgbt", ".txt"])
@pytest.mark.parametrize("fault", ["missing", "empty", "folder", "cut off", "foreign"])
def test_a_bad_file_is_one_error_that_names_it(suffix, fault, checkpoint, onnx_file, tmp_path):
    path = tmp_path / f"bad{suffix}"
    own, other = (onnx_file, checkpoint) if suffix == ".onnx" else (checkpoint, onnx_file)
    contents = {"empty": b"", "cut off": own.read_bytes()[:500_000], "foreign": other.read_bytes()}
    if fault in contents:
        path.write_bytes(contents[fault])
    elif fault == "folder":
        path.mkdir()
    with pytest.raises(ModelFileError, match=f"bad{suffix}"):
        RGBTEngine(path)


def test_somebody_elses_onnx_is_refused(onnx_file, tmp_path):
    graph = onnx.load(onnx_file)
    del graph.metadata_props[:]
    onnx.save(graph, tmp_path / "other.onnx")
    with pytest.raises(ModelFileError, match="not written by rgbt-export"):
        RGBTEngine(tmp_path / "other.onnx")


def test_asking_for_a_gpu_never_falls_to_the_cpu(checkpoint, onnx_file, no_gpu):
    for path in (checkpoint, onnx_file):
        with pytest.raises(BackendError, match="device='cpu'"):
            RGBTEngine(path, device="cuda")


def test_a_closed_engine_says_so(onnx_file):
    with RGBTEngine(onnx_file) as engine:
        engine.close()
    with pytest.raises(InputError, match="closed"):
        engine.infer(RGB, IR)


def test_importing_and_asking_for_help_load_no_torch():
    script = f"""
import sys
from rgbt_deploy.__main__ import main
for name in {COMMANDS!r}:
    sys.argv[1:] = [name, "--help"]
    try:
        main()
    except SystemExit as exit:
        assert not exit.code
from rgbt_deploy import RGBTEngine
assert not {{"torch", "onnx", "onnxruntime", "matplotlib"}} & set(sys.modules)
"""
    assert (
        "--weights" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_frames_of_a_known_shape_are_still_checked_for_their_type(onnx_file):
    rgb, ir = frames()
    with RGBTEngine(onnx_file, device="cpu") as engine:
        expected = engine.infer(rgb, ir)
        with pytest.raises(InputError, match="ir has dtype int32"):
            engine.infer(rgb, ir.astype(np.int32))
        for _ in range(2):
            assert_same(engine.infer(rgb, ir[..., None]), expected)
