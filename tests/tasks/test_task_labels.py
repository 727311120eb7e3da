"""Polygons, keypoints and class folders."""

import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rgbt_deploy import DataError
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.splits import with_train_and_val
from rgbt_deploy.spec.model import Keypoints
from tests.datasets import BOX, PIXELS, one_pair, voc, write

TRIANGLE = "0 0.375 0.25 0.625 0.25 0.5 0.75\n"
POSE = "0 0.5 0.5 0.25 0.5 0.5 0.25 2 0.25 0.5 1 0 0 0\n"
YAML = "names: [person]\nkpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\n"
POINTS = [[32, 12, 1], [16, 24, 1], [0, 0, 0]]
VALUES = st.sampled_from(["0", "1", "2", "0.25", "0.5", "0.75"] * 6 + ["-1", "1e300", "nan", "x"])


def coco(**item):
    category = {"id": 1, "name": "person", "keypoints": ["nose", "Left_eye", "Right_eye"]}
    annotation = {"image_id": 1, "category_id": 1, "bbox": [24, 12, 16, 24], **item}
    content = {"images": [{"id": 1, "file_name": "1.png"}], "categories": [category], "annotations": [annotation]}
    return {"coco.json": json.dumps(content)}


@pytest.mark.parametrize(
    ("task", "files", "points"),
    [
        ("segment", {"labels/1.txt": TRIANGLE}, [[24, 12, 0], [40, 12, 0], [32, 36, 0]]),
        (
            "segment",
            {"labels/1.txt": "\ufeff" + TRIANGLE.replace(" ", "\t") + "\r\n"},
            [[24, 12, 0], [40, 12, 0], [32, 36, 0]],
        ),
        (
            "segment",
            coco(segmentation=[[1, 2, 3, 4, 5, 9], [1, 1], [6, 7, 8, 9, 9, 3]]),
            [[1, 2, 0], [3, 4, 0], [5, 9, 0], [6, 7, 1], [8, 9, 1], [9, 3, 1]],
        ),
        ("pose", {"labels/1.txt": POSE, "data.yaml": YAML}, POINTS),
        (
            "pose",
            {"labels/1.txt": BOX[:-1] + " 0.5 0.25 0.25 0.5 -1 -1", "data.yaml": YAML.replace("3, 3", "3, 2")},
            POINTS,
        ),
        ("pose", coco(keypoints=[32, 12, 2, 16, 24, 1, 0, 0, 0]), POINTS),
    ],
)
def test_shapes_are_read_in_pixels(task, files, points, tmp_path):
    dataset = open_dataset(one_pair(tmp_path, files), task=task)
    (sample,) = dataset.samples
    np.testing.assert_allclose(sample.labels, [[*PIXELS, 0, 0]])
    np.testing.assert_allclose(sample.shapes[0].points, points)
    assert (dataset.keypoints and dataset.keypoints.flip) == ((0, 2, 1) if task == "pose" else None)


def test_a_crowd_needs_no_polygon_and_cocos_area_is_kept(tmp_path):
    crowd = coco(iscrowd=1, segmentation={"counts": [5, 3], "size": [48, 64]})
    (sample,) = open_dataset(one_pair(tmp_path, crowd), task="segment").samples
    assert (sample.labels[0, 5], sample.shapes) == (1, (None,))
    dataset = open_dataset(one_pair(tmp_path, coco(keypoints=[1, 1, 2] * 2, area=96)), task="pose")
    assert (dataset.samples[0].shapes[0].share, dataset.keypoints) == (0.25, Keypoints(2, 3, None))


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        ("segment", {"labels/1.txt": BOX}, "1.txt, line 1: expected a class and three or more corners"),
        ("segment", {"labels/1.txt": "0 24 12 40 12 32 36"}, "Divide pixels"),
        ("segment", {"labels/1.txt": POSE, "data.yaml": YAML}, "dataset of polygons"),
        ("segment", {"labels/1.xml": voc(("person", *PIXELS))}, "only boxes"),
        ("segment", coco(segmentation={"counts": "abc"}), "annotation 1: `segmentation` holds a run-length mask"),
        ("segment", coco(segmentation=[1, 2, 3, 4, 5, 6]), "expected numbers"),
        ("pose", {"labels/1.txt": POSE}, r"kpt_shape: \[17, 3\]"),
        ("pose", {"labels/1.txt": BOX, "data.yaml": YAML}, "expected 14 values"),
        ("pose", {"labels/1.txt": POSE.replace("0.25 2", "12 2"), "data.yaml": YAML}, "as fractions"),
        ("pose", {"labels/1.txt": POSE, "data.yaml": YAML.replace("0, 2, 1", "1, 2, 0")}, "mirror image"),
        ("pose", {"labels/1.txt": POSE, "data.yaml": YAML.replace("[3, 3]", "3x3")}, "whole numbers in brackets"),
        ("pose", coco(), "`keypoints` holds nothing"),
        ("pose", coco(keypoints=[1, 2, 2, 4]), "4 values"),
        ("classify", {"labels/1.txt": BOX}, "in no class's folder"),
    ],
)
def test_labels_that_do_not_fit_the_task_are_named(task, files, message, tmp_path):
    with pytest.raises(DataError, match=message):
        open_dataset(one_pair(tmp_path, files), task=task)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([7, 9, 14]).flatmap(lambda count: st.lists(VALUES, min_size=count, max_size=count)))
def test_any_line_gives_finite_shapes_or_a_message(tmp_path, fields):
    task = "pose" if len(fields) == 14 else "segment"
    files = {"labels/1.txt": " ".join(["0", *fields[1:]]), "data.yaml": YAML if task == "pose" else "names: [a]"}
    try:
        (sample,) = open_dataset(one_pair(tmp_path, files), task=task).samples
    except DataError as error:
        assert "1.txt, line 1" in str(error)
    else:
        assert len(sample.shapes) == len(sample.labels)
        assert all(np.abs(shape.points).max() <= 128 for shape in sample.shapes)


@pytest.mark.parametrize("layout", ["{split}/{sensor}/{name}", "{sensor}/{split}/{name}", "{split}/{name}/{sensor}"])
def test_a_pairs_class_is_its_folder(layout, tmp_path):
    places = [(split, name) for split in ("train", "val") for name in ("smoke", "fire")]
    files = [
        layout.format(split=s, name=n, sensor=sensor) + "/1.png" for s, n in places for sensor in ("rgb", "thermal")
    ]
    dataset = open_dataset(write(tmp_path, dict.fromkeys(files)), task="classify")
    assert dataset.class_names == ("fire", "smoke") and [len(split) for split in dataset.splits.values()] == [2, 2]
    assert all(f"/{dataset.class_names[int(sample.labels[0, 4])]}/" in sample.rgb for sample in dataset.samples)


def test_a_split_holds_out_some_of_every_class(tmp_path):
    files = [f"{sensor}/{name}/{number}.png" for sensor in ("rgb", "ir") for name in "abcde" for number in range(5)]
    dataset = with_train_and_val(open_dataset(write(tmp_path, dict.fromkeys(files)), task="classify"))
    assert sorted(sample.labels[0, 4] for sample in dataset.splits["val"]) == [0, 1, 2, 3, 4]
