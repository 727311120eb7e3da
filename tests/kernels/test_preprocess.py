"""The CUDA preprocess against its OpenCV twin."""

import cv2
import numpy as np
import pytest

from rgbt_deploy import Rig, ThermalMapping
from rgbt_deploy.frames.formats import FORMATS
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.spec.rig import Lens
from rgbt_deploy.tasks.selection import Selection
from tests.gpu import DeviceArray, bare_pipeline, bare_spec
from tests.scenes import as_counts, camera_frame, frames, smooth

pytestmark = pytest.mark.gpu


def assert_agree(spec, pairs, packed=0, levels=1, order="bgr", convert=lambda frame: frame):
    with bare_pipeline(spec, packed) as (pipeline, inputs):
        for start in range(0, len(pairs), spec.batch):
            batch = pairs[start : start + spec.batch]
            pipeline.run([make_pair(spec, *map(convert, pair), FORMATS[order]) for pair in batch], Selection())
            found = inputs()
            for index, pair in enumerate(batch):
                for name, expected in network_inputs(spec, make_pair(spec, *pair, FORMATS[order])).items():
                    difference = np.abs(found[name][index].astype(float) - expected[0]).max() * 255
                    assert difference <= levels * 1.13, (name, [None if f is None else f.shape for f in pair])


@pytest.mark.parametrize("rule", ["linear", "antialias", "crop"])
def test_any_frame_size_agrees_within_a_grey_level(rule):
    random = np.random.default_rng(0)
    sizes = [(1, 1), (2, 300), (300, 2), (128, 192), (1080, 1920), *random.integers(8, 700, (25, 2)).tolist()]
    pairs = [(frames(*size)[0], frames(*random.integers(4, 300, 2).tolist())[1]) for size in sizes]
    assert_agree(bare_spec(resize=rule, rig="same-view", batch=2), pairs)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("ir_channels", "packed"), [(1, 0), (3, 0), (1, 4), (3, 8)])
@pytest.mark.parametrize("order", ["bgr", "rgb"])
def test_every_layout_is_exact_without_resizing(dtype, ir_channels, packed, order):
    (rgb, ir), colour = frames(50, 96), frames(50, 96, seed=2)[0]
    thermals = [ir, ir[..., None], colour, as_counts(ir), as_counts(colour), None]
    spec = bare_spec(ir_channels=ir_channels, dtype=dtype, batch=3, missing_sensor=True)
    assert_agree(spec, [*((rgb, thermal) for thermal in thermals), (None, ir)], packed, levels=0, order=order)


@pytest.mark.parametrize("convert", [lambda frame: frame, DeviceArray], ids=["host", "device"])
def test_strided_frames_are_read_in_place(convert):
    rgb, ir = frames(256, 384)
    counts = as_counts(ir)
    planar = np.ascontiguousarray(rgb.transpose(2, 0, 1)).transpose(1, 2, 0)
    pairs = [
        (np.frombuffer(rgb[:64, :96].tobytes(), np.uint8).reshape(64, 96, 3), ir[:64, :96].copy()),  # read-only
        (rgb[:64, :96], counts[100:164, 7:103]),
        (rgb[::-4, ::4, ::-1], counts[::4, ::-4]),
        (planar[:64, :96], np.asfortranarray(ir[:64, :96])),
        (np.broadcast_to(rgb[:64, :96, :1], (64, 96, 3)), ir[:96, :64].T),
        (np.dstack([rgb, ir])[:64, :96, :3], np.broadcast_to(ir[0, :96], (64, 96))),
    ]
    assert_agree(bare_spec(), pairs, levels=0, convert=convert)


@pytest.mark.parametrize(
    "mapping",
    [
        ThermalMapping(),
        ThermalMapping("percentile", 0, 100, invert=True),
        ThermalMapping("fixed", 7200, 7800, invert=True),
    ],
)
def test_thermal_mappings_are_exact(mapping):
    rgb, ir = frames()
    random = np.random.default_rng(0)
    flat = [np.full(ir.shape, count, np.uint16) for count in (0, 5, 30_000, 65535)]
    wide = random.integers(0, 65536, ir.shape).astype(np.uint16)
    thermals = [as_counts(ir), *flat, wide, as_counts(ir // 32, gain=1), as_counts(ir, low=100, gain=250), ir]
    for spread in (3, 30, 300):  # with long tails on both sides, which the scene ends within
        thermals.append((8000 + spread * random.standard_cauchy(ir.shape)).clip(0, 65535).astype(np.uint16))
    thermals += [as_counts(ir).astype(np.float32), ir / 10 - 5]
    assert_agree(bare_spec(thermal=mapping, batch=2), [(rgb, thermal) for thermal in thermals], levels=0)


@pytest.mark.parametrize("canvas", ["visible", "thermal", "overlap"])
@pytest.mark.parametrize("lens", [None, Lens(((90, 0, 50), (0, 90, 40), (0, 0, 1)), (-0.2, 0.05, 0.001, 0, 0))])
def test_a_rig_warps_as_opencv_does(canvas, lens):
    homography = [[3.1, 0.2, 60], [-0.15, 3.0, 25], [1e-4, 2e-4, 1]]
    spec = bare_spec(rig=Rig(homography, (270, 480), (80, 100), ir_lens=lens), canvas=canvas)
    rgb, ir = smooth(frames(270, 480)[0]), smooth(frames(80, 100)[1])
    # OpenCV 4's 1/32 px steps also show where a frame's edge meets the padding.
    assert_agree(spec, [(rgb, ir), (rgb, as_counts(ir))], levels=1 if cv2.__version__ >= "5" else 5)


@pytest.mark.parametrize("order", ["nv12", "yuyv", "uyvy", "nv12-709", "bgra", "rgba"])
@pytest.mark.parametrize("convert", [lambda frame: frame, DeviceArray], ids=["host", "device"])
def test_camera_formats_with_padded_rows(order, convert):
    def pair(height, width):
        return camera_frame(order, height, width, padding=10), frames(height, width)[1]

    spec = bare_spec(rig="same-view", batch=2)
    assert_agree(spec, [pair(64, 96), pair(2, 2), pair(90, 130), pair(200, 302)], order=order, convert=convert)


@pytest.mark.parametrize("order", ["nv12", "uyvy"])
@pytest.mark.parametrize("canvas", ["overlap", "thermal"])
def test_camera_formats_through_a_rig(order, canvas):
    rig = Rig([[1.2, 0, 11], [0, 1.2, 7], [0, 0, 1]], (96, 128), (60, 80))  # whose overlap starts on odd pixels
    raw = camera_frame(order, 96, 128, smoothed=True)
    levels = 2 if canvas == "thermal" and cv2.__version__ < "5" else 1  # which rounds a warp's coordinates
    assert_agree(bare_spec(rig=rig, canvas=canvas), [(raw, smooth(frames(60, 80)[1]))], levels=levels, order=order)


def test_a_1080p_nv12_frame_uploads_half_the_bytes(monkeypatch):
    sizes = []
    upload = cu.MemcpyHtoDAsync
    monkeypatch.setattr(cu, "MemcpyHtoDAsync", lambda *given: (sizes.append(given[2]), upload(*given)))
    spec = bare_spec((32, 32), missing_sensor=True, resize="linear")
    with bare_pipeline(spec, 0) as (pipeline, _):
        sizes.clear()
        pipeline.run([make_pair(spec, camera_frame("nv12", 1080, 1920), None, FORMATS["nv12"])], Selection())
    assert max(sizes) == 1080 * 1920 * 3 // 2
