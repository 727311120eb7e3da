"""`train`: from a dataset to best.pt."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import PathLike
from rgbt_deploy.machine import require
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import as_imgsz
from rgbt_deploy.training.recipes import read_recipe
from rgbt_deploy.training.settings import Settings

if TYPE_CHECKING:
    from rgbt_deploy.training.launch import Trained

_PATHS = ("data", "drafts", "weights", "labels", "split", "rig")
_MOVABLE = ("data", "drafts")  # that a resumed run may find in another place


def _absolute(given: dict[str, Any]) -> dict[str, Any]:
    """So that a run resumes from any working directory."""
    paths = {name: Path(given[name]) for name in _PATHS if isinstance(given.get(name), str)}
    absolute = given | {name: str(path.absolute()) for name, path in paths.items() if path.exists()}
    if len(given.get("pair_by", ())) == 1:
        absolute["pair_by"] = [str(Path(given["pair_by"][0]).absolute())]
    return absolute


def _over(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """`later` wins, but --invert keeps a recipe's thermal range."""
    merged = earlier | later
    if "thermal" in earlier and "thermal" in later:
        merged["thermal"] = earlier["thermal"] | later["thermal"]
    return merged


def _resumed_settings(given: dict[str, Any], stored: dict[str, Any], last: Path) -> Settings:
    settings = Settings(**stored)
    for name, value in _over(stored, given).items():
        run_file = name == "weights" and Path(value).parent == last.parent.absolute()
        if value != getattr(settings, name) and not (run_file or name in _MOVABLE or isinstance(value, Rig)):
            raise InputError(
                f"{name} is {value!r}, but the run in {last.parent} has {getattr(settings, name)!r}. A run resumes "
                f"with its own settings; to change them, start a new one with --weights {last}."
            )
    return replace(settings, **{name: given[name] for name in _MOVABLE if name in given})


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
) -> "Trained":
    """Train a model, named like "yolo11n-mid-p3", on a data.yaml or a dataset's folder. See docs/training.md.

    `settings` (weights, epochs, batch, imgsz, seed and the rest) override those of the recipe `config`.
    `resume` continues the run in `output`, in the folder that it names, or else the newest in runs/.
    """
    require("torch", "Training", "train")
    require("pydantic", "Training", "train")
    from rgbt_deploy.training import runs
    from rgbt_deploy.training.checking import checked
    from rgbt_deploy.training.launch import resume_run, start_run

    size = None
    if isinstance(settings.get("imgsz"), list | tuple):
        settings["imgsz"] = as_imgsz(settings["imgsz"])
        if isinstance(settings["imgsz"], tuple):
            size = settings["imgsz"]
            settings["imgsz"] = max(size)
    recipe = read_recipe(config) if config else {}
    given = _absolute(_over(recipe, checked({"model": model, "data": data, **settings})))
    if not resume:
        return start_run(given, output, device, quiet, size)

    where = output if resume is True else resume
    if where is None and Path(given.get("weights", "")).name == "last.pt":
        where = given["weights"]
    last = runs.find_run(where)
    run = runs.read_run(last)
    return resume_run(_resumed_settings(given, checked(run["settings"]), last), last, run, device, quiet, size)
