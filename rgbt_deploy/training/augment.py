"""The random choices of one batch, and its labels. This is host work on a few numbers; render.py moves the pixels.

Every picture is an affine view of a 2x2 sheet of frames: a mosaic, or one frame beside three blank ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.frames.margins import MAX_MARGINS
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks import task_named
from rgbt_deploy.tasks.labels import Shape
from rgbt_deploy.tasks.rows import BOX, LABEL_CLASS, LABEL_COLUMNS, LABEL_IGNORED, is_region
from rgbt_deploy.training.frames import Shard, channel_slices
from rgbt_deploy.training.settings import Settings

MAX_TARGETS = 1024  # in one picture; a mosaic leaves out the frames that would exceed it
_LUMA = np.array([0.299, 0.587, 0.114])
_ABOUT_GREY = np.cross(np.eye(3), np.ones(3) / math.sqrt(3))


class Plan(NamedTuple):
    """Arrays, or the same as tensors. Channels are R, G, B, then thermal."""

    frames: Any  # (B, 4) int64: the shard's frames on the sheet, row by row
    inner: Any  # (B, 4, 4): left, top, right, bottom of each frame within its padding; empty for a blank one
    colour: Any  # (B, 4, C, C + 1): each frame's change of colour, as a matrix and an offset
    views: Any  # (B, inputs, 2, 3): from the picture to the sheet, with pixel corners at whole numbers
    targets: Any  # (B, slots, columns): labels as in tasks/rows.py, then the task's own columns


def fixed_slots(label_counts: Sequence[int], has_rig: bool) -> int:
    """Targets per picture where shapes cannot vary: enough for four full frames, or for the two most crowded."""
    counts = np.array(label_counts) + (MAX_MARGINS if has_rig else 0)
    return int(np.clip(max(4 * np.percentile(counts, 99), 2 * counts.max()), 1, MAX_TARGETS))


def _visible_colour(settings: Settings, gain: float, saturation: float, hue: float) -> np.ndarray:
    """A 3x3 matrix, from three draws between -1 and 1."""
    angle = hue * settings.hue * 2 * math.pi
    turn = np.eye(3) + math.sin(angle) * _ABOUT_GREY + (1 - math.cos(angle)) * _ABOUT_GREY @ _ABOUT_GREY
    grey = np.tile(_LUMA, (3, 1))
    vivid = grey + (np.eye(3) - grey) * (1 + saturation * settings.saturation)
    return (1 + gain * settings.brightness) * turn @ vivid


def _thermal_colour(
    rng: np.random.Generator, settings: Settings, gain: float, offset: float, levels: np.ndarray
) -> tuple[float, float]:
    """A factor and a term. Raw counts arrive stretched from black to white, and 8-bit frames are often far flatter."""
    stretch = min(rng.uniform(0, 1.5), 1)  # 0 leaves the frame as it is, and 1 makes `levels` black and white
    if rng.random() >= settings.stretch:
        stretch = 0
    low, high = levels
    factor = (1 + gain * settings.brightness) * (255 / (high - low)) ** stretch
    term = factor * (offset * settings.brightness * (high - low) / 8 - stretch * low)
    if settings.black_hot and rng.random() < settings.black_hot:  # as on a road that is warmer than its users
        return -factor, 255 - term
    return factor, term


def _colour(
    rng: np.random.Generator, settings: Settings, spec: ModelSpec, dropped: str | None, levels: np.ndarray
) -> np.ndarray:
    """One frame's entry of `Plan.colour`. The rows of a dropped sensor stay zero, which makes it black."""
    channels = sum(port.channels for port in spec.inputs)
    matrix = np.zeros((channels, channels + 1))
    for port, own in zip(spec.inputs, channel_slices(spec.inputs)):
        gain, saturation, hue, offset = rng.uniform(-1, 1, 4)
        if port.name == dropped:
            continue
        if port.name == "rgb":
            matrix[own, own] = _visible_colour(settings, gain, saturation, hue)
        else:
            factor, term = _thermal_colour(rng, settings, gain, offset, levels)
            matrix[own, own] = np.eye(port.channels) * factor
            matrix[own, -1] = term
    return matrix


def _view(rng: np.random.Generator, settings: Settings, size: Size, mosaic: bool) -> np.ndarray:
    """The 3x3 matrix from the sheet to the picture."""
    extent = np.array(size[::-1], float)
    zoom = 1 + rng.uniform(-1, 1) * settings.scale
    angle = math.radians(rng.uniform(-1, 1) * (settings.rotate or 0))
    flips = np.where(rng.random(2) < (settings.flip, settings.flip_vertical), -1, 1)
    linear = zoom * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * flips
    focus = extent * (rng.uniform(0.5, 1.5, 2) if mosaic else 0.5)
    centre = extent * (0.5 + rng.uniform(-1, 1, 2) * settings.translate)
    return np.vstack([np.column_stack([linear, centre - linear @ focus]), [0, 0, 1]])


class _Sheet(NamedTuple):
    inner: np.ndarray  # one picture's entry of `Plan.inner`
    labels: np.ndarray  # in the sheet's pixels
    shapes: list[Shape | None]  # likewise; empty if the task has none


