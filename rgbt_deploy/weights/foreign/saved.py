"""Finding the network in a foreign file, however it was saved, and what the file says of its frames."""

from typing import Any

import torch

from rgbt_deploy.weights.unpickle import Stub, Unsupported

_WRAPPERS = ("module", "_orig_mod")  # where DistributedDataParallel and torch.compile keep the network


def network_in(checkpoint: Any) -> Stub:
    """The averaged weights of a run that has them, else its own. A file may also be the network alone."""
    root = checkpoint
    if isinstance(checkpoint, dict):
        root = checkpoint.get("ema") or checkpoint.get("model") or checkpoint
    if not isinstance(root, Stub):
        raise Unsupported(
            "it holds weights or other values, but no network. Pass the checkpoint that training wrote, like best.pt"
        )
    for wrapper in _WRAPPERS:
        root = root.children.get(wrapper, root)
    if root.kind.startswith("models."):
        raise Unsupported(
            f"it is a {root.kind} from the older yolov5 repository, or one like it such as yolov7's, whose heads we do "
            "not build. Ultralytics' own checkpoints, like yolov5nu.pt, are read"
        )
    if "model" not in root.children or not root.children["model"].children:
        raise Unsupported(
            f"it holds the Python object {root.kind}, which is no network of Ultralytics. Nothing in it was run"
        )
    return root


def training_settings(checkpoint: Any, root: Stub) -> dict[str, Any]:
    given = checkpoint.get("train_args") if isinstance(checkpoint, dict) else None
    settings = given or root.state.get("args") or {}
    return settings.state if isinstance(settings, Stub) else settings


def crop_side(root: Stub) -> int | None:
    """A classifier sees the largest square in the frame's centre. Its side, if the file has its transforms."""
    side = None
    composed = root.state.get("transforms")
    for step in composed.state.get("transforms", []) if isinstance(composed, Stub) else []:
        kind = step.kind.rpartition(".")[2]
        if kind in ("Resize", "CenterCrop"):
            size = int(torch.as_tensor(step.state.get("size") or step["h"]).max())
            if side not in (None, size):
                raise Unsupported(f"it resizes frames to {side} pixels and crops them to {size}, which we do not")
            side = size
        elif kind == "Normalize":
            mean, spread = (torch.as_tensor(step[name]) for name in ("mean", "std"))
            if mean.any() or (spread != 1).any():
                raise Unsupported(f"it normalises frames by the mean {mean.tolist()}, which we do not")
        elif kind != "ToTensor":
            raise Unsupported(f"it prepares frames with a {kind}, which we do not")
    return side
