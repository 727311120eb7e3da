"""A task from outside the package, which gives each object's distance. It touches only the table of tasks."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from rgbt_deploy import Detections, RGBTEngine, build_model, evaluate, export, train
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.data.synthetic import make_scene, write_scenes
from rgbt_deploy.errors import ModelFileError
from rgbt_deploy.nn.heads import flatten_levels
from rgbt_deploy.nn.tasks.shapes import ShapeHead, ShapeNetwork
from rgbt_deploy.nn.wiring import Layer
from rgbt_deploy.tasks import TASKS
from rgbt_deploy.tasks.base import Task
from rgbt_deploy.tasks.labels import Shape, ShapeReader, yolo_box
from rgbt_deploy.tasks.rows import LABEL_COLUMNS
from rgbt_deploy.training.losses.shapes import ShapeLoss

DISTANCE = 0.75  # of every object


@dataclass(frozen=True, eq=False)
class Distances(Detections):
    distances: np.ndarray


class DistanceReader(ShapeReader):
    def line(self, fields, file, where):
        return yolo_box(fields[:5], file, where)._replace(shape=Shape(np.float32([[0, 0, fields[5]]])))

    def record(self, box, file):
        return Shape(np.float32([[0, 0, box.record[0]["distance"]]]))


class DistanceHead(ShapeHead):
    def forward(self, *maps):
        found, distances = super().forward(*maps), flatten_levels(self.extras(maps))
        return (found, distances) if self.training else torch.cat([found, distances], 1)


class DistanceNetwork(ShapeNetwork):
    def head(self, family, config, streams):
        return Layer(DistanceHead, extra_rows=1, **super().head(family, config, streams).options)


class DistanceLoss(ShapeLoss):
    shape_names = ("distance",)

    def sums(self, outputs, targets, slot, positive):
        errors = outputs[:, 0] - targets[..., LABEL_COLUMNS].gather(1, slot)
        return (errors.square() * positive).sum()[None]


class DistanceTask(Task):
    name = "distance"
    suffix = "-dist"
    network = f"{__name__}:DistanceNetwork"
    loss = f"{__name__}:DistanceLoss"
    shape_reader = DistanceReader

    def extra_rows(self, keypoints):
        return 1

    def result(self, spec, kept, placement, selection):
        return Distances.from_rows(kept.rows, placement, spec.class_names, kept.extras[:, 0].copy())

    def target_columns(self, keypoints):
        return 1

    def target(self, spec, shape, box, size, mirrored):
        return shape.points[0, 2:]

    def other_figures(self, matching, class_ids):
        return {"distance": matching.found.distances[:3].tolist()}


def test_a_new_task_trains_exports_runs_and_is_scored(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "distance", DistanceTask())
    data = write_scenes(tmp_path, 16, 2, (48, 64))
    for file in tmp_path.glob("labels/*/*.txt"):
        file.write_text(file.read_text().replace("\n", f" {DISTANCE}\n"))

    options = {"epochs": 8, "batch": 4, "imgsz": 64, "val_every": 8, "device": "cpu", "quiet": True}
    run = train("yolo11n-early-dist", data, output=tmp_path / "run", **options)
    assert run.history[-1]["distance"] < run.history[0]["distance"] / 2

    pair = make_scene(99, (48, 64))[:2]
    with RGBTEngine(run.last, device="cpu") as engine:
        *_, scores, distances = np.split(engine.predictions(*pair), [4, -1])
    with RGBTEngine(export(run.last, format="onnx").files["onnx"], device="cpu") as engine:
        found = engine.infer(*pair, conf=0)
        assert found.distances[0] == pytest.approx(distances[0, scores.max(0).argmax()], abs=1e-3)
        held_out = [sample.frames() for sample in open_dataset(data, task="distance").splits["val"]]
        best = [engine.infer(*frames, conf=0.001, multi_label=True).distances[:3] for frames in held_out]
        assert evaluate(engine, data).more["distance"] == pytest.approx(np.concatenate(best).mean())


def test_a_file_of_an_unknown_task_is_refused_by_its_name(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(TASKS, "distance", DistanceTask())
        path = export(build_model("yolo11n-rgb-dist"), format="onnx", imgsz=64, output=tmp_path).files["onnx"]
    with pytest.raises(ModelFileError, match="task is 'distance'"):
        RGBTEngine(path, device="cpu")
