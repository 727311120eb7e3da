"""Targets, losses, and each task from its dataset to its export's score."""

import json

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.task_scenes import FLIP, write_task_scenes
from rgbt_deploy import DataError, evaluate, load_model, train
from rgbt_deploy.nn.tasks.pose import Pose
from rgbt_deploy.nn.tasks.segment import Segment
from rgbt_deploy.spec.model import Keypoints, ModelSpec, Port
from rgbt_deploy.tasks import TASKS
from rgbt_deploy.tasks.labels import Shape
from rgbt_deploy.tasks.segment import MASK_SIDE
from rgbt_deploy.training.augment import plan_batch
from rgbt_deploy.training.frames import Shard
from rgbt_deploy.training.losses import loss_for
from rgbt_deploy.training.render import render_host
from rgbt_deploy.training.settings import Settings
from tests.commands import run_command

CORNERS = np.float32([[30, 20], [90, 30], [40, 70]])
PLAIN = Settings(brightness=0, hue=0, saturation=0, rotate=20, flip_vertical=0.3)


def augmented(task, picture, shape, keypoints=None):
    """Each object of a batch of mosaics of one frame: the picture that it is in, and its target."""
    spec = ModelSpec("m", ("a",), (Port("rgb", 3),), TASKS[task].outputs(1, keypoints), task, keypoints)
    labels = [np.float32([[25, 15, 95, 75, 0, 0]])]
    shard = Shard(picture[None], np.array([[0, 0, 128, 96]]), labels, np.array([[0.0, 255]]), [[shape]])
    plan = plan_batch(np.random.default_rng(0), PLAIN, spec, shard, np.zeros(24, int), True)
    pictures = render_host(shard.pixels, plan, spec.inputs)["rgb"].numpy()
    found = [(image, target) for image, targets in zip(pictures, plan.targets) for target in targets if not target[5]]
    assert len(found) > 20
    return found


def test_mask_targets_follow_the_pixels():
    picture = cv2.fillPoly(np.zeros((96, 128, 3), np.uint8), [CORNERS.astype(np.int32)], (255, 255, 255))
    agreement = []
    for image, target in augmented("segment", picture, Shape(np.c_[CORNERS + 0.5, np.zeros(3)])):
        xs, ys = (target[:2] + (np.arange(MASK_SIDE)[:, None] + 0.5) / MASK_SIDE * (target[2:4] - target[:2])).T
        painted = image[0][np.ix_(ys.astype(int), xs.astype(int))] > 0.6
        agreement.append(np.mean(painted == (target[6:].reshape(painted.shape) > 0.5)))
    assert min(agreement) > 0.9 and np.mean(agreement) > 0.975


@pytest.mark.parametrize("flip", [(0, 2, 1), None])
def test_keypoints_follow_the_pixels_and_swap_in_a_mirror(flip):
    picture = np.zeros((96, 128, 3), np.uint8)
    for corner, colour in zip(CORNERS.astype(int).tolist(), 255 * np.eye(3)):
        cv2.circle(picture, corner, 4, colour.tolist(), -1)
    swapped, hidden = 0, 0
    for image, target in augmented("pose", picture, Shape(np.c_[CORNERS + 0.5, np.ones(3)]), Keypoints(3, 3, flip)):
        points = target[6:].reshape(3, 3)
        assert np.linalg.det(points[1:, :2] - points[0, :2]) > 0, "left stays left"
        colours = {index: image[:, int(y), int(x)] for index, (x, y, shown) in enumerate(points) if shown}
        assert all(colour.max() > 0.9 and (colour.argmax() == 0) == (index == 0) for index, colour in colours.items())
        swapped, hidden = (
            swapped + any(colour.argmax() != index for index, colour in colours.items()),
            hidden + 3 - len(colours),
        )
    assert hidden and bool(swapped) == bool(flip)