def _lay_out(shard: Shard, frames: np.ndarray, places: Sequence[int], most_labels: int) -> _Sheet:
    """Fill these places of a sheet in turn, leaving one blank if its frame would bring too many labels."""
    height, width = shard.size
    inner = np.zeros((4, 4), np.float32)
    labels = np.empty((0, LABEL_COLUMNS))
    shapes: list[Shape | None] = []
    for place in places:
        frame = frames[place]
        if len(labels) + len(shard.labels[frame]) > most_labels:
            continue
        row, column = divmod(place, 2)
        corner = np.array([column * width, row * height])
        inner[place] = shard.inner[frame]
        placed = shard.labels[frame].astype(float)
        placed[:, BOX] += np.tile(corner, 2)
        labels = np.concatenate([labels, placed])
        if shard.shapes:
            shapes += [shape and shape.at(shape.points[:, :2] + corner) for shape in shard.shapes[frame]]
    return _Sheet(inner, labels, shapes)


def _targets(spec: ModelSpec, sheet: _Sheet, view: np.ndarray, size: Size) -> np.ndarray:
    """The sheet's labels that the picture shows, each with the columns that the task adds."""

    def moved(points: np.ndarray) -> np.ndarray:
        return points @ view[:2, :2].T + view[:2, 2]

    corners = moved(sheet.labels[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))
    whole = np.concatenate([corners.min(1), corners.max(1)], 1)
    task = task_named(spec.task)
    for box, shape in zip(whole, sheet.shapes if task.turned else ()):
        if shape is not None:
            points = moved(shape.points[:, :2])
            box[:] = *points.min(0), *points.max(0)
    boxes = whole.clip(0, size[::-1] * 2)
    sides = boxes[:, 2:] - boxes[:, :2]
    shown = sides.min(1) > 0
    # A sliver of an object is neither an example of it nor background.
    slivers = (sides.prod(1) < 0.2 * (whole[:, 2:] - whole[:, :2]).prod(1)) | (sides.min(1) < 2)

    targets = np.zeros((len(boxes), LABEL_COLUMNS + task.target_columns(spec.keypoints)))
    targets[:, BOX] = boxes
    targets[:, LABEL_CLASS] = sheet.labels[:, LABEL_CLASS]
    targets[:, LABEL_IGNORED] = is_region(sheet.labels) | slivers
    if task.shape_reader:
        mirrored = bool(np.linalg.det(view) < 0)
        for target, shape in zip(targets, sheet.shapes):
            if shape is not None and not is_region(target):
                placed = shape.at(moved(shape.points[:, :2]))
                target[LABEL_COLUMNS:] = task.target(spec, placed, target[BOX], size, mirrored)
    return targets[shown]


def _dropped_sensors(rng: np.random.Generator, settings: Settings, spec: ModelSpec, count: int) -> list[str | None]:
    """Spread evenly, so that every batch has the same share of black frames and BatchNorm's statistics hold still."""
    dropped: list[str | None] = [None] * count
    if len(spec.inputs) > 1:
        for index, lot in enumerate((np.arange(count) + rng.random()) / count):
            if lot < settings.drop_sensor / 2:
                dropped[index] = "rgb"
            elif lot < settings.drop_sensor:
                dropped[index] = "ir"
    return dropped


def _views_back(
    rng: np.random.Generator, settings: Settings, spec: ModelSpec, view: np.ndarray, may_shift: bool
) -> np.ndarray:
    """One picture's entry of `Plan.views`."""
    names = [port.name for port in spec.inputs]
    views = np.tile(np.linalg.inv(view)[:2], (len(names), 1, 1))
    if len(names) > 1 and may_shift and rng.random() < settings.shift:
        # Boxes belong to the canvas's camera, so it is the other one that moves.
        other = names.index("rgb" if spec.canvas == "thermal" else "ir")
        views[other, :, 2] += rng.triangular(-1, 0, 1, 2) * settings.max_shift * spec.train_size
    return views


def _in_slots(targets: Sequence[np.ndarray], slots: int | None) -> np.ndarray:
    slots = slots or max(1, *map(len, targets))
    padded = np.zeros((len(targets), slots, targets[0].shape[1]), np.float32)
    padded[..., LABEL_IGNORED] = 1  # a spare slot is an empty ignore region
    for rows, own in zip(padded, targets):
        rows[: len(own)] = own
    return padded


def plan_batch(
    rng: np.random.Generator,
    settings: Settings,
    spec: ModelSpec,
    shard: Shard,
    chosen: np.ndarray,
    mosaic: bool,
    slots: int | None = None,
) -> Plan:
    """A picture for each chosen frame. `slots` fixes its number of targets, or else there are as few as will do."""
    mosaic = mosaic and task_named(spec.task).has_boxes
    if settings.rotate is None and task_named(spec.task).turned:
        settings = replace(settings, rotate=180)
    if spec.keypoints and not spec.keypoints.flip:  # a mirror would make left hands of right ones
        settings = replace(settings, flip=0, flip_vertical=0)

    all_frames = rng.integers(len(shard.labels), size=(len(chosen), 4))
    all_dropped = _dropped_sensors(rng, settings, spec, len(chosen))
    inner = []
    colours = []
    views = []
    targets = []
    for frames, own_frame, dropped in zip(all_frames, chosen, all_dropped):
        places = [0]
        if mosaic:
            places = np.roll(np.arange(4), -rng.integers(4)).tolist()
        frames[places[0]] = own_frame
        sheet = _lay_out(shard, frames, places, slots or MAX_TARGETS)
        inner.append(sheet.inner)
        colours.append([_colour(rng, settings, spec, dropped, shard.levels[frame]) for frame in frames])
        view = _view(rng, settings, shard.size, mosaic)
        targets.append(_targets(spec, sheet, view, shard.size))
        views.append(_views_back(rng, settings, spec, view, may_shift=dropped is None))
    return Plan(
        frames=all_frames,
        inner=np.array(inner),
        colour=np.array(colours, np.float32),
        views=np.array(views, np.float32),
        targets=_in_slots(targets, slots),
    )
