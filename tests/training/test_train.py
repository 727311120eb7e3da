import csv
import os
import resource
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import numpy as np
import pytest
import torch

from rgbt_deploy import (
    BackendError,
    DataError,
    InputError,
    RGBTEngine,
    RGBTError,
    Rig,
    ThermalMapping,
    evaluate,
    export,
    load_model,
    save_model,
    train,
)
from rgbt_deploy.data.synthetic import CLASS_NAMES, make_scene
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.training.devices import choose_device
from rgbt_deploy.training.launch import start_run
from rgbt_deploy.training.recipes import read_recipe, shipped_recipes
from tests.commands import run_command
from tests.datasets import BOX, write
from tests.models import lively_model
from tests.shared import shared

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def weights_of(path):
    return torch.load(path, weights_only=True)["weights"]


def test_the_command_writes_a_run_that_describes_itself(scenes, tmp_path, capsys):
    arguments = ["--data", scenes, "--weights", shared("weights/yolo11n_coco.pt"), "--imgsz", 64, "--batch", 4]
    arguments += ["--epochs", 2, "--set", "scale=0.2", "flip=0", "--output", tmp_path, "--device", "cpu"]
    assert run_command("train", *arguments) == 0
    printed = capsys.readouterr().out
    assert "train: 8 pairs" in printed and "92 layers copied, 7 adapted, 0 left" in printed and "AGPL-3.0" in printed
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["1", "2"] and float(rows[1]["box"]) > 0
    assert all(cv2.imread(str(tmp_path / name)) is not None for name in ("curves.png", "batch.jpg"))
    assert read_recipe(tmp_path / "settings.yaml")["scale"] == 0.2
    assert evaluate(tmp_path / "last.pt", scenes).ap == pytest.approx(float(rows[1]["ap"]), abs=1e-3)

    with RGBTEngine(export(tmp_path / "best.pt", format="onnx").files["onnx"]) as engine:
        spec = engine.spec
        assert (spec.size, spec.frame_size, spec.class_names) == ((64, 64), (48, 64), CLASS_NAMES)
        assert "yolo11n_coco.pt" in spec.origin.source and "AGPL-3.0" in spec.origin.licence
        assert len(engine.infer(None, make_scene(0).ir, conf=0)) > 0

    before = (tmp_path / "best.pt").read_bytes()
    assert run_command("train", *arguments) == 2 and "already holds a run" in capsys.readouterr().err
    assert run_command("train", *arguments, "--resume") == 0 and "has finished" in capsys.readouterr().out
    assert run_command("train", "--resume", tmp_path, "--epochs", 3) == 2 and "epochs is 3" in capsys.readouterr().err
    assert (tmp_path / "best.pt").read_bytes() == before


@pytest.mark.parametrize(("fusion", "ir_channels"), [(f, c) for f in FUSIONS for c in (1, 3) if (f, c) != ("rgb", 3)])
def test_every_mode_trains_exports_and_reads_its_sensors(quick, tmp_path, fusion, ir_channels):
    run = train(f"yolo11n-{fusion}", **quick, ir_channels=ir_channels, output=tmp_path, weight_decay=0)
    model = load_model(run.best)
    assert all(layer.bias.any() for name, layer in model.named_modules() if name.endswith("stages.0.0.bn"))
    rgb, ir = make_scene(0, (48, 64))[:2]
    with RGBTEngine(export(run.best, format="onnx").files["onnx"]) as engine:
        both = engine.predictions(rgb, ir)
        moved = {"rgb": engine.predictions(255 - rgb, ir), "ir": engine.predictions(rgb, 255 - ir)}
    assert {name for name, found in moved.items() if not np.array_equal(found, both)} == set(model.config.inputs)
    assert model.spec.missing_sensor == (fusion not in ("rgb", "ir"))


@pytest.mark.parametrize(("main", "preset"), [("ir", "mcf-adam"), ("rgb", "mcf-sgd"), ("ir", "mcf-sgd-short")])
def test_mcf_starts_as_its_source_and_leaves_it_bit_identical(quick, tmp_path, main, preset):
    source = lively_model(main, class_names=CLASS_NAMES)
    save_model(source, tmp_path / "source.pt")
    arguments = {**quick, "config": preset, "weights": tmp_path / "source.pt"}
    found = weights_of(train(**arguments, output=tmp_path / "run").last)
    frozen = {name.replace("main.", "trunk."): tensor for name, tensor in found.items() if not name.startswith("aux.")}
    torch.testing.assert_close(frozen, source.state_dict(), atol=0, rtol=0)
    assert all(found[f"aux.{name}.zero.weight"][..., 0, 0].any() for name in ("image", "joins.0", "joins.2"))

    untrained = load_model(train(**arguments, lr=0, warmup_bias_lr=0, output=tmp_path / "still").last)
    frames = torch.rand(1, 3, 64, 64), torch.rand(1, 1, 64, 64)
    assert torch.equal(untrained(*frames), source(*frames))


