"""Real plans, built by whichever TensorRT is installed. TensorRT-RTX builds without a GPU."""

from dataclasses import replace

import numpy as np
import pytest

from rgbt_deploy import BackendError, ExportError, ModelFileError, RGBTEngine, export
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.runtime.onnx_model import read_onnx
from rgbt_deploy.runtime.trt import find_tensorrt, plan_metadata, plan_name
from rgbt_deploy.spec import outputs_of


@pytest.fixture(scope="module")
def trt():
    try:
        builder_for("engine")
    except BackendError as error:
        pytest.skip(str(error))
    return find_tensorrt()


@pytest.mark.parametrize("options", [{}, {"fp16": True}, {"fp16": True, "dynamic": True, "batch": 4}])
def test_a_plan_builds_and_describes_itself(trt, onnx_file, tmp_path, options):
    path = export(onnx_file, format="engine", output=tmp_path, **options).files["engine"]
    plan = path.read_bytes()
    assert plan[1:4] == b"trt", "nothing may precede the plan"
    metadata = plan_metadata(plan, path)
    assert metadata.spec.class_names == ("person", "bicycle", "car")
    assert (metadata.spec.batch, metadata.built["version"]) == (options.get("batch", 1), trt.version)
    assert len(metadata.reference.boxes) >= 64


def test_a_plan_from_another_version_names_both_and_the_command(trt, small_onnx, tmp_path, monkeypatch):
    path = export(small_onnx, format="engine", output=tmp_path).files["engine"]
    built = trt.version
    monkeypatch.setattr(trt, "version", "12.0.0")
    with pytest.raises(
        ModelFileError, match=rf"built by \S+ {built}, but this machine has \S+ 12.0.0.*small.onnx --format engine"
    ):
        RGBTEngine(path)


def test_the_name_carries_many_classes_and_a_sample_that_still_catches_errors(onnx_file):
    _, metadata = read_onnx(onnx_file)
    random = np.random.default_rng(0)

    def with_classes(count):
        names = tuple("".join(random.choice(list("etaoinshrdlu"), 8)) for _ in range(count))
        return replace(metadata, spec=replace(metadata.spec, class_names=names, outputs=outputs_of("detect", count)))

    stored = plan_metadata(b"plan" + plan_name(many := with_classes(300)).encode() + b"\0more", "m.engine")
    assert stored.spec == many.spec
    with RGBTEngine(onnx_file, device="cpu") as engine:
        assert engine.mismatch(stored.reference) is None
        assert "boxes" in engine.mismatch(replace(stored.reference, boxes=stored.reference.boxes + 2))
    with pytest.raises(ExportError, match="2000 classes do not fit"):
        plan_name(with_classes(2000))
