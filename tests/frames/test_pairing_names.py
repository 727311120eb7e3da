import json
import random

import pytest

from rgbt_deploy import DataError
from rgbt_deploy.frames.pair_list import read_pair_list
from rgbt_deploy.frames.pairing import Pairing, pairing_by

HASHES = "0a1b2c3d4e5f60718293a4b5c6d7e8f9", "f9e8d7c6b5a4938271605f4e3d2c1b0a"


@pytest.mark.parametrize(
    "pair",
    [
        ("DJI_20250101235959_0001_V.JPG", "DJI_20250102000000_0001_T.JPG"),
        ("DJI_0001_W.JPG", "DJI_0001_T.JPG"),
        ("DJI_20250101120001_0001_W_point3.JPG", "DJI_20250101120002_0001_T_point3.JPG"),
        ("test/testimg/1.jpg", "test/testimgr/1.jpg"),
        (f"rgb/1_jpg.rf.{HASHES[0]}.jpg", f"ir/1_png.rf.{HASHES[1]}.jpg"),
        (f"DJI_0001_V_JPG.rf.{HASHES[0]}.jpg", f"DJI_0001_T_JPG.rf.{HASHES[1]}.jpg"),
        ("3f9c0a7e-1_rgb.png", "12345678-1_ir.png"),
        ("3f9c0a7e__1_rgb.png", "00aa11bb__1_ir.png"),
    ],
)
def test_names_that_pair(pair):
    for files in (pair, pair[::-1]):
        found = Pairing().among(files)
        assert found.pairs == [pair] and not found.faults


@pytest.mark.parametrize(
    "files",
    [
        ("DJI_20250101120001_0001_V.JPG", "DJI_20250101130001_0001_T.JPG"),
        ("DJI_0001_V.JPG", "DJI_0002_T.JPG"),
        ("20250101-1_rgb.png", "20250102-1_ir.png"),
        (f"1_rgb_png.rf.{HASHES[0]}.jpg", f"1_rgb_png.rf.{HASHES[1]}.jpg", f"1_ir_png.rf.{HASHES[1][::-1]}.jpg"),
    ],
)
def test_names_that_are_not_guessed_to(files):
    found = Pairing().among(files)
    assert not found.pairs and found.faults.keys() == set(files)


def test_flights_in_one_folder_share_running_numbers_and_the_user_may_choose_the_lens():
    def names(lens):
        second = int(lens == "T")
        return [
            f"DJI_20250101{hour}00{number}{second}_000{number}_{lens}.JPG" for hour in (10, 11) for number in (1, 2)
        ]

    files = [name for lens in "WZTS" for name in names(lens)]
    random.Random(0).shuffle(files)
    for pairing, lens in ((Pairing(), "W"), (pairing_by(["_Z", "_T"]), "Z")):
        found = pairing.among(files)
        assert sorted(found.pairs) == list(zip(names(lens), names("T"))) and not found.faults


@pytest.mark.parametrize(
    "text",
    [
        "a/1.jpg,b/7.png\n",
        "Flight 3,\na/1.jpg,b/7.png",
        "\ufeffThermal;Visible;note\r\nb\\7.png;a\\1.jpg;dusk\r\n;;\r\n",
        '# ours\nrgb_path\tir_path\n"./a/1.jpg"\t 7.png\n\n',
    ],
)
def test_a_list_as_people_save_it(tmp_path, text):
    (tmp_path / "pairs.csv").write_text(text, encoding="utf-8")
    files = [f"{tmp_path}/{name}" for name in ("a/1.jpg", "b/7.png", "b/8.png")]
    found = pairing_by(tmp_path / "pairs.csv").among(files)
    assert found.pairs == [(files[0], files[1])] and not found.faults


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "left,right\n1.jpg,7.png", "neither two images' names nor a heading"),
        ("p.csv", "1.jpg,7.png\n2.jpg", "line 2: expected two"),
        ("p.csv", "1.jpg,7.png\n1.jpg,8.png", "line 2: 1.jpg is listed twice"),
        ("p.csv", "2.jpg,7.png", "fits both .*Add its folder"),
        ("p.csv", "", "lists no pairs"),
        ("p.json", json.dumps([["1.jpg", "7.png"]]), "is not a map"),
    ],
)
def test_a_list_that_is_unclear_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        pairing_by(tmp_path / name).among(["a/1.jpg", "a/2.jpg", "b/2.jpg", "b/7.png", "b/8.png"])


def test_a_listed_frame_that_is_missing_is_a_fault_and_a_missing_pair_a_note(tmp_path):
    (tmp_path / "p.csv").write_text("1.jpg,7.png\n2.jpg,8.png")
    found = pairing_by(tmp_path / "p.csv").among(["a/1.jpg"])
    assert "line 1: there is no image 7.png" in found.faults["a/1.jpg"] and "2.jpg" in found.notes[0]


def test_any_text_is_a_list_or_a_data_error(tmp_path):
    chance = random.Random(0)
    pieces = ["1.jpg", "7.png", ",", ";", "\t", '"', "\n", "\r", "\0", "rgb", "ir", "# ", "{", "}", ":"]
    read = 0
    for index in range(600):
        path = tmp_path / ("p.json" if index % 4 == 0 else "p.csv")
        path.write_text("".join(chance.choices(pieces[: 3 + index % 13], k=chance.randrange(8))))
        try:
            read += len(read_pair_list(path))
        except DataError:
            continue
    assert read
