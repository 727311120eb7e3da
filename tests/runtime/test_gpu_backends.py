"""Every GPU backend on real models, where it can run; and the TensorRT and ONNX Runtime adapters on stand-ins."""

import ctypes
import json
import warnings
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from rgbt_deploy import BackendError, ModelFileError, RGBTEngine, export
from rgbt_deploy.bench import doctor
from rgbt_deploy.export import tensorrt as building
from rgbt_deploy.export.targets import builder_for
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.runtime.backends import tensorrt as running
from rgbt_deploy.runtime.cuda.device import describe_gpu
from rgbt_deploy.runtime.trt import CLASSIC, TensorRT
from tests.emulator.driver import ATTRIBUTES
from tests.emulator.tensorrt import VERSIONS, fake_tensorrt
from tests.models import narrow_model
from tests.scenes import as_counts, assert_matched, assert_same, frames
from tests.shared import msrs_pair, shared

pytestmark = pytest.mark.gpu


def export_for_this_gpu(weights, format, folder, **options):
    if format == "onnx" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    try:
        if reason := builder_for(format).cannot_run:
            pytest.skip(reason)
    except BackendError as error:
        pytest.skip(str(error))
    arch = f"sm_{describe_gpu().arch}" if format == "native" else None  # untuned, for speed
    return export(weights, format=format, arch=arch, output=folder, **options).files[format]


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("format", ["native", "engine", "onnx"])
def test_the_trained_model_gives_the_papers_detections(format, fp16, tmp_path, real_gpu):
    expected = json.loads(shared("weights/best.val.json").read_text())
    with RGBTEngine(
        export_for_this_gpu(shared("weights/best.pt"), format, tmp_path, fp16=fp16, imgsz=(480, 640))
    ) as engine:
        assert engine.device == "cuda:0"
        assert_matched(engine.stream(map(msrs_pair, expected)), expected.values(), fp16)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_every_fusion_mode_passes_its_check_and_repeats_exactly(fusion, tmp_path, real_gpu):
    path = export_for_this_gpu(
        narrow_model("yolo11n", fusion, ir_channels=3), "native", tmp_path, fp16=True, imgsz=(160, 224), batch=2
    )
    with RGBTEngine(path) as engine:
        first, *others = engine.infer_batch(*zip(*[frames(160, 224)] * 41))
    for found in others:
        assert_same(found, first)


def assert_runs_like_the_cpu(engine, onnx_path):
    pairs = [frames(seed=seed) for seed in range(5)]
    with RGBTEngine(onnx_path, device="cpu") as cpu:
        for found, pair in zip(engine.infer_batch(*zip(*pairs)), pairs, strict=True):
            assert_same(found, cpu.infer(*pair))


@pytest.fixture(params=VERSIONS)
def stand_in(request, emulated, monkeypatch):
    trt = TensorRT(CLASSIC, fake_tensorrt(request.param, emulated))
    for module in (building, running):
        monkeypatch.setattr(module, "find_tensorrt", lambda flavour=None: trt)
    return trt.api


def test_the_tensorrt_adapter_fits_each_version(stand_in, small_onnx, tmp_path, monkeypatch):
    for _ in range(2):
        path = export(small_onnx, format="engine", output=tmp_path).files["engine"]
    log, old = stand_in.log, stand_in.__version__.startswith("8")
    assert log.timings == [b"", b"timed"]
    mode = getattr(stand_in.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH" if old else "STRONGLY_TYPED")
    assert log.network_flags == 1 << mode
    assert log.previews == ({stand_in.PreviewFeature.PROFILE_SHARING_0806: True} if old else {})
    assert set(log.pinned) == ({stand_in.LayerType.SOFTMAX} if old else set()), "decoding stays float32"
    assert log.flags == ({stand_in.BuilderFlag.FP16, stand_in.BuilderFlag.OBEY_PRECISION_CONSTRAINTS} if old else set())
    with RGBTEngine(path) as engine:
        assert_runs_like_the_cpu(engine, small_onnx)

    (cut := tmp_path / "cut.engine").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelFileError, match="cannot load"):
        RGBTEngine(cut)
    monkeypatch.setitem(ATTRIBUTES, 76, 6)
    with pytest.raises(ModelFileError, match=r"built for Emulated GPU \(sm_89\).*sm_86.*rgbt-export"):
        RGBTEngine(path)


