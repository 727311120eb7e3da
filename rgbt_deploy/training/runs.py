"""A run's folder: its checkpoints and records."""

import csv
import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import yaml

from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.files import PathLike, check_version, write_bytes
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.training.recipes import RECIPE_VERSION
from rgbt_deploy.training.settings import Settings

RUN_VERSION = 1
RUNS = Path("runs")
FILES = ("settings.yaml", "last.pt", "best.pt", "metrics.csv", "split.json", "curves.png", "batch.jpg")

Row = dict[str, float]  # of metrics.csv


def check_unused(folder: Path) -> None:
    if (folder / "last.pt").exists():
        raise InputError(
            f"{folder} already holds a run. Pass --resume to continue it, or another --output for a new one."
        )
    if found := next((name for name in FILES if (folder / name).exists()), None):
        raise InputError(
            f"{folder} already holds a run's {found}, but no last.pt to resume from. Remove that run's files, or pass "
            "another --output."
        )


@contextmanager
def claim_folder(output: PathLike | None) -> Iterator[Path]:
    """`output`, or the first free runs/trainN. Of two runs that start together, only one gets it.

    If the block fails or is interrupted, there is nothing to resume yet, so the folder is freed again.
    """
    for number in itertools.count(1):
        folder = Path(output or RUNS / f"train{number}")
        if not output and folder.exists():
            continue
        try:
            check_unused(folder)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "settings.yaml").touch(exist_ok=False)
            break
        except OSError as error:
            if output or not isinstance(error, FileExistsError):
                raise InputError(f"Cannot start a run in {folder}: {error.strerror}. Pass another --output.") from error
    try:
        yield folder
    except BaseException:
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        raise


def plain_settings(settings: Settings) -> dict[str, Any]:
    """As a recipe holds them. A Rig object is left out: the checkpoints have it."""
    return {
        name: value
        for name, value in asdict(settings).items()
        if value is not None and not isinstance(getattr(settings, name), Rig)
    }


def write_settings(folder: Path, settings: Settings) -> None:
    recipe = {"version": RECIPE_VERSION, **plain_settings(settings)}
    write_bytes(folder / "settings.yaml", yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True).encode())


def write_metrics(folder: Path, history: list[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys([*history[0], "ap50", "ap", *itertools.chain(*history)])), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({name: f"{value:.6g}" for name, value in row.items()} for row in history)
    write_bytes(folder / "metrics.csv", text.getvalue().encode())


def find_run(given: PathLike | None) -> Path:
    """The last.pt of a run's folder, of one of its files or, if none is given, of the newest run."""
    if given is None:
        found = max(RUNS.glob("*/last.pt"), key=lambda path: path.stat().st_mtime, default=RUNS / "*" / "last.pt")
    else:
        found = (Path(given).parent if Path(given).is_file() else Path(given)) / "last.pt"
    if not found.is_file():
        raise InputError(f"There is no {found} to resume. Pass the run's folder as --output, or start a new run.")
    return found


def read_run(path: Path) -> dict[str, Any]:
    try:
        run = torch.load(path, map_location="cpu", weights_only=True)["run"]
        check_version("run", run["version"], RUN_VERSION)
        return run
    except Exception as error:  # as in load_model
        raise ModelFileError(
            f"{path} holds no run to resume ({type(error).__name__}: {error}). To fine-tune it, pass it as --weights."
        ) from error
