"""The GPU benchmark's own logic, as far as it runs without a real GPU."""

import numpy as np
import pytest

from benchmarks.baselines import WAYS, Baseline
from benchmarks.gpu import CANDIDATES, TARGETS, detecting_model, time_ours
from rgbt_deploy import RGBTEngine, load_model
from tests.models import small_model
from tests.scenes import frames


def test_the_baseline_does_the_same_job_as_an_engine(checkpoint, onnx_file):
    pair = frames(96, 128)
    rows = Baseline(load_model(checkpoint), WAYS[0], (96, 128), device="cpu").infer(*pair)
    np.testing.assert_allclose(rows[:, 4], RGBTEngine(onnx_file, device="cpu").infer(*pair).scores, atol=1e-4)
    assert len(rows) > 0


def test_the_untrained_model_gives_nms_its_usual_work():
    pair = frames(256, 320)
    rows = Baseline(detecting_model("yolo11n-mid-p3", pair), WAYS[0], (256, 320), device="cpu").infer(*pair)
    assert 5 < len(rows) <= CANDIDATES


@pytest.mark.gpu
@pytest.mark.slow
def test_every_target_is_measured(tmp_path, emulated):
    found = time_ours(small_model(), "native", frames(32, 32), tmp_path, batch=1, runs=1)
    assert {key for key in TARGETS if not np.isfinite(found.get(key, np.nan))} == {
        key for key in TARGETS if "baseline" in key
    }
