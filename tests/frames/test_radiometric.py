import io
import random
import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from rgbt_deploy import InputError, RGBTEngine, ThermalMapping, open_source
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.frames.images import read_image, read_thermal
from rgbt_deploy.frames.pair import make_pair
from rgbt_deploy.frames.prepare import thermal_picture
from rgbt_deploy.frames.radiometric import DamagedCounts, raw_counts
from rgbt_deploy.prediction.detection import source_for
from rgbt_deploy.spec.model import ModelSpec, Port
from rgbt_deploy.tasks import TASKS
from tests.datasets import BOX, write
from tests.shared import shared

RAMP = (np.add.outer(np.arange(12), np.arange(16) * 3) + 9000).astype(np.uint16)


def model(channels=1, **thermal):
    ports = Port("rgb", 3), Port("ir", channels)
    return ModelSpec("model", ("a",), ports, TASKS["detect"].outputs(1), thermal=ThermalMapping(**thermal))


def flir_jpeg(counts, order="<", png=None, orientation=1):
    height, width = counts.shape
    pixels = counts.astype(f"{order}u2").tobytes() if png is None else cv2.imencode(".png", png)[1].tobytes()
    record = struct.pack(f"{order}3H26x", 2, width, height) + pixels
    container = b"FFF\0" + struct.pack(f"{order}16x3I32xH10xII12x", 100, 64, 1, 1, 96, len(record)) + record
    parts = [b"FLIR\0\1\0\0" + container[start : start + 200] for start in range(0, len(container), 200)]
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = io.BytesIO()
    Image.new("RGB", (width, height)).save(picture, "JPEG", exif=exif)
    segments = b"".join(b"\xff\xe1" + struct.pack(">H", len(part) + 2) + part for part in parts)
    return picture.getvalue()[:2] + segments + picture.getvalue()[2:]


@pytest.mark.parametrize(("name", "total"), [("dji_m3t_T.JPG", 6370636992), ("dji_h20n_T.JPG", 5923384092)])
def test_dji_counts(name, total):
    path = shared(f"data/radiometric/jpeg/{name}")
    assert raw_counts(path.read_bytes()).sum(dtype=np.int64) == total
    assert read_thermal(path).shape == read_image(path).shape[:2]


@pytest.mark.parametrize(("name", "folder"), [("ax8", "flir_ax8"), ("flir_example", "flir_mug")])
def test_flir_counts(name, folder):
    path = shared(f"data/radiometric/jpeg/{name}.jpg")
    expected = read_image(shared(f"data/radiometric/{folder}/{name}_thermal.png"))
    np.testing.assert_array_equal(raw_counts(path.read_bytes()), expected)
    assert read_thermal(path).shape == read_image(path).shape[:2]


@pytest.mark.parametrize("form", [{"order": "<"}, {"order": ">"}, {"png": RAMP}, {"png": RAMP.byteswap()}])
def test_each_way_that_flir_stores_them(form):
    np.testing.assert_array_equal(raw_counts(flir_jpeg(RAMP, **form)), RAMP)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_counts_are_turned_as_their_picture_is(tmp_path, orientation):
    write(tmp_path, {"a.jpg": flir_jpeg(RAMP, orientation=orientation)})
    expected = Image.fromarray(RAMP)
    expected.getexif()[0x0112] = orientation
    np.testing.assert_array_equal(read_thermal(tmp_path / "a.jpg"), np.asarray(ImageOps.exif_transpose(expected)))


def test_any_damage_gives_counts_none_or_our_error():
    chance = random.Random(0)
    outcomes = set()
    for index in range(3000):
        data = bytearray(flir_jpeg(RAMP, png=RAMP if index % 2 else None))
        for _ in range(chance.randrange(1, 5)):
            data[chance.randrange(200)] = chance.choice([0, 1, 0xFF, chance.randrange(256)])
        try:
            counts = raw_counts(bytes(data[: chance.choice([None, chance.randrange(len(data))])]))
            outcomes.add(None if counts is None else (counts.ndim, counts.dtype.name))
        except DamagedCounts:
            outcomes.add("damaged")
    assert outcomes == {None, (2, "uint16"), "damaged"}


