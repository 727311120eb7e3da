"""`train`: from a dataset to best.pt."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from rgbt_deploy.data.dataset import describe, open_dataset
from rgbt_deploy.data.samples import Dataset
from rgbt_deploy.data.splits import save_split, with_train_and_val
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.files import PathLike, guard_outputs
from rgbt_deploy.frames.pair import warn_if_blank
from rgbt_deploy.machine import require
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import Size, as_imgsz
from rgbt_deploy.training.recipes import read_recipe
from rgbt_deploy.training.settings import Settings, checked

_PATHS = ("data", "weights", "labels", "split", "rig")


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


def _absolute(given: dict[str, Any]) -> dict[str, Any]:
    """So that a run resumes from any working directory."""
    paths = {name: Path(given[name]) for name in _PATHS if isinstance(given.get(name), str)}
    return given | {name: str(path.absolute()) for name, path in paths.items() if path.exists()}


def _over(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """`later` wins, but --invert keeps a recipe's thermal range."""
    merged = earlier | later
    if "thermal" in earlier and "thermal" in later:
        merged["thermal"] = earlier["thermal"] | later["thermal"]
    return merged


def _resumed_settings(given: dict[str, Any], stored: dict[str, Any], last: Path) -> Settings:
    stored = checked(stored)
    settings = Settings(**stored)
    for name, value in _over(stored, given).items():
        run_file = name == "weights" and Path(value).parent == last.parent.absolute()
        if value != getattr(settings, name) and not (run_file or name == "data" or isinstance(value, Rig)):
            raise InputError(
                f"{name} is {value!r}, but the run in {last.parent} has {getattr(settings, name)!r}. A run resumes "
                f"with its own settings; to change them, start a new one with --weights {last}."
            )
    return replace(settings, data=given.get("data", settings.data))  # the dataset may have moved


def _dataset(settings: Settings, split: PathLike | None, task: str, earlier: Path | None = None) -> Dataset:
    if not settings.data:
        raise InputError("No dataset was given. Pass --data with a data.yaml or a dataset's folder.")
    dataset = open_dataset(settings.data, labels=settings.labels, labels_on=settings.labels_on, task=task)
    return with_train_and_val(dataset, split, earlier)


def _check_shape(asked: Size, found: Size) -> None:
    if asked != found:
        raise InputError(
            f"imgsz is {asked[0]}x{asked[1]}, but training keeps the frames' shape, which gives {found[0]}x{found[1]}. "
            f"Pass just the long side, --imgsz {max(asked)}. An export takes any shape."
        )


def train(
    model: str | None = None,
    data: PathLike | None = None,
    *,
    config: PathLike | None = None,
    output: PathLike | None = None,
    resume: bool | PathLike = False,
    device: str = "auto",
    quiet: bool = False,
    **settings: Any,
) -> Trained:
    """Train a model, named like "yolo11n-mid-p3", on a data.yaml or a dataset's folder. See docs/training.md.

    `settings` (weights, epochs, batch, imgsz, seed and the rest) override those of the recipe `config`.
    `resume` continues the run in `output`, in the folder that it names, or else the newest in runs/.
    """
    shape = settings.get("imgsz")
    if isinstance(shape, list | tuple):
        shape = as_imgsz(shape)
        settings["imgsz"] = max(shape) if isinstance(shape, tuple) else shape
    given = _absolute(_over(read_recipe(config) if config else {}, checked({"model": model, "data": data, **settings})))
    require("torch", "Training", "train")
    from rgbt_deploy.training import runs
    from rgbt_deploy.training.devices import worker_on
    from rgbt_deploy.training.loop import Loop
    from rgbt_deploy.training.start import freeze_main, starting_model, starting_weights
    from rgbt_deploy.weights.checkpoint import load_model

    with worker_on(device) as worker:
        console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet or worker.rank > 0)
        folder, run = Path(output or runs.RUNS), {}
        if resume:
            named = given["weights"] if Path(given.get("weights", "")).name == "last.pt" else None
            last = runs.find_run((output or named) if resume is True else resume)
            folder, run = last.parent, runs.read_run(last)
            chosen = _resumed_settings(given, run["settings"], last)
            if "state" not in run:
                console.print(f"The run in {folder} has finished all its {chosen.epochs} epochs.")
                return Trained(folder, run["history"])
            network, frozen = load_model(last), run["frozen"]
            dataset = _dataset(chosen, folder / "split.json", network.spec.task)
            if (dataset.class_names, dataset.keypoints) != (network.spec.class_names, network.spec.keypoints):
                changed = "classes" if dataset.keypoints == network.spec.keypoints else "keypoints"
                raise DataError(f"The {changed} of {chosen.data} are no longer those of {last}. Start a new run.")
            console.print("\n".join([f"Resuming {folder} after epoch {len(run['history'])}.", *dataset.notes]))
        else:
            if output and worker.rank == 0:
                runs.check_unused(folder)
            chosen = Settings(**given)
            source, task = starting_weights(chosen)
            dataset = _dataset(
                chosen, chosen.split, task, Path(str(chosen.weights)).parent / "split.json" if source else None
            )
            if output:
                guard_outputs([folder / name for name in runs.FILES], dataset.inputs())
            console.print(describe(dataset))
            network, frozen = starting_model(chosen, source, dataset, console.print)
        if isinstance(shape, tuple):
            _check_shape(shape, dataset.input_size(network.spec))
        warn_if_blank(dataset.samples[0].pair(network.spec))
        if frozen:
            freeze_main(network)
        loop = Loop(network, dataset, chosen, worker, frozen, run.get("history", []))
        loop.begin(run.get("state"))
        if not resume and worker.rank == 0:
            with runs.claim_folder(output) as folder:
                runs.write_settings(folder, chosen)
                save_split(dataset, folder / "split.json")
                loop.open_folder(folder)
        (height, width), kept = loop.frames.size, "decoded once" if loop.frames.whole else "streamed from disk"
        console.print(
            f"Training {network.spec.model} at {height}x{width} on {worker.device}, frames {kept}, in {folder}"
        )
        with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2) as bar:
            loop.run(folder, bar, console.print)
        console.print(f"Wrote {folder / 'best.pt'} and {folder / 'last.pt'}")
    return Trained(folder, loop.history)
