"""The manual's commands and snippets, run on small stand-ins for the files that they name."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

import rgbt_deploy
from benchmarks.task_scenes import write_task_scenes
from rgbt_deploy import export, save_model
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.synthetic import make_scene, write_scenes
from tests.commands import run_command
from tests.datasets import write
from tests.models import lively_model
from tests.shared import ROOT

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT_RUN = {"epochs": 1, "imgsz": 64, "batch": 4}
# These need hardware or minutes. Their options are parsed, and other tests run the like.
PARSED_ONLY = re.compile(r"/dev/video|rtsp://|--arch|--int8|rgbt-demo")


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    data = write_scenes(folder, 4, 6)
    data.write_text(data.read_text().replace(open_dataset(data).class_names[0], "person"))
    for name in ("LLVIP", "FLIR"):
        write_scenes(folder / name, 4, 2)
    names = open_dataset(data).class_names
    for name, fusion in (("best", "mid-p3"), ("yolo11n", "rgb"), ("yolo11x", "rgb")):
        model = lively_model(fusion, class_names=names)
        model.spec = replace(model.spec, train_size=96)
        save_model(model, folder / f"{name}.pt")
    export(folder / "best.pt", format="onnx")

    pictures = [make_scene(seed, (240, 320)).rgb for seed in range(0, 8, 2)]
    for camera, image in (("visible", "visible.jpg"), ("thermal", "thermal.png")):
        (folder / camera).mkdir()
        video = cv2.VideoWriter(str(folder / f"{camera}.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 1, (320, 240))
        for number, picture in enumerate(pictures):
            video.write(picture)
            frame = picture if camera == "visible" else 255 - cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
            for path in (folder / camera / f"{number}.png", folder / image):
                cv2.imwrite(str(path), frame)
        video.release()
    return folder


def run_line(line):
    words = shlex.split(re.sub(r"hf://\S+/", "", line), comments=True)  # a stand-in has the file's name
    if words[:3] == ["python", "-m", "rgbt_deploy"]:
        words = [f"rgbt-{words[3]}", *words[4:]]
    if not words or not words[0].startswith("rgbt-"):
        return
    if PARSED_ONLY.search(line):
        words.append("--help")
    elif words[0] == "rgbt-train":
        words += [f"--{name}={value}" for name, value in SHORT_RUN.items()]
    assert run_command(words[0].removeprefix("rgbt-"), *words[1:]) == 0, line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_commands_and_snippets_run(page, stand_ins, tmp_path, monkeypatch, no_gpu):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    if page.name == "tasks.md":
        write_task_scenes(".", "segment", 4, 6)
        shutil.copy("visible/0.png", "visible.png")
    if page.name == "walkthrough.md":
        shutil.copytree("visible", "pairs/visible")
        shutil.copytree("thermal", "pairs/thermal")
        write(Path("pairs/labels"), {f"{number}.txt": "0 0.5 0.5 0.2 0.4" for number in range(4)})
    train = rgbt_deploy.train
    monkeypatch.setattr(rgbt_deploy, "train", lambda *given, **named: train(*given, **named | SHORT_RUN), raising=False)
    names = {}
    for language, text in blocks(page):
        if language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_line(line)
        elif PARSED_ONLY.search(text):
            compile(text, page.name, "exec")
        else:
            exec(text, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
