import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError
from rgbt_deploy.sources import SourceError, open_source
from tests.cameras import number_of, numbered, write_video


def make(root, **names):
    """Frames that show their place in each list."""
    for folder, files in names.items():
        for number, name in enumerate(files):
            (path := root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(cv2.imencode(".png", numbered(number, colour=False))[1].tobytes())
    return [root / folder for folder in names]


def numbers(source):
    return [(number_of(rgb), number_of(ir)) for rgb, ir in source]


def test_folders_pair_by_name_in_natural_order_whatever_their_parents_are_called(tmp_path):
    rgb, ir = make(
        tmp_path / "visible light ir",
        rgb=["f2.JPG", "f10.jpg", "night/f2.jpg", "._f2.JPG", ".cache/x.jpg", "notes.txt"],
        ir=["f2.png", "f10.tiff", "night/f2.png"],
    )
    assert numbers(open_source(rgb, ir)) == [(0, 0), (1, 1), (2, 2)]


def test_a_word_for_the_sensor_is_no_part_of_the_name(tmp_path):
    (both,) = make(tmp_path, both=["F_1_RGB.jpg", "F_1_PreviewData.jpeg", "2_ir.png", "2_co.png"])
    assert numbers(open_source(both, both)) == [(3, 2), (0, 1)]


@pytest.mark.parametrize(
    ("rgb", "ir", "message"),
    [
        (["1.png", "2.png"], ["1.png", "3.png"], r"2 images cannot be paired.*rgb.2\.png.*ir.3\.png"),
        (["1.png", "1.jpg"], ["1.png"], "3 images cannot be paired"),
        (["a.txt"], ["notes.txt"], "no images"),
    ],
)
def test_folders_that_do_not_match_stop_before_any_work(tmp_path, rgb, ir, message):
    with pytest.raises(SourceError, match=message):
        open_source(*make(tmp_path, rgb=rgb, ir=ir))


def test_the_visible_picture_never_stands_in_for_the_thermal_one(tmp_path):
    (rgb,) = make(tmp_path, rgb=["1.png"])
    for names, message in [
        ((rgb, rgb), "cannot be paired"),
        ((rgb / "1.png", rgb / "1.png"), "are both"),
        ((rgb, tmp_path / "ir"), "no file, folder or device"),
    ]:
        with pytest.raises(SourceError, match=message):
            open_source(*names)


def test_a_damaged_image_is_named_after_the_good_ones_are_given(tmp_path):
    rgb, ir = make(tmp_path, rgb=["1.png", "2.png"], ir=["1.png", "2.png"])
    (ir / "2.png").write_bytes((ir / "2.png").read_bytes()[:60])
    source = open_source(rgb, ir)
    assert next(source).files == {"rgb": rgb / "1.png", "ir": ir / "1.png"}
    with pytest.raises(InputError, match=r"2\.png is a PNG image that is cut off"):
        next(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": -1}, "tolerance is -1"),
        ({"offset": float("nan")}, "offset is nan"),
        ({"ir_bits": 14}, "8 or 16"),
        ({"rgb_size": (640,)}, "height and width"),
        ({"fps": 30}, "no option fps"),
        ({"ir": np.zeros((4, 4))}, "is a ndarray"),
        ({}, "nothing to read"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises(SourceError, match=message):
        open_source(**options)


def test_kinds_of_source_cannot_be_mixed(tmp_path):
    with pytest.raises(SourceError, match=r"is a folder and .* is a video"):
        open_source(tmp_path, write_video(tmp_path / "a.avi", 10, 2))
