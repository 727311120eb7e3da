"""The random choices of one batch, and its labels. This is host work on a few numbers; render.py moves the pixels.

Every picture is an affine view of a 2x2 sheet of frames: a mosaic, or one frame beside three blank ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.frames.margins import MAX_MARGINS
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.training.frames import Shard
from rgbt_deploy.training.settings import Settings
from rgbt_deploy.training.targets import with_shapes

MAX_TARGETS = 1024  # in one picture; a mosaic leaves out the frames that would exceed it
_LUMA = np.array([0.299, 0.587, 0.114])
_ABOUT_GREY = np.cross(np.eye(3), np.ones(3) / math.sqrt(3))


class Plan(NamedTuple):
    """Arrays, or the same as tensors. Channels are R, G, B, then thermal."""

    frames: Any  # (B, 4) int64: the shard's frames on the sheet, row by row
    inner: Any  # (B, 4, 4): left, top, right, bottom of each frame within its padding; empty for a blank one
    colour: Any  # (B, 4, C, C + 1): each frame's change of colour, as a matrix and an offset
    views: Any  # (B, inputs, 2, 3): from the picture to the sheet, with pixel corners at whole numbers
    targets: Any  # (B, slots, 6), and for some tasks the columns of targets.py


def fixed_slots(label_counts: Sequence[int], has_rig: bool) -> int:
    """Targets per picture where shapes cannot vary: enough for four full frames, or for the two most crowded."""
    counts = np.array(label_counts) + (MAX_MARGINS if has_rig else 0)
    return int(np.clip(max(4 * np.percentile(counts, 99), 2 * counts.max()), 1, MAX_TARGETS))


def _colour(
    rng: np.random.Generator, settings: Settings, spec: ModelSpec, dropped: str | None, levels: np.ndarray
) -> np.ndarray:
    channels = sum(port.channels for port in spec.inputs)
    matrix, start = np.zeros((channels, channels + 1)), 0
    for port in spec.inputs:
        gain, saturation, hue, offset = rng.uniform(-1, 1, 4)
        own = slice(start, start := start + port.channels)
        if port.name == dropped:
            continue
        matrix[own, own] = np.eye(port.channels) * (1 + gain * settings.brightness)
        if port.name == "rgb":
            angle, grey = hue * settings.hue * 2 * math.pi, np.tile(_LUMA, (3, 1))
            turn = np.eye(3) + math.sin(angle) * _ABOUT_GREY + (1 - math.cos(angle)) * _ABOUT_GREY @ _ABOUT_GREY
            vivid = grey + (np.eye(3) - grey) * (1 + saturation * settings.saturation)
            matrix[own, own] = matrix[own, own] @ turn @ vivid
        else:
            # Raw counts arrive stretched from black to white, and a dataset's 8-bit frames are often far flatter.
            stretch = min(rng.uniform(0, 1.5), 1) * (rng.random() < settings.stretch)
            low, span = levels[0], levels[1] - levels[0]
            matrix[own, own] *= (255 / span) ** stretch
            matrix[own, -1] = matrix[own.start, own.start] * (offset * settings.brightness * span / 8 - stretch * low)
    return matrix


def _view(rng: np.random.Generator, settings: Settings, size: Size, mosaic: bool) -> np.ndarray:
    """The 3x3 matrix from the sheet to the picture."""
    extent = np.array(size[::-1], float)
    zoom, angle = 1 + rng.uniform(-1, 1) * settings.scale, math.radians(rng.uniform(-1, 1) * settings.rotate)
    flips = np.where(rng.random(2) < (settings.flip, settings.flip_vertical), -1, 1)
    linear = zoom * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * flips
    focus = extent * (rng.uniform(0.5, 1.5, 2) if mosaic else 0.5)
    centre = extent * (0.5 + rng.uniform(-1, 1, 2) * settings.translate)
    return np.vstack([np.column_stack([linear, centre - linear @ focus]), [0, 0, 1]])


def _moved(labels: np.ndarray, view: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """The labels that the picture shows, and which those are."""
    corners = labels[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ view[:2, :2].T + view[:2, 2]
    whole = np.concatenate([corners.min(1), corners.max(1)], 1)
    boxes = whole.clip(0, size[::-1] * 2)
    sides = boxes[:, 2:] - boxes[:, :2]
    # A sliver of an object is neither an example of it nor background.
    sliver = (sides.prod(1) < 0.2 * (whole[:, 2:] - whole[:, :2]).prod(1)) | (sides.min(1) < 2)
    shown = sides.min(1) > 0
    return np.column_stack([boxes, labels[:, 4], np.maximum(labels[:, 5], sliver)])[shown], shown


def plan_batch(
    rng: np.random.Generator,
    settings: Settings,
    spec: ModelSpec,
    shard: Shard,
    chosen: np.ndarray,
    mosaic: bool,
    slots: int | None = None,
) -> Plan:
    """`slots` fixes the number of targets per picture; without it there are as few as will do."""
    count, size = len(chosen), (shard.pixels.shape[1], shard.pixels.shape[2])
    names, mosaic = [port.name for port in spec.inputs], mosaic and spec.task != "classify"
    if spec.keypoints and not spec.keypoints.flip:  # a mirror would make left hands of right ones
        settings = replace(settings, flip=0, flip_vertical=0)
    frames = rng.integers(len(shard.labels), size=(count, 4))
    inner, colours, views, labels = np.zeros((count, 4, 4), np.float32), [], [], []
    # Spread evenly, so that every batch has the same share of black frames and BatchNorm's statistics hold still.
    lots = (np.arange(count) + rng.random()) / count if len(names) > 1 else np.ones(count)
    for index, lot in enumerate(lots):
        first = rng.integers(4) if mosaic else 0
        frames[index, first], sheet, shapes = chosen[index], np.empty((0, 6), np.float32), []
        for place in np.roll(np.arange(4), -first)[: 4 if mosaic else 1]:
            frame = frames[index, place]
            if len(sheet) + len(shard.labels[frame]) <= (slots or MAX_TARGETS):
                corner = place % 2 * size[1], place // 2 * size[0]
                sheet = np.concatenate([sheet, shard.labels[frame] + (*corner, *corner, 0, 0)])
                shapes += [(shape, corner) for shape in (shard.shapes[frame] if shard.shapes else ())]
                inner[index, place] = shard.inner[frame]
        dropped = names[int(lot >= settings.drop_sensor / 2)] if lot < settings.drop_sensor else None
        colours.append([_colour(rng, settings, spec, dropped, shard.levels[frame]) for frame in frames[index]])
        view = _view(rng, settings, size, mosaic)
        moved, shown = _moved(sheet, view, size)
        labels.append(with_shapes(spec, moved, compress(shapes, shown), view, size))
        back = np.tile(np.linalg.inv(view)[:2], (len(names), 1, 1))
        if len(names) > 1 and not dropped and rng.random() < settings.shift:
            # Boxes belong to the canvas's camera, so it is the other one that moves.
            other = names.index("rgb" if spec.canvas == "thermal" else "ir")
            back[other, :, 2] += rng.triangular(-1, 0, 1, 2) * settings.max_shift * spec.train_size
        views.append(back)
    targets = np.zeros((count, slots or max(1, *map(len, labels)), labels[0].shape[1]), np.float32)
    targets[..., 5] = 1  # an unused slot is an empty ignore region
    for row, found in zip(targets, labels):
        row[: len(found)] = found
    return Plan(frames, inner, np.array(colours, np.float32), np.array(views, np.float32), targets)
