"""`label`: from two recordings and a detector to a dataset that `train` opens."""

import signal
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from rgbt_deploy.data.formats.base import MAX_BOXES
from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike, guard_outputs
from rgbt_deploy.frames.images import encode_image
from rgbt_deploy.frames.names import Words
from rgbt_deploy.labelling.choosing import Chooser
from rgbt_deploy.labelling.classes import class_groups
from rgbt_deploy.labelling.folder import DraftFolder, Encoded
from rgbt_deploy.labelling.teacher import Teacher
from rgbt_deploy.prediction.detection import source_for
from rgbt_deploy.prediction.loop import stop_on_signals
from rgbt_deploy.runtime.engine import RGBTEngine
from rgbt_deploy.sources.address import SourceName
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.rows import BOX, FOUND_CLASS, FOUND_SCORE, box_ious
from rgbt_deploy.tasks.selection import CONF, Classes
from rgbt_deploy.typos import refuse_unknown

DOUBT = 0.1
_SAME_OBJECT = 0.5  # the IoU above which the weaker of two boxes adds nothing
_ENGINE_OPTIONS = ("device", "backend", "rig", "thermal", "imgsz", "modality")
_SOURCE_OPTIONS = tuple(option.name for option in fields(SourceOptions) if option.name != "allow_missing")


@dataclass(frozen=True)
class Drafted:
    data: Path  # the data.yaml
    classes: dict[str, list[str]]  # each of the dataset's, with the model's that it stands for
    pairs: int  # that got drafts in this call
    boxes: dict[str, int]  # in those, by class; doubtful ones are "unsure"
    duplicates: int  # pairs that were left out as too like another
    edited: int  # pairs whose labels someone had changed, and which were left as they are
    review: list[str]  # the names of all the dataset's drafts, the most doubtful first


def draft_labels(guesses: np.ndarray, conf: float, doubt: float) -> np.ndarray:
    """From detections, best first, to labels: objects from `conf` up, and ignore regions from `doubt` up."""
    sides = guesses[:, 2:4] - guesses[:, :2]
    guesses = guesses[(guesses[:, FOUND_SCORE] >= doubt) & (sides.min(1) >= 1)]
    classes = guesses[:, FOUND_CLASS]
    repeats = (box_ious(guesses, guesses) > _SAME_OBJECT) & (classes[:, None] == classes)
    kept: list[int] = []
    for index in range(len(guesses)):
        if not repeats[index, kept].any():
            kept.append(index)
    return np.column_stack([guesses[:, BOX], classes, guesses[:, FOUND_SCORE] < conf])[kept[:MAX_BOXES]]


def _check_numbers(every: float, conf: float, doubt: float, limit: int | None) -> None:
    if not (isinstance(every, Real) and every >= 0):
        raise InputError(f"every is {every!r}. Pass seconds, or 0 for every pair.")
    if not (isinstance(conf, Real) and isinstance(doubt, Real) and 0 < doubt <= conf <= 1):
        raise InputError(f"conf is {conf!r} and doubt is {doubt!r}. Pass fractions up to 1, with doubt the lower.")
    if not (limit is None or (isinstance(limit, Integral) and limit > 0)):
        raise InputError(f"limit is {limit!r}. Pass a number of pairs, from 1.")


def _encoded(frames: FramePair, source: PairedSource) -> tuple[Encoded, Encoded]:
    """The thermal frame loses nothing. The visible one keeps its file, if it has one to itself."""
    assert frames.bgr is not None and frames.ir is not None
    suffix = ".tiff" if frames.ir.dtype.kind == "f" else ".png"
    thermal = encode_image(frames.ir, suffix), suffix
    if frames.files and source.options.rgb_crop is None:
        return (frames.files["rgb"].read_bytes(), frames.files["rgb"].suffix), thermal
    return (encode_image(frames.bgr, ".jpg"), ".jpg"), thermal


def _stem(frames: FramePair, source: PairedSource) -> str:
    """For one folder, which is what labelling tools take, and without the sensors' words, which pairing ignores."""
    if frames.name:
        return Words().without("_".join(frames.name.with_suffix("").parts)) or "pair"
    milliseconds = round(max(frames.time or 0, 0) * 1000)
    return Words().without(f"{source.stem}_{milliseconds:08d}")


def label(
    weights: PathLike,
    rgb: SourceName,
    ir: SourceName,
    output: PathLike,
    *,
    classes: Classes = None,
    every: float = 1.0,
    conf: float = CONF,
    doubt: float = DOUBT,
    limit: int | None = None,
    progress: bool = False,
    **options: Any,
) -> Drafted:
    """Write pairs of two videos, folders or cameras to the dataset `output`, with drafts. See docs/labelling.md.

    classes: names or ids of the model's classes. "vehicle=car+truck" joins several under a new name.
    every: the seconds between pairs of videos and cameras.
    conf, doubt: a box is an object from the score `conf` up, and an ignore region from `doubt` up to that.
    limit: stop after so many pairs. Ctrl-C also stops, and keeps what was written.
    options: those of RGBTEngine, such as rig, thermal and imgsz, and of `open_source`.
    """
    refuse_unknown(options, [*(label.__kwdefaults__ or ()), *_ENGINE_OPTIONS, *_SOURCE_OPTIONS])
    _check_numbers(every, conf, doubt, limit)
    engine_options = {name: options.pop(name) for name in _ENGINE_OPTIONS if name in options}
    if engine_options.get("modality") == "both":  # the teacher shows such a model each frame, and more
        del engine_options["modality"]
    folder = DraftFolder(Path(output))
    boxes = Counter[str]()
    written = edited = 0

    with ExitStack() as stack:
        engine = stack.enter_context(RGBTEngine(weights, **engine_options))
        if not task_of(engine.spec).has_boxes:
            raise InputError(f"{engine.spec.model} finds no objects, so it cannot draft boxes. Pass a detector.")
        groups = class_groups(classes, engine.class_names, folder.names)
        class_names = list(groups)
        folder.check(engine.spec, class_names)
        teacher = Teacher(engine, list(groups.values()))
        chooser = Chooser(teacher.spec, every)
        source = stack.enter_context(source_for(engine, rgb, ir, allow_missing=False, **options))
        guard_outputs([folder.visible / "any.jpg", folder.thermal / "any.png"], source.inputs())
        signals = stack.enter_context(stop_on_signals([source]))
        stack.callback(folder.write_review)

        bar = stack.enter_context(
            Progress(console=Console(stderr=True, quiet=not progress), transient=True, disable=not progress)
        )
        pairs = bar.track(source, source.length, description="Labelling")
        for frames, visible, thermal in chooser.chosen(pairs, source.live):
            folder.create(engine.spec, class_names, engine.path.name)
            name = folder.store(_stem(frames, source), *_encoded(frames, source))
            if folder.is_edited(name):
                edited += 1
                continue
            labels = draft_labels(teacher.guess(visible, thermal), conf, doubt)
            boxes.update(folder.write_draft(name, labels, class_names, visible.shape[:2]))
            written += 1
            if written == limit:
                break

    if signals and not source.live:  # for a camera that is the usual end
        signal.raise_signal(signals[0])
    if not folder.names:
        raise InputError("The sources gave no pair, so nothing was written. Check that their times overlap.")
    return Drafted(
        data=folder.data,
        classes={name: [engine.class_names[index] for index in ids] for name, ids in groups.items()},
        pairs=written,
        boxes=dict(boxes.most_common()),
        duplicates=chooser.duplicates,
        edited=edited,
        review=folder.review_order,
    )
