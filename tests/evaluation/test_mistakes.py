import json
import shlex

import cv2
import numpy as np
import pytest

from rgbt_deploy import RGBTEngine, evaluate
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.evaluation.metrics import Tally
from tests.commands import run_command
from tests.scenes import iou_matrix
from tests.shared import msrs_dataset, shared


def test_each_class_gets_the_conf_of_its_own_best_f1():
    boxes = [[x, 0, x + 10, 10] for x in range(0, 80, 20)]
    labels = np.array([[*boxes[0], 0, 0], [*boxes[1], 1, 0], [*boxes[2], 1, 1]], np.float32)
    found = np.column_stack([[boxes[i] for i in (0, 3, 1, 3, 2)], [0.905, 0.695, 0.305, 0.095, 0.8], [0, 0, 1, 1, 1]])
    tally = Tally(["a", "b"])
    verdict = tally.add(found, labels)
    assert verdict.false.tolist() == [False, True, False, True, False]
    assert verdict.found_at.tolist() == [0.905, 0.305, 0]
    assert [scores.conf for scores in tally.scores().classes.values()] == [0.8, 0.2]


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    """Real pairs with one label removed, and one added in the sky."""
    data = msrs_dataset(tmp_path_factory.mktemp("spoilt"), every=16)
    (data / "classes.txt").write_text("person\nbicycle\ncar\n")
    with RGBTEngine(shared("weights/best.pt")) as engine:
        sample = max(open_dataset(data).samples, key=lambda sample: engine.infer(*sample.frames()).scores.max())
        surest = engine.infer(*sample.frames()).boxes[:1]
    file = data / "labels" / (sample.rgb.rpartition("/")[2][:-3] + "txt")
    lines = file.read_text().strip().splitlines()
    del lines[iou_matrix(surest, sample.labels[:, :4]).argmax()]
    file.write_text("\n".join([*lines, "0 0.5 0.15 0.9 0.3"]))
    return data, sample.rgb, surest[0]


def test_the_worst_mistakes_are_listed_and_drawn(spoilt, tmp_path, capsys):
    data, file, surest = spoilt
    arguments = "--weights", shared("weights/best.pt"), "--data", data, "--split", "all"
    assert run_command("val", *arguments, "--json", tmp_path / "s.json", "--output", tmp_path) == 0
    scores = json.loads((tmp_path / "s.json").read_text())
    assert scores["misses"][0] == {"file": file, "label": "person", "box": [32, 0, 608, 144], "score": 0}
    assert scores["false_alarms"][0]["box"] == pytest.approx(surest, abs=0.1)
    for name in ("misses", "false_alarms"):
        sheet = cv2.imread(str(tmp_path / f"{name}.jpg"))
        assert sheet[:176, :352].std() > 10 and len(sheet) == 194 * -(-len(scores[name]) // 4)

    typed = shlex.split(capsys.readouterr().out.partition("Each class's best F1: ")[2].splitlines()[0])
    assert run_command("val", *arguments, *typed, "--json", tmp_path / "kept.json") == 0
    kept = evaluate(shared("weights/best.pt"), data, split="all", conf=scores["class_conf"])
    assert json.loads((tmp_path / "kept.json").read_text())["ap"] == kept.ap < scores["ap"]
    assert len(kept.misses) == len(scores["misses"]) and not any(miss.score for miss in kept.misses)