def test_a_killed_run_resumes_to_the_same_weights(scenes, tmp_path):
    def start(folder, *more):
        options = f"--imgsz 64 --batch 2 --epochs 4 --device cpu --set cache_gb=0.0001 --output {folder}".split()
        command = [sys.executable, "-m", "rgbt_deploy", "train", "--data", scenes, *options, *more]
        return subprocess.Popen(command, cwd=tmp_path, env=ONE_THREAD, stdout=subprocess.PIPE, text=True)

    with start("killed") as process:
        metrics = tmp_path / "killed/metrics.csv"
        while process.poll() is None and not (metrics.exists() and len(metrics.read_text().splitlines()) > 2):
            time.sleep(0.01)
        process.kill()
    with start("killed", "--resume") as resumed, start("whole") as whole:
        assert "Resuming killed after epoch" in resumed.communicate()[0] and "streamed" in whole.communicate()[0]
    for name in ("last.pt", "best.pt"):
        found, expected = (weights_of(tmp_path / folder / name) for folder in ("killed", "whole"))
        torch.testing.assert_close(found, expected, atol=0, rtol=0)


TWO_PROCESSES = """
import os, sys, torch
from rgbt_deploy import train
from rgbt_deploy.training.loop import Loop

def run(self, *arguments, run=Loop.run):
    run(self, *arguments)
    torch.save((dict(self.model.named_parameters()), self.feed.render()[1]), f"rank{os.environ['RANK']}.pt")

Loop.run = run
train(data=sys.argv[1], epochs=2, batch=4, imgsz=64, device="cpu")
"""


def test_two_processes_see_different_pairs_and_keep_the_same_weights(scenes, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
        "script.py",
    ]
    subprocess.run([sys.executable, *launch, scenes], cwd=tmp_path, env=ONE_THREAD, check=True, timeout=600)
    (first, targets), (second, others) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert len(targets) == 2 and not torch.equal(targets, others)
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["train1"]
    assert weights_of(tmp_path / "runs/train1/best.pt").keys() >= first.keys()


def test_streaming_starts_no_process_so_nothing_depends_on_fork_or_copies_the_cache(quick, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "fork", raising=False)
    monkeypatch.delattr("multiprocessing.process.BaseProcess.start")
    threads = threading.active_count()
    assert train(**quick, cache_gb=0, output=tmp_path).best.exists() and threading.active_count() == threads


def test_divergence_stops_the_run_and_leaves_a_good_checkpoint(quick, tmp_path):
    with pytest.raises(RGBTError, match=r"not finite.*last\.pt"):
        train(**quick | {"epochs": 5}, lr=1e30, output=tmp_path)
    assert all(tensor.isfinite().all() for tensor in weights_of(tmp_path / "last.pt").values())


def test_an_unaligned_16_bit_dataset_trains_and_the_model_keeps_its_rig(quick, tmp_path):
    rig, mapping = Rig([[1.2, 0, 20], [0, 1.2, 4], [0, 0, 1]], (72, 128), (48, 64)), ThermalMapping("fixed", 7000, 7300)
    rig.save(tmp_path / "rig.json")
    for n in range(3):
        frames = make_scene(n, (72, 128)).rgb, make_scene(n, (48, 64)).ir + np.uint16(7000)
        write(tmp_path / "data", {f"rgb/{n}.png": frames[0], f"ir/{n}.png": frames[1], f"labels/{n}.txt": BOX})
    arguments = quick | {"data": tmp_path / "data", "output": tmp_path / "run", "thermal": mapping, "canvas": "thermal"}
    with pytest.raises(DataError, match=r"rgb/0\.png.*rgbt-register"):
        train(**arguments)
    with pytest.raises(DataError, match="which camera"):
        train(**arguments, rig=rig)
    write(tmp_path, {"data/data.yaml": "rig: ../rig.json\nlabels_on: thermal"})
    run = train(**arguments, drop_sensor=0)
    spec = load_model(run.best).spec
    assert (spec.rig, spec.thermal, spec.canvas, spec.frame_size) == (rig, mapping, "thermal", (48, 64))
    assert not spec.missing_sensor and "split.json" in evaluate(run.best, tmp_path / "data").notes[-1]


