"""python -m rgbt_deploy info"""

from json import dumps
from typing import Annotated, Any

from typer import Argument, Option

from rgbt_deploy.cli.flags import MODEL_HELP


def _plain(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items() if value is not None)


def command(
    file: Annotated[str, Argument(help=MODEL_HELP)],
    json: Annotated[bool, Option("--json", help="Print all of it as JSON.")] = False,
) -> None:
    """Describe a model file. Needs no GPU."""
    from rgbt_deploy.runtime.describe import describe_file

    found = describe_file(file)
    if json:
        print(dumps(found, indent=2))
        return
    size = found["size"]
    rig = found["rig"]
    runs_on = f"{found['backend']}, {found['precision']}"
    if found["int8"]:
        runs_on += f" ({found['int8']:.0%} of the work)"
    batch = f"up to {found['batch']}" if found["dynamic_batch"] else str(found["batch"])
    lines = {
        "model": f"{found['model']}, {found['task']}",
        "runs on": runs_on,
        "classes": ", ".join(found["class_names"]),
        "inputs": ", ".join(f"{port['name']} ({port['channels']} x {port['dtype']})" for port in found["inputs"]),
        "size": f"{size[0]}x{size[1]} (HxW)" if size else f"long side {found['train_size']}",
        "batch": batch if size else None,
        "16-bit thermal": _plain(found["thermal"]),
        "rig": f"measured; the canvas is {found['canvas']}" if isinstance(rig, dict) else rig or "none",
        "missing sensor": "allowed" if found["missing_sensor"] else "an error",
        "parameters": f"{found['parameters']:,}" if "parameters" in found else None,
        "weights": _plain(found["origin"]),
        "built": _plain(found.get("built", {})),
    }
    for name, text in lines.items():
        if text:
            print(f"{name:>14}: {text}")
