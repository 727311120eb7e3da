"""Labels and splits mean what their author meant, and nothing is passed over in silence."""

import json
import shutil

import cv2
import numpy as np
import pytest

from rgbt_deploy import DataError, Rig
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.splits import save_split, with_train_and_val
from rgbt_deploy.evaluation.evaluate import _class_ids, validation_pairs
from rgbt_deploy.frames.geometry import place
from rgbt_deploy.spec.model import ModelSpec, Port
from rgbt_deploy.tasks import TASKS
from tests.datasets import BOX, PIXELS, one_pair, voc, write
from tests.shared import shared

THREE = "".join(f"{number} 0.5 0.5 0.25 0.5\n" for number in range(3))


def pairs(root, names, **more):
    files = {f"{sensor}/{name}.png": None for name in names for sensor in ("rgb", "ir")}
    return write(root, files | {f"labels/{name}.txt": BOX for name in names} | more)


def stems(samples):
    return sorted(sample.rgb.rpartition("/")[2][:-4] for sample in samples)


def model_of(*names):
    return ModelSpec("model", names, (Port("rgb", 3),), TASKS["detect"].outputs(len(names)))


@pytest.mark.parametrize("names", ["", "names: [a, b, c]\n"])
def test_a_skipped_number_leaves_the_others_their_meaning(tmp_path, names):
    dataset = open_dataset(one_pair(tmp_path, {"labels/1.txt": THREE, "data.yaml": f"{names}skip: [1]"}))
    assert dataset.samples[0].labels[:, 4].tolist() == [0, 1]
    assert _class_ids(dataset, model_of("a", "b", "c")) == _class_ids(dataset, model_of("0", "1", "2")) == [0, None, 1]
    assert _class_ids(dataset, model_of("0", "2")) == [0, 1]
    assert "1 boxes are of classes in `skip`" in dataset.notes[0]


def test_ignore_and_skip_take_any_case_and_refuse_a_likely_typo(tmp_path):
    one_pair(tmp_path, {"labels/1.xml": voc(("car", *PIXELS), ("crowd", *PIXELS)), "data.yaml": "ignore: [Crowd, dog]"})
    dataset = open_dataset(tmp_path)
    assert dataset.class_names == ("car",) and dataset.samples[0].labels[:, 5].tolist() == [0, 1]
    assert dataset.notes[0].endswith("`skip`: dog.")
    for text, message in (("skip: [crowds]", "Write 'crowd'"), ("skip: [1]", "Write the class's name")):
        with pytest.raises(DataError, match=f"data.yaml.*{message}"):
            open_dataset(write(tmp_path, {"data.yaml": text}))


def test_classes_txt(tmp_path):
    one_pair(tmp_path, {"labels/1.txt": THREE, "labels/classes.txt": "# ours\n#1 pump\nvalve\npipe\n"})
    assert open_dataset(write(tmp_path, {"classes.txt": "#1 pump"})).class_names == ("#1 pump", "valve", "pipe")
    with pytest.raises(DataError, match=r"classes\.txt and .*classes\.txt give"):
        open_dataset(write(tmp_path, {"classes.txt": "valve\n#1 pump\npipe"}))
    with pytest.raises(DataError, match="a name or a comment"):
        open_dataset(write(tmp_path, {"classes.txt": "#pump"}))


def test_a_label_file_may_keep_its_frames_extension(tmp_path):
    dataset = open_dataset(one_pair(pairs(tmp_path, ["2"]), {"labels/1.png.txt": BOX}))
    assert [len(sample.labels) for sample in dataset.samples] == [1, 1] and not dataset.notes


