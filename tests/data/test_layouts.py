import json
import subprocess
import sys

import numpy as np
import pytest

from rgbt_deploy import DataError
from rgbt_deploy.data.dataset import describe, open_dataset
from rgbt_deploy.data.splits import save_split, with_train_and_val
from tests.datasets import BOX, PIXELS, one_pair, voc, write
from tests.shared import shared


def named(dataset, stem):
    sample = next(sample for sample in dataset.samples if stem in sample.rgb)
    return [(dataset.class_names[int(row[4])], *row[:4]) for row in sample.labels.tolist() if not row[5]], sample


@pytest.mark.parametrize(
    ("name", "pairs", "stem", "thermal", "first"),
    [
        ("llvip", 4, "010001", "infrared/train/010001.jpg", ("person", 287, 428, 351, 662)),
        ("m3fd", 3, "00111", "Ir/00111.png", ("Car", 1, 380, 219, 498)),
        ("kaist", 3, "I01139", "V000/lwir/I01139.png", ("person", 173, 251, 233, 399)),
        ("vedai", 2, "00000057", "00000057_ir.png", ("car", 338, 36, 352, 52)),
    ],
)
def test_public_datasets_open_as_downloaded(name, pairs, stem, thermal, first):
    dataset = open_dataset(shared(f"data/{name}"))
    boxes, sample = named(dataset, stem)
    assert (len(dataset.samples), boxes[0]) == (pairs, first)
    assert sample.ir.endswith(thermal)
    assert sample.frames()[0].shape[:2] == sample.rgb_size


def test_the_papers_data_yaml_is_described():
    text = describe(open_dataset(shared("data/msrs/data.yaml")))
    assert "train: 234 pairs, visible 480x640" in text and "val: 65 pairs" in text and "bicycle: 21 boxes" in text


@pytest.mark.parametrize("labels", ["annotations", "annotations-xml-new"])
def test_kaist_groups_are_ignore_regions_and_small_people_are_not_reasonable(labels):
    boxes, sample = named(open_dataset(shared("data/kaist"), labels=labels), "I01139")
    assert len(boxes) == 4 and sample.labels[4].tolist() == [391, 241, 421, 271, -1, 1]
    boxes, _ = named(open_dataset(shared("data/kaist"), labels=labels, reasonable=True), "I01139")
    assert [box[4] - box[2] for box in boxes] == [148, 104]


def test_kaist_sets_give_the_split_and_unlabelled_frames_are_left_out(tmp_path):
    frames = ["set00/V000/{}/I00001", "set00/V000/{}/I00002", "set06/V000/{}/I00001"]
    write(tmp_path, {f"images/{frame.format(sensor)}.jpg": None for frame in frames for sensor in ("visible", "lwir")})
    label = "% bbGt version=3\nperson 24 12 16 24 0 0 0 0 0 0 0\n"
    write(tmp_path, {f"annotations/{name}_V000_I00001.txt": label for name in ("set00", "set06")})
    dataset = open_dataset(tmp_path)
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": 1, "test": 1}
    assert "1 pairs have no labels and are left out" in dataset.notes[0]


def test_vedai_labels_of_the_wrong_size_are_refused():
    with pytest.raises(DataError, match="outside the frame of 512x512"):
        open_dataset(shared("data/vedai"), labels="Annotations1024")


def flir(root):
    for number in (2, 3, 4):
        names = f"JPEGImages/FLIR_0000{number}_RGB.jpg", f"JPEGImages/FLIR_0000{number}_PreviewData.jpeg"
        write(root, dict.fromkeys([*names, f"AnnotatedImages/FLIR_0000{number}_PreviewData.jpeg"]))


def test_aligned_flir_with_voc_labels_and_its_lists(tmp_path):
    flir(tmp_path)
    write(tmp_path, {f"Annotations/FLIR_0000{n}_PreviewData.xml": voc(("car", *PIXELS)) for n in (2, 3, 4)})
    lists = {"align_train.txt": "FLIR_00002_PreviewData\nFLIR_00004_PreviewData\n"}
    dataset = open_dataset(write(tmp_path, lists | {"align_validation.txt": "FLIR_00003_PreviewData"}))
    (held,) = dataset.splits["val"]
    assert held.rgb.endswith("00003_RGB.jpg") and held.ir.endswith("JPEGImages/FLIR_00003_PreviewData.jpeg")
    assert len(dataset.splits["train"]) == 2 and held.labels.tolist() == [[*PIXELS, 0, 0]]