@pytest.mark.skipif(torch.cuda.is_available() or os.name == "nt", reason="needs a CPU-only torch and a shell script")
def test_a_cpu_only_torch_beside_a_gpu_is_an_error_unless_the_cpu_was_asked_for(tmp_path, monkeypatch):
    write(tmp_path, {"nvidia-smi": "#!/bin/sh\necho 'GPU 0: NVIDIA RTX'"}).joinpath("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(BackendError, match=r"pip install.*--device cpu"):
        choose_device("auto")
    assert choose_device("cpu").type == "cpu"


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with a GPU")
@pytest.mark.filterwarnings("error:Training goes on without a CUDA graph")
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_cuda_graph_trains_as_eager_steps_do(quick, tmp_path, optimizer, real_gpu):
    # Not `train`, which needs pydantic: a machine with a GPU may lack it.
    settings = {"data": str(quick["data"]), "imgsz": 64, "batch": 4, "epochs": 8, "optimizer": optimizer, "lr": 1e-4}
    graph, eager = (
        start_run(settings | {"amp": False, "cuda_graph": on}, tmp_path / str(on), "cuda", quiet=True).history
        for on in (True, False)
    )
    assert [row["class"] for row in graph] == pytest.approx([row["class"] for row in eager], rel=0.1)


def test_weights_are_fetched_by_their_hugging_face_name(checkpoint, tmp_path):
    pytest.importorskip("huggingface_hub")
    content = checkpoint.read_bytes()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path == "/owner/models/resolve/main/best.pt" else 404)
            for header in (("ETag", '"1"'), ("X-Repo-Commit", "a" * 40), ("Content-Length", len(content))):
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    code = """
from rgbt_deploy import RGBTEngine, export, load_model
from rgbt_deploy.cli import bench, common, info

name = "hf://owner/models/best.pt"
assert load_model(name).spec.model == "yolo11n-mid-p3"
assert str(export(name, format="onnx", imgsz=64).files["onnx"]) == "best.onnx"
for command, arguments in ((info, [name]), (bench, ["--weights", name, "--imgsz", "64", "--runs", "1"])):
    try:
        common.run(command.command, arguments)
    except SystemExit as exit:
        assert not exit.code
print(RGBTEngine(name, device="cpu").path)
"""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        kept = {name: value for name, value in ONE_THREAD.items() if not name.startswith("HF_")}
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        found = subprocess.run(
            [sys.executable, "-c", code], env=kept | hub, cwd=tmp_path, capture_output=True, text=True
        )
        server.shutdown()
    assert (tmp_path / found.stdout.splitlines()[-1]).read_bytes() == content and not found.returncode, found.stderr


def test_every_shipped_recipe_reads():
    recipes = {name: read_recipe(name) for name in shipped_recipes()}
    assert len(recipes) > 3
    assert [recipes["llvip-mcf"][key] for key in ("optimizer", "lr", "warmup_epochs", "main")] == [
        "adam",
        0.001,
        1,
        "ir",
    ]


def test_a_recipe_as_people_type_it(tmp_path):
    text = "\ufeffbase: mcf-sgd\r\nlr: 1e-3\r\nepochs: 5.0\r\namp: No\r\noptimizer: AdamW\r\nthermal: {invert: yes}\r\n"
    recipe = read_recipe(write(tmp_path, {"a.yaml": text}) / "a.yaml")
    assert [recipe[key] for key in ("lr", "epochs", "amp", "optimizer", "model")] == [0.001, 5, False, "adamw", "mcf"]
    assert recipe["thermal"] == {"invert": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "no setting 'epoch'. Write epochs"),
        ("epochs: 0", "whole number from 1"),
        ("lr: 0,001", "lr is '0,001'"),
        ("flip: 50", "from 0 to 1"),
        ("batch: [1]", "one value"),
        ("thermal: hot", "thermal must be"),
        ("base: a.yaml", "lead back"),
        ("version: 2", "Upgrade"),
    ],
)
def test_a_wrong_recipe_names_the_key(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.yaml: .*{message}"):
        train(config=write(tmp_path, {"a.yaml": text}) / "a.yaml")


def test_a_height_and_width_are_kept_or_refused(quick, tmp_path):
    with pytest.raises(InputError, match="which gives 96x128"):
        train(**quick | {"imgsz": [128, 128]}, output=tmp_path)
    assert load_model(train(**quick | {"imgsz": (96, 128)}, output=tmp_path).best).spec.train_size == 128


def test_a_run_that_is_interrupted_before_its_first_checkpoint_can_start_again(quick, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rgbt_deploy.training.loop.save_model", interrupt)
        train(**quick, output=tmp_path)
    assert train(**quick, output=tmp_path).best.exists()


def test_a_full_disk_and_a_latin_1_name_end_in_no_traceback(tmp_path):
    names = [os.fsdecode(b"caf\xe9"), "b", "c"]
    write(tmp_path, {f"data/{sensor}/{name}.png": None for sensor in ("rgb", "ir") for name in names})
    write(tmp_path, {f"data/labels/{name}.txt": BOX for name in names})
    options = ["--data", "data", "--imgsz", "64", "--batch", "2", "--epochs", "1", "--device", "cpu", "--output", "run"]
    done = subprocess.run(
        [sys.executable, "-m", "rgbt_deploy", "train", *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "Cannot write run/last.pt" in done.stderr
    trained = train(
        data=tmp_path / "data", imgsz=64, batch=2, epochs=1, device="cpu", output=tmp_path / "run", quiet=True
    )
    assert "split.json" in evaluate(trained.best, tmp_path / "data").notes[-1]