@pytest.mark.parametrize("form", ["voc", "coco"])
def test_boxes_in_fractions_are_not_taken_for_pixels(tmp_path, form):
    coco = {
        "images": [{"id": 1, "file_name": "1.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [0.4, 0.3, 0.2, 0.5]}],
        "categories": [{"id": 1, "name": "car"}],
    }
    files = {"labels/1.xml": voc(("car", 0.4, 0.3, 0.6, 0.8))} if form == "voc" else {"a.json": json.dumps(coco)}
    with pytest.raises(DataError, match=r"(1\.xml|a\.json).*in fractions"):
        open_dataset(one_pair(tmp_path, files))


def test_all_that_is_passed_over_is_counted(tmp_path):
    extras = {"labels/9.txt": BOX, "rgb/4.heic": "", "sketches/a.png": None, "data.yaml": "download: somewhere"}
    pairs(tmp_path, "123", **{"train.txt": "1\n7\n", "val.txt": "rgb/2.png"}, **extras)
    notes = "\n".join(open_dataset(tmp_path).notes)
    for part in ("1 lines of", "1 pairs are in none", "labels/9.txt", "4.heic", "sketches/a.png", "over: download"):
        assert part in notes


def test_lists_tell_frames_of_one_name_apart_by_their_folders(tmp_path):
    pairs(tmp_path, ["a/1", "b/1"], **{"train.txt": "/elsewhere/rgb/a/1.png", "val.txt": "b/1"})
    assert open_dataset(tmp_path).splits["val"][0].rgb.endswith("b/1.png")
    with pytest.raises(DataError, match="Add its folder"):
        open_dataset(write(tmp_path, {"val.txt": "1"}))


@pytest.mark.parametrize("second", ["test: rgb", "val: linked/rgb"])
def test_a_leak_is_named(tmp_path, second):
    pairs(tmp_path, "12", **{"data.yaml": f"train: rgb\n{second}\n"})
    if "linked" in second:
        (tmp_path / "linked").mkdir()
        shutil.rmtree(tmp_path / "labels")
        for name in ("rgb", "ir"):
            (tmp_path / "linked" / name).symlink_to(tmp_path / name)
    assert any("2 pairs are in both train and" in note for note in open_dataset(tmp_path, need_labels=False).notes)


@pytest.mark.parametrize("name", ["frame{:04}_cam1", "clip_{:04}_640x512", "{}_a"])
def test_neighbours_stay_together_wherever_the_number_stands(tmp_path, name):
    dataset = with_train_and_val(open_dataset(pairs(tmp_path, [*map(name.format, range(100))])))
    held = [number for number in range(100) if name.format(number) in stems(dataset.splits["val"])]
    assert len(held) == 20 and len({number // 5 for number in held}) == 4
    assert "block of 5 neighbouring" in dataset.notes[-1]


def test_a_runs_split_outlives_changes_to_the_dataset(tmp_path):
    root, run = pairs(tmp_path / "all/data", range(100)), tmp_path / "run"
    before = with_train_and_val(open_dataset(root))
    save_split(before, run / "split.json")
    gone, *kept = stems(before.splits["val"])
    for path in root.glob(f"*/{gone}.*"):
        path.unlink()
    for folder in (root, root.parent):
        for split in (None, "val"):
            samples, title = validation_pairs(open_dataset(folder), split, run)
            assert stems(samples) == kept and "now lacks 1" in title
    assert "trained on 80 of these 99" in validation_pairs(open_dataset(root), "all", run)[1]

    tuning = with_train_and_val(open_dataset(pairs(root, range(100, 150))), earlier=run / "split.json")
    assert not set(stems(tuning.splits["val"])) & set(stems(before.splits["train"]))
    assert len(tuning.splits["val"]) > len(kept) and len(tuning.samples) == 149
    assert "would make now" in validation_pairs(open_dataset(pairs(tmp_path / "other", "abcde")), None, run)[1]


def test_swapped_folders_are_refused_with_a_way_past(tmp_path):
    for name, folder in (("Vis", "a"), ("Ir", "b")):
        shutil.copytree(shared(f"data/m3fd/{name}"), tmp_path / folder)
    assert open_dataset(write(tmp_path, {"data.yaml": "train: a\ntrain_ir: b"}), need_labels=False)
    with pytest.raises(DataError, match=r"look swapped.*check_swap: false"):
        open_dataset(write(tmp_path, {"data.yaml": "train: b\ntrain_ir: a"}), need_labels=False)
    assert open_dataset(write(tmp_path, {"data.yaml": "train: b\ntrain_ir: a\ncheck_swap: false"}), need_labels=False)


@pytest.mark.parametrize(
    "matrix",
    [[[2, 0, 30], [0, 2, 20], [0, 0, 1]], [[-1.9, 0.2, 150], [0.2, 1.9, 10], [0, 0, 1]]],
    ids=["plain", "turned"],
)
def test_what_the_labelled_camera_cannot_see_is_ignored(tmp_path, matrix):
    one_pair(tmp_path, {"rgb/1.png": np.zeros((144, 192), np.uint8), "labels/1.txt": BOX})
    sample, rig = open_dataset(tmp_path, labels_on="thermal").samples[0], Rig(matrix, (144, 192), (48, 64))
    placement = place(192, rig.rgb_size, rig.ir_size, rig)
    labels = sample.labels_on(placement)
    assert labels[:, 5].tolist() == [0, 1, 1, 1, 1] and len(sample.shapes_on(placement)) == 5
    ignored = np.zeros((144, 192), np.uint8)
    for x1, y1, x2, y2 in labels[1:, :4].round().astype(int):
        ignored[y1:y2, x1:x2] = 1
    seen = cv2.warpPerspective(np.ones((48, 64), np.uint8), np.array(matrix, float), (192, 144))
    assert ((seen | ignored) == 0).mean() < 0.02 and (seen & ignored).sum() < 0.25 * seen.sum()
    assert len(sample._replace(camera="rgb").labels_on(placement)) == 1
