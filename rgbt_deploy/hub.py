"""Model files by name: a path, or hf://OWNER/REPOSITORY/FILE on Hugging Face. Only that prefix goes online."""

import os
from pathlib import Path

from rgbt_deploy.errors import InputError, ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.machine import require

HUB = "hf://"


def is_on_hub(weights: object) -> bool:
    return isinstance(weights, str) and weights.startswith(HUB)


def model_file(weights: PathLike) -> Path:
    """The local file. One on Hugging Face is downloaded into that library's cache, once."""
    if not isinstance(weights, str | os.PathLike):
        raise InputError(f"The model is a {type(weights).__name__}. Pass the path of a model file.")
    if not is_on_hub(weights):
        return Path(weights)
    *repository, file = str(weights).removeprefix(HUB).split("/", 2)
    if len(repository) != 2:
        raise ModelFileError(f"{weights} names no file. Write {HUB}OWNER/REPOSITORY/FILE.")
    hub = require("huggingface_hub", f"Downloading {weights}", "hub")
    try:
        return Path(hub.hf_hub_download("/".join(repository), file))
    except Exception as error:  # its HTTP client, and so its errors' base class, differs between releases
        cause = str(error).strip().partition("\n")[0]
        raise ModelFileError(f"Cannot download {weights}: {cause} Check the name, or pass a local file.") from error
