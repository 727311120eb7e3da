"""Starting a run from its settings, or resuming one."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.data.dataset import FOR_TRAINING, Use, describe, open_dataset
from rgbt_deploy.data.drafts import agreement_note, with_drafts
from rgbt_deploy.data.samples import Dataset
from rgbt_deploy.data.splits import save_split, with_train_and_val
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.files import PathLike, guard_outputs
from rgbt_deploy.frames.advice import warn_of_thermal
from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.training import runs
from rgbt_deploy.training.devices import Worker, worker_on
from rgbt_deploy.training.loop import Loop
from rgbt_deploy.training.settings import Settings, defaults_for
from rgbt_deploy.training.start import starting_model, starting_weights
from rgbt_deploy.weights.checkpoint import load_model


@dataclass(frozen=True)
class Trained:
    folder: Path
    history: list[dict[str, float]]  # the rows of metrics.csv

    @property
    def best(self) -> Path:
        return self.folder / "best.pt"

    @property
    def last(self) -> Path:
        return self.folder / "last.pt"


def _dataset(
    settings: Settings, split: PathLike | None, task: str, use: Use | None, earlier: Path | None = None
) -> Dataset:
    if not settings.data:
        raise InputError("No dataset was given. Pass --data with a data.yaml or a dataset's folder.")
    dataset = open_dataset(
        settings.data,
        pair_by=settings.pair_by,
        labels=settings.labels,
        labels_on=settings.labels_on,
        unlabelled=settings.unlabelled,
        task=task,
        use=use,
    )
    return with_train_and_val(dataset, split, earlier)


def _with_drafts(dataset: Dataset, settings: Settings) -> Dataset:
    if settings.drafts:
        if dataset.task != "detect":
            raise InputError(f"Drafts are upright boxes, which cannot teach the task {dataset.task}. Leave out drafts.")
        drafts = open_dataset(settings.drafts)
        dataset = with_drafts(dataset, replace(drafts, rig=dataset.rig) if settings.rig else drafts)
    if any(sample.draft for sample in dataset.splits["val"]):
        dataset = replace(dataset, notes=(*dataset.notes, agreement_note(dataset.splits["val"])))
    return dataset


def _splits_used(settings: Settings) -> Use | None:
    return None if settings.split else FOR_TRAINING  # a saved split may take its pairs from any


def _console(worker: Worker, quiet: bool) -> Console:
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet or worker.rank > 0)


def _check_frames(dataset: Dataset, spec: ModelSpec, asked: Size | None) -> None:
    found = dataset.input_size(spec)
    if asked and asked != found:
        raise InputError(
            f"imgsz is {asked[0]}x{asked[1]}, but training keeps the frames' shape, which gives {found[0]}x{found[1]}. "
            f"Pass just the long side, --imgsz {max(asked)}. An export takes any shape."
        )
    first = dataset.samples[0].pair(spec)
    warn_of_thermal(spec, first.ir, first.thermal, first.bgr)


def _run(loop: Loop, folder: Path, console: Console) -> Trained:
    height, width = loop.frames.size
    kept = "decoded once" if loop.frames.whole else "streamed from disk"
    console.print(
        f"Training {loop.model.spec.model} at {height}x{width} on {loop.worker.device}, frames {kept}, in {folder}"
    )
    with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2) as bar:
        loop.run(folder, bar, console.print)
    trained = Trained(folder, loop.history)
    console.print(f"Wrote {trained.best} and {trained.last}")
    return trained


def _suited(
    settings: Settings, given: Collection[str], source: Detector | None, dataset: Dataset, worker: Worker
) -> dict[str, Any]:
    """The defaults that suit this run, of the settings that were not given."""
    known_by_sight = False
    if source is not None and source.config.fusion == "rgb":
        known_by_sight = None not in match_classes(dataset.class_names, source.spec.class_names)
    defaults = defaults_for(settings, len(dataset.splits["train"]), worker.world, known_by_sight)
    return {name: value for name, value in defaults.items() if name not in given}


def start_run(
    given: dict[str, Any], output: PathLike | None, device: str = "auto", quiet: bool = False, size: Size | None = None
) -> Trained:
    """`given` are fields of Settings. `size` is the height and width that the user asked for, if both were given."""
    settings = Settings(**given)
    with worker_on(device) as worker:
        console = _console(worker, quiet)
        folder = Path(output or runs.RUNS)
        if output and worker.rank == 0:
            runs.check_unused(folder)
        source, task = starting_weights(settings)
        earlier_split = Path(settings.weights).parent / "split.json" if settings.weights else None
        own = _dataset(settings, settings.split, task, _splits_used(settings), earlier_split)
        dataset = _with_drafts(own, settings)
        if output:
            guard_outputs([folder / name for name in runs.FILES], dataset.inputs())
        console.print(describe(dataset))
        if suited := _suited(settings, given, source, dataset, worker):
            settings = replace(settings, **suited)
            console.print(f"For few pairs: {' '.join(f'{name}={value:g}' for name, value in suited.items())}")
        model, frozen = starting_model(settings, source, dataset, console.print)
        _check_frames(dataset, model.spec, size)

        loop = Loop(model, dataset, settings, worker, frozen)
        loop.begin()
        if worker.rank == 0:
            with runs.claim_folder(output) as folder:
                runs.write_settings(folder, settings)
                save_split(own, folder / "split.json")
                loop.open_folder(folder)
        return _run(loop, folder, console)


def resume_run(
    settings: Settings, last: Path, run: dict[str, Any], device: str, quiet: bool, size: Size | None
) -> Trained:
    """`run` is what the checkpoint `last` holds of it."""
    with worker_on(device) as worker:
        console = _console(worker, quiet)
        folder = last.parent
        if "state" not in run:
            console.print(f"The run in {folder} has finished all its {settings.epochs} epochs.")
            return Trained(folder, run["history"])
        model = load_model(last)
        dataset = _dataset(settings, folder / "split.json", model.spec.task, _splits_used(settings))
        if dataset.class_names != model.spec.class_names:  # a stored run may have classes of its test split
            dataset = _dataset(settings, folder / "split.json", model.spec.task, use=None)
        if (dataset.class_names, dataset.keypoints) != (model.spec.class_names, model.spec.keypoints):
            changed = "classes" if dataset.keypoints == model.spec.keypoints else "keypoints"
            raise DataError(f"The {changed} of {settings.data} are no longer those of {last}. Start a new run.")
        dataset = _with_drafts(dataset, settings)
        console.print("\n".join([f"Resuming {folder} after epoch {len(run['history'])}.", *dataset.notes]))
        _check_frames(dataset, model.spec, size)

        loop = Loop(model, dataset, settings, worker, run["frozen"], run["history"])
        loop.begin(run["state"])
        return _run(loop, folder, console)
