"""Training on drafts, on some of a dataset's pairs, and with layers frozen."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from rgbt_deploy import DataError, InputError, label, load_model, save_model, train
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.drafts import with_drafts
from rgbt_deploy.data.synthetic import CLASS_NAMES
from rgbt_deploy.training.recipes import read_recipe
from rgbt_deploy.training.settings import Settings, defaults_for
from tests.commands import run_command
from tests.datasets import BOX, write
from tests.models import narrow_model


def dataset_of(root, names, labels, **keys):
    files = {"data.yaml": json.dumps({"train": "rgb", "names": names, **keys})}
    for name, text in labels.items():
        files |= {f"rgb/{name}.png": np.full((48, 64), int(name), np.uint8), f"ir/{name}.png": None}
        files |= {} if text is None else {f"labels/{name}.txt": text}
    return write(root, files)


@pytest.mark.parametrize(
    ("keys", "options", "pairs"),
    [({}, {}, 3), ({}, {"unlabelled": "skip"}, 2), ({"unlabelled": "Skip"}, {}, 2)],
)
def test_a_pair_with_no_label_file_is_left_out_on_request(tmp_path, keys, options, pairs):
    root = dataset_of(tmp_path, ["a"], {"1": BOX, "2": "", "3": None}, **keys)
    assert len(open_dataset(root, **options).samples) == pairs
    with pytest.raises(DataError, match="Say skip or background"):
        open_dataset(root, unlabelled="drop")


def test_drafts_take_the_datasets_classes_and_give_way_to_its_own_pairs(tmp_path):
    own = open_dataset(dataset_of(tmp_path / "own", ["car", "people"], {"1": BOX}))
    rows = "".join(f"{number} 0.5 0.5 0.2 0.2\n" for number in range(4))
    names = ["person", "kite", "car", "unsure"]
    drafts = open_dataset(dataset_of(tmp_path / "drafts", names, {"1": rows, "2": rows}, ignore=["unsure"]))
    first, added = with_drafts(own, drafts).splits["train"]
    assert first.rgb == own.samples[0].rgb and added.rgb.endswith("drafts/rgb/2.png")
    assert added.labels[:, 4:].tolist() == [[1, 0], [0, 0], [-1, 1]]
    with pytest.raises(DataError, match="no class kite, so its pairs would teach that as background"):
        with_drafts(drafts, own)


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    model = narrow_model("yolo11n", "rgb")
    model.spec = replace(model.spec, class_names=CLASS_NAMES, train_size=64)
    save_model(model, path := tmp_path_factory.mktemp("single") / "single.pt")
    return path


def test_drafts_are_trained_on_and_only_real_labels_give_accuracy(single, scenes, tmp_path, capsys):
    images = shutil.copytree(scenes.parent / "images", tmp_path / "images")
    for file in images.glob("*/train/*"):
        file.write_bytes(file.read_bytes() + b"\0")  # other files, as of another recording
    drafted = label(single, images / "visible", images / "thermal", tmp_path / "drafts")
    arguments = "--weights", single, "--epochs", 1, "--batch", 4, "--device", "cpu"

    assert run_command("train", *arguments, "--data", drafted.data, "--output", tmp_path / "alone") == 0
    assert "(agreement)" in capsys.readouterr().out
    assert (
        run_command("train", *arguments, "--data", scenes, "--drafts", drafted.data, "--output", tmp_path / "mix") == 0
    )
    printed = capsys.readouterr().out
    assert "train: 16 pairs" in printed and "Its other 2 are in" in printed and "agreement" not in printed
    stored = read_recipe(tmp_path / "mix/settings.yaml")
    assert (stored["batch"], stored["average"], stored["black_hot"]) == (4, 0.25, 0.15)
    assert len(json.loads((tmp_path / "mix/split.json").read_text())["train"]) == 8


@pytest.mark.parametrize(
    ("freeze", "kept", "trained"),
    [
        ("early", ("rgb.", "ir."), ("reduce.", "trunk.stages.")),
        ("backbone", ("rgb.", "ir.", "trunk.stages.", "trunk.context."), ("reduce.", "trunk.top_down.")),
        ("neck", ("rgb.", "ir.", "trunk."), ("reduce.", "head.")),
    ],
)
def test_frozen_layers_keep_their_weights_and_statistics(quick, tmp_path, freeze, kept, trained):
    save_model(narrow_model("yolo11n"), tmp_path / "start.pt")
    before = load_model(tmp_path / "start.pt").state_dict()
    after = load_model(train(**quick, weights=tmp_path / "start.pt", freeze=freeze, output=tmp_path / "run").last)
    changed = [name for name, x in after.state_dict().items() if not torch.equal(x, before[name])]
    assert not [name for name in changed if name.startswith(kept)]
    assert all(any(name.startswith(part) and "conv.weight" in name for name in changed) for part in trained)


@pytest.mark.parametrize(("freeze", "message"), [("backbone", "Pass --weights"), (10, "'early', 'backbone' or 'neck'")])
def test_a_freeze_that_makes_no_sense_is_refused(quick, freeze, message):
    with pytest.raises(InputError, match=message):
        train(**quick, freeze=freeze)


def test_the_defaults_for_few_pairs_apply_only_to_fine_tuning_on_few():
    tuning = Settings(weights="coco.pt")
    assert defaults_for(tuning, 1000, 4, False).keys() == {"batch", "final_lr", "average", "mosaic", "shift"}
    assert "batch" not in defaults_for(tuning, 100, 16, False)
    for settings, pairs in ((tuning, 1001), (Settings(), 100), (replace(tuning, optimizer="sgd"), 100)):
        assert defaults_for(settings, pairs, 1, True) == {}