def test_a_tensorrt_that_cannot_start_names_the_package_to_install(stand_in, small_onnx, tmp_path):
    def failing(_logger):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    stand_in.Builder = failing
    with pytest.raises(BackendError, match="tensorrt-cu12"):
        export(small_onnx, format="engine", output=tmp_path)


@pytest.mark.parametrize("spoilt", [2, 1000])
def test_graphs_are_captured_at_load_and_done_without_if_that_fails(native_file, emulated, caplog, monkeypatch, spoilt):
    with RGBTEngine(native_file) as engine:
        expected = engine.infer(*frames())
    monkeypatch.setattr(emulated, "spoilt_captures", spoilt)
    with RGBTEngine(native_file) as engine:
        before = emulated.calls.copy()
        assert_same(engine.infer(*frames()), expected)
        engine.infer_batch([frames()[0]] * 2, [as_counts(frames()[1])] * 2)
    calls = emulated.calls - before
    assert calls["StreamBeginCapture"] == 0 and calls["GraphLaunch"] == (2 if spoilt == 2 else 0)
    assert ("without a CUDA graph" in caplog.text) == (spoilt > 2)


def test_doctor_tries_the_gpu(emulated, monkeypatch):
    assert "sm_89" in doctor._gpu()
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(BackendError, match=r"onnxruntime-gpu\[cuda,cudnn\]"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        doctor._onnx_on_gpu()


def test_a_dla_plan_runs_outside_a_graph(stand_in, small_onnx, tmp_path, emulated):
    graphs = emulated.calls["GraphLaunch"]
    with RGBTEngine(export(small_onnx, format="engine", batch=2, dla=1, output=tmp_path).files["engine"]) as engine:
        assert_runs_like_the_cpu(engine, small_onnx)
    assert stand_in.BuilderFlag.GPU_FALLBACK in stand_in.log.flags and emulated.calls["GraphLaunch"] == graphs
    with pytest.raises(BackendError, match="2 DLA cores"):
        export(small_onnx, format="engine", batch=2, dla=2, output=tmp_path)


@pytest.mark.parametrize("starts", [True, False])
def test_onnx_runtimes_cuda_provider_is_bound_to_our_buffers_and_never_left_silently(
    starts, small_onnx, emulated, monkeypatch
):
    class Session(onnxruntime.InferenceSession):
        def __init__(self, data, options, providers, **flags):
            super().__init__(data, options, providers=["CPUExecutionProvider"])
            self.name, self.settings = providers[0]

        def get_providers(self):
            return [self.name if starts else "CPUExecutionProvider"]

        def io_binding(self):
            arrays = {}

            def bind(name, device, ordinal, dtype, shape, address):
                memory = (ctypes.c_uint8 * (int(np.prod(shape)) * np.dtype(dtype).itemsize)).from_address(address)
                arrays[name] = np.frombuffer(memory, dtype).reshape(shape)

            return SimpleNamespace(bind_input=bind, bind_output=bind, arrays=arrays)

        def run_with_iobinding(self, binding, options):
            *inputs, (_, output) = binding.arrays.items()
            emulated.queue(
                int(self.settings["user_compute_stream"]), lambda: np.copyto(output, self.run(None, dict(inputs))[0])
            )

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    if starts:
        with RGBTEngine(small_onnx) as engine:
            assert engine.device == "cuda:0"
            assert_runs_like_the_cpu(engine, small_onnx)
    else:
        with pytest.raises(BackendError, match="did not start"):
            RGBTEngine(small_onnx)
