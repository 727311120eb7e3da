import io
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from rgbt_deploy import InputError
from rgbt_deploy.frames.check import check_pair
from rgbt_deploy.frames.headers import read_header
from rgbt_deploy.frames.images import decode_image, read_image, write_image
from tests.shared import shared

BLOCKS = np.random.RandomState(0).randint(0, 256, (3, 5, 3), np.uint8).repeat(16, 0).repeat(16, 1)
PICTURE = Image.fromarray(BLOCKS)
ENCODINGS = [
    ("PNG", {}),
    ("JPEG", {}),
    ("JPEG", {"progressive": True}),
    ("TIFF", {}),
    ("TIFF", {"compression": "tiff_lzw"}),
    ("TIFF", {"big_tiff": True}),
    ("BMP", {}),
    ("WEBP", {}),
    ("WEBP", {"lossless": True}),
    ("WEBP", {"exif": b"II*\0\x08\0\0\0\0\0"}),
    ("PPM", {}),
]


def encoded(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def assert_shows(frame, image, atol=0):
    np.testing.assert_allclose(frame.astype(int), np.asarray(image.convert("RGB"))[..., ::-1], atol=atol)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_grey_alpha_and_palette_files_show_what_pillow_shows(tmp_path, mode, format):
    PICTURE.convert(mode).save(path := tmp_path / "frame", format)
    assert_shows(check_pair(path, None)[0], Image.open(path))


def test_a_cmyk_jpeg_keeps_its_colours():
    data = encoded(PICTURE.convert("CMYK"), "JPEG", quality=100)
    assert_shows(decode_image(data, "x"), PICTURE, atol=4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_exif_rotation_is_applied(format, orientation):
    if format == "PNG" and cv2.__version__.startswith("4.5."):
        pytest.skip("OpenCV 4.5 from pip ignores a PNG's EXIF")
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(PICTURE, format, exif=exif.tobytes(), quality=100, subsampling=0)
    assert_shows(decode_image(data, "x"), ImageOps.exif_transpose(Image.open(io.BytesIO(data))), atol=3)


@pytest.mark.parametrize("name", ["a.JPG", "a.tiff", "no extension", "热成像 é ü.png"])
def test_the_name_does_not_matter(tmp_path, name):
    (tmp_path / name).write_bytes(encoded(PICTURE, "PNG"))
    assert_shows(read_image(tmp_path / name), PICTURE)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_counts_keep_their_16_bits(format):
    counts = np.arange(7000, 7600, dtype=np.uint16).reshape(20, 30)
    np.testing.assert_array_equal(decode_image(encoded(Image.fromarray(counts), format), "x"), counts)


def test_big_endian_counts_keep_their_values():
    counts = np.arange(7000, 7600).reshape(20, 30).astype(">u2")
    data = encoded(Image.frombytes("I;16B", (30, 20), counts.tobytes()), "TIFF")
    assert data.startswith(b"MM")
    np.testing.assert_array_equal(decode_image(data, "x"), counts)


@pytest.mark.parametrize(
    ("name", "low", "high"), [("fieldscale/0000.tiff", 224, 5655), ("flirpy/example_radiometric.tiff", 6743, 7077)]
)
def test_real_radiometric_files(name, low, high):
    frame = read_image(shared(f"data/radiometric/{name}"))
    assert (frame.shape, frame.dtype, frame.min(), frame.max()) == ((512, 640), np.uint16, low, high)


@pytest.mark.parametrize(("format", "options"), ENCODINGS)
def test_headers_give_the_size_and_cut_off_files_are_refused(format, options):
    data = encoded(PICTURE, format, **options)
    assert read_header(data).size == decode_image(data, "x").shape[:2] == (48, 80)
    for kept in (20, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(InputError, match=r"frame\.img is .* cut off"):
            decode_image(data[:kept], "frame.img")


def test_a_thumbnail_does_not_pass_for_the_picture():
    thumbnail, data = encoded(PICTURE.resize((8, 8)), "JPEG"), encoded(PICTURE, "JPEG")
    data = data[:2] + b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail + data[2:]
    assert read_header(data + b"what a phone appends").size == (48, 80)
    assert read_header(data[:-50]) is None


def test_too_many_pixels_are_refused_without_decoding(tmp_path, monkeypatch):
    data = bytearray(encoded(PICTURE, "PNG"))
    data[16:24] = struct.pack(">II", 30_000, 20_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (path := tmp_path / "huge.png").write_bytes(data)
    monkeypatch.delattr(cv2, "imdecode")
    with pytest.raises(InputError, match=r"huge\.png is 20000x30000 .* 67,108,864 pixels"):
        read_image(path)


def test_a_huge_file_is_refused_without_reading_it(tmp_path):
    with (path := tmp_path / "recording.png").open("wb") as file:
        file.truncate(1 << 30)
    tracemalloc.start()
    with pytest.raises(InputError, match="1,073,741,824 bytes"):
        read_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24


@pytest.mark.parametrize(("data", "message"), [(b"", "is empty"), (b"<html>404</html>", "is not an image")])
def test_other_files_are_named(tmp_path, data, message):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match=rf"a\.png {message}"):
        read_image(tmp_path / "a.png")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(ENCODINGS), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4))
def test_a_damaged_header_gives_a_picture_or_our_error(encoding, changes):
    data = bytearray(encoded(PICTURE, encoding[0], **encoding[1]))
    for position, value in changes:
        data[position % len(data)] = value
    try:
        assert decode_image(bytes(data), "frame").ndim in (2, 3)
    except InputError as error:
        assert str(error).startswith("frame is")


def test_writing_needs_a_known_format(tmp_path):
    write_image(tmp_path / "é.PNG", BLOCKS[..., ::-1])
    np.testing.assert_array_equal(Image.open(tmp_path / "é.PNG"), BLOCKS)
    with pytest.raises(InputError, match="image format"):
        write_image(tmp_path / "a.txt", BLOCKS)


def test_a_jpeg_with_a_blanked_stretch_is_refused_but_a_webcams_spare_bytes_are_not(tmp_path, capfd):
    random = np.random.default_rng(0)
    for path in sorted(shared("data/msrs/images").glob("*/val/*"))[::2]:
        data, at = bytearray(path.read_bytes()), random.integers(1000, path.stat().st_size - 1500)
        data[at : at + 1024] = bytes(1024)
        (tmp_path / "a.jpg").write_bytes(data)
        with pytest.raises(InputError, match=r"a\.jpg is a JPEG image that is cut off or damaged"):
            read_image(tmp_path / "a.jpg")
    assert not capfd.readouterr().err
    for spare in (b"abcdefghijklmnopqrstuvwxyz", bytes(1000)):
        (tmp_path / "a.jpg").write_bytes(path.read_bytes()[:-2] + spare + b"\xff\xd9")
        np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), cv2.imread(str(path)))