def test_coco_files_give_the_split_and_match_classes_by_name(tmp_path):
    flir(tmp_path)
    for split, numbers, names in (("train", (2, 4), ["person", "bicycle", "car"]), ("val", (3,), ["person", "car"])):
        images = [
            {"id": index, "file_name": f"FLIR_0000{n}_PreviewData.jpeg", "width": 64.0, "height": 48.0}
            for index, n in enumerate(numbers)
        ]
        boxes = [
            {"image_id": 0, "category_id": names.index("car") + 1, "bbox": [24, 12, 16, 24]},
            {"image_id": 0, "category_id": 1, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        ]
        categories = [{"id": index, "name": name} for index, name in enumerate(names, 1)]
        content = {"images": images, "annotations": boxes, "categories": categories}
        write(tmp_path, {f"coco_annotations/{split}.json": json.dumps(content)})
    dataset = open_dataset(tmp_path)
    assert dataset.class_names == ("person", "bicycle", "car")
    for split in ("train", "val"):
        assert dataset.splits[split][0].labels.tolist() == [[*PIXELS, 2, 0], [0, 0, 9, 9, 0, 1]]


@pytest.mark.parametrize(
    ("rgb", "ir", "label"),
    [
        ("rgb/1.png", "ir/1.png", "rgb/1.txt"),
        ("Vis/1.PNG", "Ir/1.jpg", "labels/1.txt"),
        ("train/images/a_rgb.png", "train/images/a_thermal.png", "train/labels/a.txt"),
        ("images/1.png", "images_ir/1.png", "labels/1.txt"),
        ("visible/IR_1.png", "infrared/IR_1.png", "labels/IR_1.txt"),
        ("rgb_data/1_co.png", "rgb_data/1_ir.png", "labels/1.txt"),
        ("Küche/visible/ü 1.png", "Küche/lwir/ü 1.png", "labels/Küche/ü 1.txt"),
    ],
)
def test_pairing_by_folder_or_suffix_whatever_the_parent_is_called(tmp_path, rgb, ir, label):
    root = write(tmp_path / "visible_and_ir" / "visible", {rgb: None, ir: None, label: BOX})
    (sample,) = open_dataset(root).samples
    assert (sample.rgb, sample.ir) == ((root / rgb).as_posix(), (root / ir).as_posix())
    assert sample.labels.tolist() == [[*PIXELS, 0, 0]]


@pytest.mark.parametrize("settings", ["train: cam0\ntrain_ir: cam1", "pairs: [cam0, cam1]"])
def test_pairing_stated_outright(tmp_path, settings):
    write(tmp_path, {"cam0/1.png": None, "cam1/1.png": None, "labels/1.txt": BOX, "data.yaml": settings})
    (sample,) = open_dataset(tmp_path).samples
    assert sample.ir.endswith("cam1/1.png") and len(sample.labels) == 1


@pytest.mark.parametrize("settings", [{}, {"data.yaml": "train: rgb"}])
def test_a_deleted_thermal_folder_stops_the_run(tmp_path, settings):
    with pytest.raises(DataError, match=r"no pairs.*rgb/1\.png has no frame of the other sensor"):
        open_dataset(write(tmp_path, {"rgb/1.png": None, "labels/1.txt": BOX, **settings}))


def test_every_bad_file_is_listed_at_once(tmp_path):
    write(tmp_path, {f"{sensor}/{n}.jpg": None for sensor in ("rgb", "ir") for n in range(4)})
    cut = (tmp_path / "ir/1.jpg").read_bytes()[:-20]
    write(tmp_path, {"ir/1.jpg": cut, "rgb/2.jpg": b"", "labels/3.txt": BOX + "0 1 2", "ir/7.jpg": None})
    with pytest.raises(DataError, match="4 problems") as error:
        open_dataset(tmp_path)
    for part in ("ir/1.jpg is cut off", "rgb/2.jpg", "3.txt, line 2", "ir/7.jpg has no frame"):
        assert part in str(error.value)


def test_labels_do_not_cross_splits(tmp_path):
    files = {
        f"{sensor}/{split}/{n}.png": None for sensor in ("rgb", "ir") for split in ("train", "val") for n in (1, 2)
    }
    dataset = open_dataset(write(tmp_path, files | {"labels/val/1.txt": BOX, "labels/train/2.txt": BOX}))
    assert [[len(sample.labels) for sample in dataset.splits[name]] for name in ("train", "val")] == [[0, 1], [1, 0]]


def test_disagreeing_label_sets_need_a_choice(tmp_path):
    one_pair(tmp_path, {"labels/rgb/1.txt": BOX, "labels/ir/1.txt": BOX})
    assert len(open_dataset(tmp_path).samples[0].labels) == 1
    write(tmp_path, {"labels/ir/1.txt": BOX + "0 0.1 0.1 0.1 0.1"})
    with pytest.raises(DataError, match=r"different labels.*--labels-on"):
        open_dataset(tmp_path)
    chosen = [open_dataset(tmp_path, labels_on=camera).samples[0] for camera in ("visible", "thermal")]
    assert [(sample.camera, len(sample.labels)) for sample in chosen] == [("rgb", 1), ("ir", 2)]


def test_pixel_labels_on_frames_of_two_sizes_need_their_camera(tmp_path):
    one_pair(tmp_path, {"rgb/1.png": np.zeros((96, 128), np.uint8), "labels/1.xml": voc(("car", *PIXELS))})
    assert open_dataset(tmp_path).samples[0].camera == "ir"  # by the size that the file states
    write(tmp_path, {"labels/1.xml": voc(("car", *PIXELS), size=(0, 0))})
    with pytest.raises(DataError, match="--labels-on"):
        open_dataset(tmp_path)


def test_an_exif_rotation_turns_the_frame_that_labels_refer_to(tmp_path):
    from PIL import Image

    one_pair(tmp_path, {"labels/1.txt": BOX}).joinpath("rgb/1.png").unlink()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (48, 64)).save(tmp_path / "rgb/1.jpg", exif=exif)
    (sample,) = open_dataset(tmp_path).samples
    assert sample.frames()[0].shape == (48, 64, 3) and sample.labels[0, :4].tolist() == PIXELS


