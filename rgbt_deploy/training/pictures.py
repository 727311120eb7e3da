"""What a run draws: an augmented batch, and its curves."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from rgbt_deploy.evaluation.plots import figure
from rgbt_deploy.frames.draw import draw_boxes
from rgbt_deploy.frames.images import write_image
from rgbt_deploy.tasks.rows import BOX, LABEL_CLASS, is_region
from rgbt_deploy.training.feed import Batch
from rgbt_deploy.training.runs import Row

_SHOWN = 8


def draw_batch(path: Path, batch: Batch, class_names: Sequence[str]) -> None:
    """Pairs side by side, two to a row."""
    inputs, targets = batch
    count = len(targets)
    cells = []
    for index in range(0, count, math.ceil(count / _SHOWN)):
        labels = targets[index].cpu().numpy()
        labels = labels[~is_region(labels)]
        class_ids = labels[:, LABEL_CLASS]
        captions = [class_names[int(class_id)] for class_id in class_ids]
        frames = [(x[index].expand(3, -1, -1).flip(0) * 255).round().byte().cpu().numpy() for x in inputs.values()]
        drawn = [draw_boxes(frame.transpose(1, 2, 0), labels[:, BOX], class_ids, captions) for frame in frames]
        cells.append(cv2.copyMakeBorder(np.hstack(drawn), 4, 4, 4, 4, cv2.BORDER_CONSTANT, value=(255,) * 3))
    if len(cells) % 2:
        cells.append(np.full_like(cells[0], 255))
    write_image(path, np.vstack([np.hstack(cells[start : start + 2]) for start in range(0, len(cells), 2)]))


def draw_curves(path: Path, history: list[Row], losses: Sequence[str]) -> None:
    with figure(path, 2) as panels:
        for axes, title, names in zip(panels, ("training loss", "validation"), (losses, ("ap50", "ap"))):
            for name in names:
                rows = [row for row in history if name in row]
                axes.plot([row["epoch"] for row in rows], [row[name] for row in rows], ".-", label=name)
            axes.set(title=title, xlabel="epoch", ylim=(0, None))
            axes.legend()
