import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RGBT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """An untrained YOLO11n mid-P3 that gives many detections on any frame."""
    from rgbt_deploy import save_model
    from tests.models import lively_model

    path = tmp_path_factory.mktemp("model") / "lively.pt"
    save_model(lively_model(), path)
    return path


@pytest.fixture(scope="session")
def onnx_file(checkpoint):
    """That model in float32 at 96x128."""
    from rgbt_deploy import export

    return export(checkpoint, format="onnx", imgsz=(96, 128)).files["onnx"]