@pytest.mark.parametrize(("spec", "dtype"), [(model(), np.uint16), (model(3), np.uint8), (model(ir_bits=8), np.uint8)])
def test_who_gets_the_counts_and_who_the_picture(tmp_path, onnx_file, spec, dtype):
    write(tmp_path, {"rgb/1.png": np.zeros((12, 16, 3), np.uint8), "ir/1.jpg": flir_jpeg(RAMP), "labels/1.txt": BOX})
    files = tmp_path / "rgb/1.png", tmp_path / "ir/1.jpg"
    assert make_pair(ModelSpec.from_dict(spec.to_dict()), *files).ir.dtype == dtype
    assert open_dataset(tmp_path).samples[0].pair(spec).ir.dtype == dtype
    with RGBTEngine(onnx_file, device="cpu") as engine:
        engine.spec = spec
        with source_for(engine, *files) as source:
            assert next(source).ir.dtype == dtype
    with open_source(*files, ir_bits=8) as source:
        assert next(source).ir.dtype == np.uint8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("zero", [0, -273.15])
def test_degrees_are_mapped_as_their_counts_are(dtype, zero):
    counts = read_image(shared("data/radiometric/flir_e60/IR_moving_car_thermal.png"))
    degrees = (counts / 50 + zero).astype(dtype)
    mappings = [
        (ThermalMapping(), ThermalMapping()),
        (ThermalMapping(min_range=10000), ThermalMapping(min_range=200)),
        (ThermalMapping("fixed", 13000, 15025), ThermalMapping("fixed", 260 + zero, 300.5 + zero)),
    ]
    for of_counts, of_degrees in mappings:
        difference = thermal_picture(degrees, 1, of_degrees).astype(int) - thermal_picture(counts, 1, of_counts)
        assert np.abs(difference).max() <= 1


def test_no_data_and_a_fire_leave_the_rest_of_a_float_frame_its_contrast():
    scene = np.random.default_rng(0).normal(20, 2, (120, 160)).astype(np.float32)
    marred = scene.copy()
    marred[:4] = np.array([np.nan, -3.4e38, np.inf, 1500])[:, None]
    clean, found = (thermal_picture(frame, 1, ThermalMapping())[4:].astype(int) for frame in (scene, marred))
    assert np.abs(found - clean).max() <= 3
    for no_data in (np.nan, -9999):
        stitched = np.pad(scene, ((0, 0), (0, 320)), constant_values=no_data)
        assert np.abs(thermal_picture(stitched, 1, ThermalMapping())[4:, :160] - clean).mean() < 8


def test_a_range_in_the_wrong_units_is_not_silent(onnx_file, caplog):
    rgb = np.zeros((12, 16, 3), np.uint8)
    with RGBTEngine(onnx_file, device="cpu", thermal=ThermalMapping("fixed", 7000, 9000)) as engine:
        engine.infer(rgb, RAMP / 400)
        assert "values lie below the fixed range of 7000 to 9000" in caplog.text
        engine.spec = replace(engine.spec, thermal=ThermalMapping("fixed", -5, 40.5))
        with pytest.raises(InputError, match="holds whole counts"):
            engine.infer(rgb, RAMP)


@pytest.mark.parametrize("name", ["JET", "TURBO", "RAINBOW", "INFERNO", "HOT", "MAGMA", "PLASMA", "VIRIDIS", "BONE"])
def test_only_rainbow_palettes_are_warned_of(onnx_file, caplog, name):
    grey = thermal_picture(read_image(shared("data/radiometric/fieldscale/0000.tiff")), 1, ThermalMapping())
    coloured = cv2.applyColorMap(grey, getattr(cv2, f"COLORMAP_{name}"))
    with RGBTEngine(onnx_file, device="cpu") as engine:
        engine.infer_batch([coloured] * 2, [coloured] * 2)
    assert caplog.text.count("false colour") == (name in ("JET", "TURBO", "RAINBOW"))
