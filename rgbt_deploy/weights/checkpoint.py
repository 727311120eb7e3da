"""Our checkpoint format, and the one entry point that opens any checkpoint."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.files import Limit, PathLike, check_version, read_limited, write_bytes
from rgbt_deploy.hub import model_file
from rgbt_deploy.nn.build import build
from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import task_of
from rgbt_deploy.weights.both import for_both_sensors
from rgbt_deploy.weights.foreign.importer import import_checkpoint
from rgbt_deploy.weights.transfer import SINGLE
from rgbt_deploy.weights.unpickle import MAX_UNPACKED_BYTES, Unsupported, read_archive

FORMAT = "rgbt-deploy"
CHECKPOINT_VERSION = 1


def save_model(model: Detector, path: PathLike, **extras: Any) -> None:
    """Write a checkpoint that loads with `torch.load(weights_only=True)`. `extras` are tensors and plain values."""
    config = asdict(model.config)
    if not config["activations"]:
        del config["activations"]  # so that release 0.1.0 reads the file too
    checkpoint = {
        "format": FORMAT,
        "version": CHECKPOINT_VERSION,
        "config": config,
        "spec": model.spec.to_dict(),
        "weights": {name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()},
        **extras,
    }
    data = io.BytesIO()  # writing to a full disk, torch raises an error that names no cause
    torch.save(checkpoint, data)
    write_bytes(path, data.getvalue())


def _restore(checkpoint: dict[str, Any]) -> Detector:
    check_version("checkpoint", checkpoint["version"], CHECKPOINT_VERSION)
    model = build(ModelConfig(**checkpoint["config"]))
    model.load_state_dict(checkpoint["weights"])
    model.spec = ModelSpec.from_dict(checkpoint["spec"])
    task_of(model.spec)
    return model


def load_model(path: PathLike, *, modality: str | None = None) -> Detector:
    """A float32 model in eval mode, from our checkpoint, the paper's or a plain Ultralytics one.

    A foreign three-channel checkpoint does not say which camera it was trained on. It is taken as visible unless
    `modality` is "ir". With "both", any single-sensor checkpoint looks at each frame.
    """
    if modality not in (None, "rgb", "ir", "both"):
        raise InputError(f"modality is {modality!r}. Pass 'rgb', 'ir' or 'both'.")
    if modality == "both":
        single = load_model(path)
        if single.config.fusion not in SINGLE:
            raise InputError(f"{path} is a {single.spec.model}, which reads both sensors already. Leave out modality.")
        return for_both_sensors(single)
    data = read_limited(model_file(path), Limit(MAX_UNPACKED_BYTES, "a checkpoint", ModelFileError))
    try:
        checkpoint = read_archive(data)
        if not (isinstance(checkpoint, dict) and checkpoint.get("format") == FORMAT):
            model = import_checkpoint(checkpoint, Path(path).name, modality)
        elif modality in (None, checkpoint["config"]["fusion"]):
            model = _restore(checkpoint)
        else:
            raise Unsupported(f"it says itself that it is a {checkpoint['spec']['model']}. Leave out modality")
    except Unsupported as error:
        raise ModelFileError(f"{path} cannot be imported: {error}.") from error
    except Exception as error:  # damaged data can lead the zip reader, the unpickler or torch to raise anything
        raise ModelFileError(
            f"{path} is not a whole checkpoint of rgbt-deploy, YOLOv11-RGBT or Ultralytics "
            f"({type(error).__name__}: {error}). If it was cut off, copy it again."
        ) from error
    if broken := next((name for name, tensor in model.state_dict().items() if not tensor.isfinite().all()), None):
        raise ModelFileError(
            f"{path} has NaN or infinite values in {broken}. Use a checkpoint from before training diverged."
        )
    return model.eval()
