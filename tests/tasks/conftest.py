from functools import cache

import pytest

from rgbt_deploy import export


@pytest.fixture(scope="session")
def task_onnx(tmp_path_factory):
    """For "seg", "pose" or "cls": an untrained model in float32, for batches of up to 2 at 64x96."""
    from tests.models import lively_model

    @cache
    def exported(suffix):
        path = tmp_path_factory.mktemp(suffix) / "model.onnx"
        model = lively_model(f"early-{suffix}")
        return export(model, format="onnx", imgsz=(64, 96), batch=2, dynamic=True, output=path).files["onnx"]

    return exported
