import gc
import os
import tempfile
from pathlib import Path

import pytest

from rgbt_deploy import BackendError

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and busy-waiting threads starve each other
os.environ.update(RGBT_TRACEBACK="1", ORT_DISABLE_TELEMETRY="1")
EMULATOR = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--emulate-gpu", action="store_true", help="run the tests marked gpu on the emulated driver")


def pytest_configure(config):
    if config.getoption("--emulate-gpu"):
        from tests.emulator.driver import Driver

        with tempfile.TemporaryDirectory() as folder:
            config.stash[EMULATOR] = Driver(Path(folder))


def has_gpu():
    from rgbt_deploy.runtime.cuda.device import describe_gpu

    try:
        return bool(describe_gpu())
    except BackendError:
        return False


@pytest.fixture(scope="session")
def emulator(request):
    """The emulated driver, or None."""
    return request.config.stash.get(EMULATOR, None)


@pytest.fixture
def emulated(emulator):
    return emulator or pytest.skip("looks inside the emulated driver")


@pytest.fixture
def real_gpu(emulator):
    if emulator:
        pytest.skip("needs a real GPU")


@pytest.fixture
def no_gpu():
    if has_gpu():
        pytest.skip("tests what happens on a machine with no GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU, or --emulate-gpu")


@pytest.fixture(autouse=True)
def no_driver_faults(emulator):
    yield
    if emulator:
        gc.collect()
        faults, emulator.faults = emulator.faults, []
        assert not faults, faults[0]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RGBT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    if folder := os.environ.get("RGBT_PREBUILT"):
        return Path(folder).resolve()
    from tests.prebuilt import write_models

    return write_models(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def checkpoint(models):
    """An untrained YOLO11n mid-P3 that gives many detections on any frame."""
    pytest.importorskip("torch")
    return models / "lively.pt"


@pytest.fixture(scope="session")
def onnx_file(models):
    """That model in float32 at 96x128."""
    return models / "lively.onnx"


@pytest.fixture(scope="session")
def small_onnx(tmp_path_factory):
    """A network of a few layers in float16, for batches of up to 3 at 64x96."""
    from rgbt_deploy import export
    from tests.models import small_model

    path = tmp_path_factory.mktemp("small") / "small.onnx"
    return export(small_model(), format="onnx", fp16=True, imgsz=(64, 96), batch=3, dynamic=True, output=path).files[
        "onnx"
    ]


@pytest.fixture(scope="session")
def native_file(small_onnx):
    """That network as a native engine for this GPU, untuned."""
    from rgbt_deploy import export
    from rgbt_deploy.runtime.cuda.device import describe_gpu

    return export(small_onnx, format="native", arch=f"sm_{describe_gpu().arch}").files["native"]


@pytest.fixture(scope="session")
def trained_int8(tmp_path_factory):
    """The trained model at 256x320, with all that can be in INT8, calibrated on three pairs."""
    from rgbt_deploy import export
    from tests.shared import msrs_dataset, shared

    folder = tmp_path_factory.mktemp("int8")
    options = {"data": msrs_dataset(folder, every=24), "max_ap_loss": 1, "imgsz": (256, 320), "output": folder}
    return export(shared("weights/best.pt"), format="onnx", int8=True, **options).files["onnx"]
