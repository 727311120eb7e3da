import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rgbt_deploy import DataError, RGBTError
from rgbt_deploy.data.dataset import describe, open_dataset
from tests.datasets import BOX, PIXELS, one_pair, voc, write

COCO = {
    "images": [{"id": 0, "file_name": "ir\\1.png", "width": 64, "height": 48}],
    "categories": [{"id": 7, "name": "car"}],
    "annotations": [{"image_id": 0, "category_id": 7, "bbox": [24, 12, 16, 24], "iscrowd": 0}],
}
CLEAN = {
    "labels/1.txt": BOX,
    "labels/1.xml": voc(("car", *PIXELS)),
    "labels/all.json": json.dumps(COCO),
    "annotations/1.txt": "% bbGt version=3\nperson 24 12 16 24 0 0 0 0 0 0 0\n",
    "Annotations/1.txt": "32 24 0 1 1 0 24 40 40 24 12 12 36 36\n",
}


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n") + "\r\n \r\n",
        lambda text: text.strip(),
    ],
)
def test_every_format_reads_the_same_however_it_is_saved(tmp_path, name, save):
    assert open_dataset(one_pair(tmp_path, {name: save(CLEAN[name])})).samples[0].labels.tolist() == [[*PIXELS, 0, 0]]


@pytest.mark.parametrize("text", ["\n0.0\t0.5\t.5  2.5e-1 0.5 \n", "# checked\n" + BOX, BOX + "0 0.3 0.3 0 0.1\n"])
def test_yolo_text_as_people_type_it(tmp_path, text):
    assert open_dataset(one_pair(tmp_path, {"labels/1.txt": text})).samples[0].labels.tolist() == [[*PIXELS, 0, 0]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1.txt", BOX + "0 0,5 0,5 0,25 0,5", r"1\.txt, line 2: expected numbers"),
        ("1.txt", "0 32 24 16 24", r"line 1: .* not fractions"),
        ("1.txt", "0.5 0.5 0.5 0.2 0.2", "the class is 0.5"),
        ("1.txt", "0 nan 0.5 0.2 0.2", "expected numbers"),
        ("1.txt", "0 0.5 0.5 0.2 0.2 0.93", "expected 5 values"),
        ("1.txt", "2 0.5 0.5 0.2 0.2", "the class is 2, but there are 2 names"),
        ("1.txt", BOX.encode("utf-16"), "not UTF-8"),
        ("1.txt", BOX * 1001, "more than 1000 boxes"),
        ("1.txt", BOX * 100_000, "the limit for settings or one frame's labels"),
        ("1.xml", voc(("car", 40, 12, 24, 36)), "object 1: .* inside out"),
        ("1.xml", voc(("dog", *PIXELS)), "'dog' is not in the names"),
        ("1.xml", voc(("car", *PIXELS), size=(480, 640)), "is for a frame of"),
        ("1.xml", "<annotation><object>", "not valid XML.*line 1"),
        ("a.json", json.dumps(COCO | {"categories": []}), "annotation 1: the key or id 7 is missing"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_labels_name_the_file_and_the_place(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        open_dataset(one_pair(tmp_path, {f"labels/{name}": content, "data.yaml": "names: [car, bus]"}))


def test_classes_can_be_ignored_or_skipped(tmp_path):
    labels = voc(("Car", *PIXELS), ("car", 1, 1, 9, 9, 1), ("crowd", 2, 2, 9, 9), ("dog", 3, 3, 9, 9))
    one_pair(tmp_path, {"labels/1.xml": labels, "data.yaml": "names: [bus, car]\nignore: [crowd]\nskip: dog"})
    assert open_dataset(tmp_path).samples[0].labels[:, 4:].tolist() == [[1, 0], [1, 1], [-1, 1]]


def test_class_ids_keep_their_numbers_and_take_names_from_classes_txt(tmp_path):
    dataset = open_dataset(one_pair(tmp_path, {"labels/1.txt": "2" + BOX[1:] + BOX}))
    assert dataset.class_names == ("0", "1", "2") and dataset.samples[0].labels[:, 4].tolist() == [2, 0]
    dataset = open_dataset(write(tmp_path, {"labels/classes.txt": "z\ny\nx\n"}))
    assert dataset.class_names == ("z", "y", "x") and dataset.samples[0].labels[:, 4].tolist() == [2, 0]


@pytest.mark.parametrize(
    "text",
    [
        "train: images/rgb\nnames: [no, '007']",
        "\ufefftrain: images\\rgb\\\r\nnc: 2\r\nnames:\r\n  1: 007\r\n  0: no\r\ntest:\r\ndownload: x\r\n",
        "path: images\ntrain: [./rgb]\nlabels: ../labels\nnames:\n- no\n- 007",
        "train: train.txt\nnames: {0.0: no, '1': 007}",
        "train: images/ir\nnames: [no, 007]",
    ],
)
def test_data_yaml_as_people_write_it(tmp_path, text):
    files = {"images/rgb/1.png": None, "images/ir/1.png": None, "labels/rgb/1.txt": BOX, "data.yaml": text}
    dataset = open_dataset(write(tmp_path, files | {"train.txt": ".\\images\\rgb\\1.png\r\n\r\n"}) / "data.yaml")
    (sample,) = dataset.splits["train"]
    assert dataset.class_names == ("no", "007") and sample.labels.tolist() == [[*PIXELS, 0, 0]]
    assert sample.ir.endswith("images/ir/1.png")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("names:\n\t0: car", "line 2 is not valid YAML"),
        ("train: rgb\ntrain: ir", "line 2 .* train is given twice"),
        ("names: {1: car}", "Number them from 0"),
        ("names: car, bus", "Put it in brackets"),
        ("nc: 3\nnames: [car]", "nc is 3"),
        ("label_on: thermal", "Write labels_on"),
        ("val: C:\\data\\val", r"val is .*there is no"),
        (f"names: {list(range(4097))}", "at most 4096"),
        ("", "holds no settings"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_data_yaml_names_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        open_dataset(one_pair(tmp_path, {"labels/1.txt": BOX, "data.yaml": text}))


YAML = (
    "path: .\ntrain: rgb\nnames: {0: car}\nlabels: [labels]\nrig: same-view\npairs: [rgb, ir]\nlabels_on: ir\nskip: a"
)
PIECES = [
    b"-",
    b"1e999",
    b"9" * 30,
    b"nan",
    b"null",
    b"[",
    b"{}",
    b"[]",
    b'"',
    b"\0",
    b"\n",
    b": ",
    b"&a ",
    b"~x",
    b".",
]
EDITS = st.lists(
    st.tuples(st.integers(0, 400), st.integers(0, 8), st.binary(max_size=3) | st.sampled_from(PIECES)), max_size=3
)


@pytest.mark.parametrize("name", [*CLEAN, "data.yaml"])
def test_damaged_files_raise_only_our_errors(tmp_path, name):
    one_pair(tmp_path, {"labels/1.txt": BOX} if name == "data.yaml" else {})

    @settings(max_examples=150, deadline=None, derandomize=True, database=None)
    @given(EDITS)
    def check(edits):
        data = bytearray(CLEAN.get(name, YAML).encode())
        for start, length, piece in edits:
            data[start % len(data) : start % len(data) + length] = piece
        with suppress(RGBTError):
            dataset = open_dataset(write(tmp_path, {name: bytes(data)}))
            labels = dataset.samples[0].labels
            assert describe(dataset) and (labels[:, 4] < len(dataset.class_names)).all()
            assert (labels[:, :2] >= 0).all() and (labels[:, 2:4] <= (64, 48)).all()

    check()
