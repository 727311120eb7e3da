"""Every way to detect takes the same keywords, and every command the same flags for them."""

import inspect
import re

import pytest

from rgbt_deploy import InputError, RGBTEngine, detect, evaluate, open_source
from rgbt_deploy.data.synthetic import write_scenes
from rgbt_deploy.training.settings import check_names
from tests.commands import run_command
from tests.scenes import frames

KEYWORDS = {"conf", "iou", "max_det", "classes", "agnostic", "multi_label"}
RGB, IR = frames(96, 128)


@pytest.fixture(scope="module")
def engine(onnx_file):
    with RGBTEngine(onnx_file, device="cpu") as engine:
        yield engine


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 2, 4, (96, 128))


@pytest.mark.parametrize("function", [RGBTEngine.infer, RGBTEngine.infer_batch, RGBTEngine.stream, detect, evaluate])
def test_the_keywords_are_explicit(function):
    assert inspect.signature(function).parameters.keys() >= KEYWORDS


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"max_dets": 5}, "no option max_dets. Write max_det"),
        ({"conf": 25}, "conf is 25"),
        ({"classes": "cat"}, "lacks"),
    ],
)
def test_a_wrong_keyword_is_refused_at_once(engine, data, wrong, message):
    with open_source(data.parent / "images/visible/val", data.parent / "images/thermal/val") as source:
        calls = {
            engine.infer: (RGB, IR),
            engine.infer_batch: ([], []),
            engine.stream: ([],),
            detect: (engine, source),
            evaluate: (engine, data),
        }
        for function, arguments in calls.items():
            with pytest.raises(InputError, match=message):
                function(*arguments, **wrong)


def test_an_unknown_keyword_is_also_a_type_error(engine):
    with pytest.raises(TypeError):
        engine.infer(RGB, IR, confidence=0.5)


def test_validation_can_keep_to_some_classes(engine, data):
    whole, cars = evaluate(engine, data, max_det=1000), evaluate(engine, data, classes="car", max_det=1000)
    assert cars.classes == {"car": whole.classes["car"]} and len(whole.classes) > 1


@pytest.mark.parametrize("command", ["predict", "val", "bench", "label"])
def test_commands_group_the_same_engine_flags(command, capsys):
    assert run_command(command, "--help") == 0
    section = capsys.readouterr().out.partition("\nEngine:\n")[2].partition("\n\n")[0]
    flags = set(re.findall(r"^  (--[\w-]+)", section, re.MULTILINE))
    assert flags == {
        "--device",
        "--backend",
        "--imgsz",
        "--rig",
        "--thermal-range",
        "--invert",
        "--ir-bits",
        "--modality",
    }


@pytest.mark.parametrize(("typed", "meant"), [("epoch", "epochs"), ("mosiac", "mosaic"), ("optimiser", "optimizer")])
def test_a_slip_gets_a_suggestion(typed, meant):
    with pytest.raises(InputError, match=f"Write {meant}"):
        check_names([typed])


@pytest.mark.parametrize("typed", ["clip", "gain", "speed", "shear", "flipud", "patience", "lrf", "resume"])
def test_another_word_gets_the_list_and_no_suggestion(typed):
    with pytest.raises(InputError, match="Use: model, weights"):
        check_names([typed])