def head_and_assignment(kind, columns, **options):
    torch.manual_seed(0)
    head = kind(8, 8, classes=1, strides=(8, 16), **options)
    loss = loss_for(head, kind.__name__.lower())
    loss.start_fresh()
    outputs = head(torch.randn(2, 8, 8, 12), torch.randn(2, 8, 4, 6))
    boxes = torch.tensor(
        [[[8, 4, 36, 32, 0, 0], [40, 30, 68, 58, 0, 0]], [[50, 8, 78, 36, 0, 0], [0, 0, 0, 0, 0, 1.0]]]
    )
    targets = torch.cat([boxes, columns(boxes)], 2)
    _, slot, quality = loss.detection.assigned(outputs[0], boxes)
    positives = [(image, anchor, targets[image, slot[image, anchor]]) for image, anchor in quality.nonzero()]
    assert len(positives) > 10
    return loss(outputs, targets), outputs[1], positives


def test_the_mask_loss_is_the_mean_bce_over_each_box():
    terms, (maps, prototypes), positives = head_and_assignment(
        Segment, lambda _: torch.rand(2, 2, MASK_SIDE**2).round(), mask_width=8
    )
    coefficients = torch.cat([level.flatten(2) for level in maps], 2)
    enlarged, losses = functional.interpolate(prototypes, scale_factor=4, mode="bilinear"), []
    for image, anchor, target in positives:
        x1, y1, x2, y2 = target[:4].int()
        logits = torch.einsum("k,kyx->yx", coefficients[image, :, anchor], enlarged[image, :, y1:y2, x1:x2])
        losses.append(functional.binary_cross_entropy_with_logits(logits.flatten(), target[6:]))
    torch.testing.assert_close(terms[3], 7.5 * torch.stack(losses).mean())


@pytest.mark.parametrize("values", [2, 3])
def test_the_pose_loss_follows_its_formula(values):
    def columns(boxes):
        places = boxes[:, :, None, :2] + 28 * torch.rand(2, 2, 4, 2)
        return torch.cat([places, torch.tensor([1.0, 0, 1, 1])[:, None].expand(2, 2, 4, 1)], 3).flatten(2)

    terms, maps, positives = head_and_assignment(Pose, columns, keypoints=Keypoints(4, values))
    raws, losses = torch.cat([level.flatten(2) for level in maps], 2), []
    for image, anchor, target in positives:
        stride, (row, column) = (8, divmod(int(anchor), 12)) if anchor < 96 else (16, divmod(int(anchor) - 96, 6))
        raw, truth = raws[image, :, anchor].view(4, values), target[6:].view(4, 3)
        distances = ((2 * raw[:, :2] + torch.tensor([column, row])) * stride - truth[:, :2]).norm(dim=1)
        location = (1 - torch.exp(-(distances**2) / (8 * 0.25**2 * 28 * 28)))[truth[:, 2] > 0].mean()
        seen = functional.binary_cross_entropy_with_logits(raw[:, 2], truth[:, 2]) if values == 3 else torch.zeros(())
        losses.append(torch.stack([12 * location, seen]))
    torch.testing.assert_close(terms[3:], torch.stack(losses).mean(0))


@pytest.mark.parametrize(("task", "figure"), [("segment", "box_ap"), ("pose", "box_ap"), ("classify", "top1")])
def test_each_task_trains_and_validates(task, figure, tmp_path):
    data, name = write_task_scenes(tmp_path, task, 4, 3, (48, 64)), f"yolo11n-early{TASKS[task].suffix}"
    run = train(name, data, epochs=1, batch=4, imgsz=64, output=tmp_path / "run", quiet=True)
    assert np.isfinite(list(run.history[0].values())).all() and figure in (run.folder / "metrics.csv").read_text()
    spec = load_model(run.best).spec
    assert (spec.model, spec.keypoints) == (name, Keypoints(5, 3, FLIP) if task == "pose" else None)
    assert run_command("val", "--weights", run.best, "--data", data, "--json", tmp_path / "scores.json") == 0
    stored = json.loads((tmp_path / "scores.json").read_text())
    assert [stored[key] for key in ("ap", figure)] == pytest.approx([run.history[0][key] for key in ("ap", figure)])


def test_a_dataset_with_other_keypoints_is_refused(task_onnx, tmp_path):
    with pytest.raises(DataError, match=r"is for 17 keypoints, but .* is for 5 keypoints"):
        evaluate(task_onnx("pose"), write_task_scenes(tmp_path, "pose", 1, 1, (48, 64)))