def recordings(root, names):
    return write(root, {f"{top}/{name}.{end}": text for name in names for top, end, text in RECORDED})


RECORDED = ("rgb", "png", None), ("ir", "png", None), ("labels", "txt", BOX)


def test_a_made_split_keeps_recordings_whole_and_is_saved(tmp_path):
    root = recordings(tmp_path / "data", [f"drive{video}_{frame}" for video in range(5) for frame in range(6)])
    dataset = with_train_and_val(open_dataset(root))
    train, val = ({sample.rgb.rpartition("_")[0] for sample in dataset.splits[name]} for name in ("train", "val"))
    assert (len(train), len(val)) == (4, 1) and not train & val
    save_split(dataset, tmp_path / "split.json")
    grown = open_dataset(recordings(root, [f"drive9_{frame}" for frame in range(9)]))
    again = with_train_and_val(grown, tmp_path / "split.json")
    assert [sample.rgb for sample in again.splits["val"]] == [sample.rgb for sample in dataset.splits["val"]]


def test_one_recording_is_split_in_blocks_of_neighbours(tmp_path):
    dataset = with_train_and_val(open_dataset(recordings(tmp_path, range(100))))
    held = sorted(int(sample.rgb.rpartition("/")[2][:-4]) for sample in dataset.splits["val"])
    assert len(held) == 20 and len({number // 5 for number in held}) == 4 and len(dataset.splits["train"]) == 80


def test_datasets_and_evaluation_load_no_torch():
    code = "import sys, rgbt_deploy as r, rgbt_deploy.cli.demo; r.train, r.evaluate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_tiff_whose_tags_follow_a_large_picture_opens(tmp_path, dtype):
    counts = np.random.default_rng(0).integers(7000, 9000, (48, 64)).astype(dtype)
    write(tmp_path, {"rgb/1.png": None, "ir/1.tiff": counts, "labels/1.txt": BOX})
    assert np.array_equal(open_dataset(tmp_path).samples[0].frames()[1], counts)
