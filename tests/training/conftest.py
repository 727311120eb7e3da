import pytest

from rgbt_deploy.data.synthetic import write_scenes


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The data.yaml of 8 and 2 generated pairs of 48x64."""
    return write_scenes(tmp_path_factory.mktemp("scenes"), 8, 2, (48, 64))


@pytest.fixture
def quick(scenes):
    """Arguments of a run of two steps."""
    return {"data": scenes, "epochs": 1, "batch": 4, "imgsz": 64, "device": "cpu", "quiet": True}
