"""Writes the model that the runtime's tests use, for an environment without torch: python -m tests.prebuilt FOLDER"""

import sys
from pathlib import Path

from rgbt_deploy import export, save_model
from tests.models import lively_model


def write_models(folder):
    save_model(lively_model(), folder / "lively.pt")
    export(folder / "lively.pt", format="onnx", imgsz=(96, 128))
    return folder


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
