"""Datasets as labelling tools export them, and as other RGB-T projects describe them."""

import json

import numpy as np
import pytest

from rgbt_deploy import DataError
from rgbt_deploy.data.dataset import FOR_TRAINING, FOR_VALIDATION, open_dataset
from tests.datasets import BOX, PIXELS, one_pair, voc, write

RGB, IR = f"1_rgb_png.rf.{'a1' * 16}", f"1_ir_png.rf.{'b2' * 16}"
PERSON = voc(("person", *PIXELS))


def coco(names, categories=({"id": 1, "name": "person"},), **more):
    images = [{"id": index, "file_name": name, "width": 64, "height": 48} for index, name in enumerate(names)]
    box = {"category_id": categories[-1]["id"], "bbox": [24, 12, 16, 24], **more}
    annotations = [{"image_id": image["id"], **box} for image in images]
    return json.dumps({"images": images, "annotations": annotations, "categories": list(categories)})


def frames(*stems, suffix=".png"):
    return {f"{stem}{suffix}": None for stem in stems}


def beside(files, suffix, text):
    return files | {f"{name.rpartition('.')[0]}{suffix}": text for name in files}


ROBOFLOW = frames(f"train/{RGB}", f"train/{IR}", suffix=".jpg")
ROBOFLOW_CLASSES = [
    {"id": 0, "name": "people", "supercategory": "none"},
    {"id": 1, "name": "person", "supercategory": "people"},
]
STUDIO = frames("images/3f9c0a7e-1_rgb", "images/0b11d2e4-1_ir")
EXPORTS = {
    "Roboflow COCO": ROBOFLOW | {"train/_annotations.coco.json": coco([f"{RGB}.jpg", f"{IR}.jpg"], ROBOFLOW_CLASSES)},
    "Roboflow VOC": beside(ROBOFLOW, ".xml", PERSON) | {"README.roboflow.txt": "v1"},
    "Roboflow Darknet": beside(ROBOFLOW, ".txt", BOX) | {"train/_darknet.labels": "person"},
    "CVAT YOLO": beside(frames("obj_train_data/1_rgb", "obj_train_data/1_ir"), ".txt", BOX)
    | {"obj.names": "person\n", "obj.data": "classes = 1", "train.txt": "data/obj_train_data/1_rgb.png"},
    "CVAT Ultralytics": frames("images/train/1_rgb", "images/train/1_ir")
    | {
        "labels/train/1_rgb.txt": BOX,
        "data.yaml": "names:\n  0: person\npath: .\ntrain: train.txt",
        "train.txt": "data/images/train/1_rgb.png\ndata/images/train/1_ir.png",
    },
    "CVAT VOC": frames(
        *(f"{folder}/1_{sensor}" for folder in ("JPEGImages", "SegmentationClass") for sensor in ("rgb", "ir"))
    )
    | {f"Annotations/1_{sensor}.xml": PERSON for sensor in ("rgb", "ir")}
    | {"ImageSets/Main/train.txt": "1_rgb\n1_ir", "ImageSets/Action/train.txt": "1_rgb 1", "labelmap.txt": "person:::"},
    "CVAT COCO": frames("images/default/1_rgb", "images/default/1_ir")
    | {"annotations/instances_default.json": coco(["1_rgb.png", "1_ir.png"], attributes={"rotation": 0.0})},
    "Label Studio YOLO": STUDIO
    | {"labels/0b11d2e4-1_ir.txt": BOX, "classes.txt": "person", "notes.json": '{"categories": []}'},
    "Label Studio COCO": STUDIO | {"result.json": coco(["..\\..\\label-studio\\media\\upload\\1\\3f9c0a7e-1_rgb.png"])},
    "Label Studio VOC": STUDIO | {"Annotations/3f9c0a7e-1_rgb.xml": PERSON},
    "class.txt": frames("rgb/1", "ir/1") | {"labels/1.txt": BOX, "class.txt": "person"},
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_opens_untouched(tmp_path, tool):
    dataset = open_dataset(write(tmp_path, EXPORTS[tool]))
    (pair,) = dataset.samples
    assert "rgb" in pair.rgb[len(str(tmp_path)) :] and dataset.class_names == ("person",)
    assert pair.labels.tolist() == [[*PIXELS, 0, 0]]


def test_labels_are_on_the_frame_that_they_are_named_for(tmp_path):
    small = {"images/0b11d2e4-1_ir.png": np.zeros((24, 32), np.uint8)}
    (pair,) = open_dataset(write(tmp_path, EXPORTS["Label Studio YOLO"] | small)).samples
    assert pair.camera == "ir" and pair.labels[0, :4].tolist() == [12, 6, 20, 18]


def test_a_box_that_cvat_turned_gives_the_upright_one_around_it(tmp_path):
    turned = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    labels = {"1.xml": PERSON.replace("</object>", turned), "l.json": coco(["1.png"], attributes={"rotation": 90})}
    (pair,) = open_dataset(one_pair(tmp_path, labels)).samples  # which must agree
    np.testing.assert_allclose(pair.labels[0, :4], [20, 16, 44, 32], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("annotations.xml", "<annotations><version>1.1</version></annotations>", "CVAT's own XML.*COCO 1.0"),
        ("project-1.json", '[{"annotations": [{"result": [{"from_name": "l"}]}]}]', "Label Studio's own JSON.*YOLO"),
        ("min.json", '[{"label": [{"rectanglelabels": ["a"]}]}]', "Label Studio's own JSON"),
        ("_annotations.csv", "filename,width,height,class,xmin", "CSV table of boxes.*YOLOv8"),
        ("_annotations.createml.json", '[{"annotations": [{"coordinates": {"x": 1}}]}]', "CreateML"),
        ("annotations/default.json", '{"items": [{"annotations": []}]}', "Datumaro"),
    ],
)
def test_a_tools_own_format_is_named_with_the_export_to_choose(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        open_dataset(one_pair(tmp_path, {name: text}))


def project(root, yaml):
    files = {}
    for split, stem in (("train", 1), ("test", 2)):
        for camera in ("a", "b"):
            files[f"datasets/x/{camera}/{split}/{stem}.png"] = None
            files[f"datasets/x/{camera}-{split}.txt"] = f"./datasets/x/{camera}/{split}/{stem}.png\n"
        files[f"datasets/x/labels/{split}/{stem}.txt"] = BOX
    files["datasets/x/pairs.csv"] = "a/train/1.png,b/train/1.png\na/test/2.png,b/test/2.png"
    return write(root, files | {"data/multispectral/x.yaml": yaml}) / "data/multispectral/x.yaml"


@pytest.mark.parametrize(
    "yaml",
    [
        "train_rgb: {x}/a/train\nval_rgb: {x}/a/test\ntrain_ir: {x}/b/train\nval_ir: {x}/b/test",
        "train_rgb: {x}/a-train.txt\nval_rgb: {x}/a-test.txt\ntrain_ir: {x}/b-train.txt\nval_ir: {x}/b-test.txt",
        "path: {x}\ntrain: a/train\ntrain2: b/train\nval: a/test\nval2: b/test\ntest: gone",
        "path: ../{x}\nvisible_train: a/train\nthermal_train: b/train\nvis_valid: a/test\nlwir_valid: b/test",
        "train: {x}/a-train.txt\nval: {x}/a/test\npairs_rgb_ir: [a, b]",
        "path: {x}\ntrain: a/train\nval: a/test\npairs: pairs.csv",
    ],
)
def test_other_projects_yaml(tmp_path, yaml):
    dataset = open_dataset(project(tmp_path, yaml.format(x="datasets/x")))
    found = {split: [(pair.rgb[-5:], "/b/" in pair.ir) for pair in pairs] for split, pairs in dataset.splits.items()}
    assert found == {"train": [("1.png", True)], "val": [("2.png", True)]}
    assert [pair.labels[0, :4].tolist() for pair in dataset.samples] == [PIXELS] * 2


def test_a_path_with_two_readings_is_refused(tmp_path):
    write(tmp_path, {"data/datasets/x/other.png": None})
    with pytest.raises(DataError, match=r"path may mean .*data/datasets/x or .*datasets/x"):
        open_dataset(project(tmp_path, "path: datasets/x"))


def test_only_the_splits_and_labels_in_use_are_checked(tmp_path):
    files = frames(*(f"{sensor}/{split}/1" for sensor in ("rgb", "ir") for split in ("train", "val", "test")))
    files |= {f"labels_ir/{split}/1.txt": BOX for split in ("train", "val")} | {"labels_rgb/val/1.txt": "broken"}
    write(tmp_path, files | {"rgb/test/alone.png": None, "labels_ir/test/1.txt": "broken", "test.json": '{"images"'})
    assert list(open_dataset(tmp_path, labels_on="ir", use=FOR_TRAINING).splits) == ["train", "val"]
    write(tmp_path, {"ir/train/1.png": b"broken"})
    dataset = open_dataset(tmp_path, labels_on="ir", use=FOR_VALIDATION)
    assert list(dataset.splits) == ["val"] and "in the train split and are not used" in " ".join(dataset.notes)
    with pytest.raises(DataError, match=r"ir/train/1\.png is cut off"):
        open_dataset(tmp_path, labels_on="ir", use=FOR_TRAINING)


@pytest.mark.parametrize(
    ("name", "frame"),
    [("rgb/1.png", np.zeros((48, 64, 3), np.uint16)), ("ir/1.tif", np.zeros((48, 64), np.int16))],
)
def test_the_scan_checks_the_pixel_type(tmp_path, name, frame):
    other = "ir/1.png" if name.startswith("rgb") else "rgb/1.png"
    with pytest.raises(DataError, match=f"{name} has pixels of {frame.dtype}"):
        open_dataset(write(tmp_path, {name: frame, other: None, "labels/1.txt": BOX}))
