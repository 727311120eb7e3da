"""rgbt-train"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rgbt_deploy.cli import common
from rgbt_deploy.cli.flags import DATA_HELP, DatasetFlags, Device, FrameFlags, Tile
from rgbt_deploy.errors import InputError


def command(
    *,
    run: Annotated[Path | None, Argument(help="With --resume: the run's folder, in place of --output.")] = None,
    model: Annotated[str | None, Option(help="<network>-<fusion>. Default: yolo11n-mid-p3, or as --weights.")] = None,
    data: Annotated[str | None, Option(help=DATA_HELP)] = None,
    drafts: Annotated[str | None, Option(help="A dataset from rgbt-label, to train on beside --data.")] = None,
    weights: Annotated[str | None, Option(help="Start from a checkpoint, or hf://OWNER/REPOSITORY/FILE.")] = None,
    epochs: Annotated[int | None, Option(help="Default: 100.")] = None,
    batch: Annotated[int | None, Option(help="Pairs per step, over all GPUs. Default: 16, or 8 for few pairs.")] = None,
    imgsz: Annotated[
        list[int] | None, Option(metavar="SIDE", help="The long side. Default: 640, or as --weights.")
    ] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    freeze: Annotated[
        str | None, Option(help="early, backbone or neck: keep --weights as they are up to there.")
    ] = None,
    config: Annotated[str | None, Option(help="A recipe: a YAML file of settings, or a name from models/.")] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other settings.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --output, or the newest.")] = False,
    output: Annotated[Path | None, Option(help="The run's folder. Default: a new runs/trainN.")] = None,
    device: Device = "auto",
    canvas: Annotated[str | None, Option(help="Whose view the model sees: visible, thermal or overlap.")] = None,
    tile: Tile = False,
    dataset_flags: DatasetFlags,
    frame_flags: FrameFlags,
) -> None:
    """Train a detector on pairs of visible and thermal frames."""
    from rgbt_deploy.training.settings import check_names
    from rgbt_deploy.training.train import train

    if run and not resume:
        raise InputError(f"{run} follows no option. Pass a dataset as --data, or add --resume to continue a run.")
    if malformed := [item for item in settings or () if "=" not in item]:
        raise InputError(f"--set has {malformed[0]!r}. Write KEY=VALUE, like --set drop_sensor=0.")
    chosen: dict[str, Any] = dict(item.split("=", 1) for item in settings or ())
    check_names(chosen)  # so that none is taken for another keyword of `train`
    flags: dict[str, Any] = {
        "model": model,
        "data": data,
        "drafts": drafts,
        "weights": weights,
        "freeze": freeze,
        "epochs": epochs,
        "batch": batch,
        "seed": seed,
        "lr": lr,
    }
    flags |= {
        "imgsz": imgsz or None,
        "canvas": canvas,
        "tile": tile or None,
        **dataset_flags.keywords(),
        **frame_flags.keywords(),
    }
    chosen |= {name: value for name, value in flags.items() if value is not None}
    train(config=config, output=output, resume=run or resume, device=device, **chosen)


def main() -> None:
    common.run(command)
