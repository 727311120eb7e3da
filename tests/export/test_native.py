"""The native compiler, without a GPU: the machine code that it writes runs on the CPU."""

import re

import pytest
from torch import nn

from rgbt_deploy import BackendError, ExportError, InputError, RGBTEngine, export
from rgbt_deploy.export.native import plan
from rgbt_deploy.export.native.compiler import compile_sources
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline
from rgbt_deploy.runtime.native_file import NativeFile
from rgbt_deploy.spec.model import MAX_CLASSES
from tests.models import FAMILY_CHECKPOINTS, NETWORKS, lively_model, narrow_model, small_model
from tests.native import assert_matches_onnx_runtime, built, code_of
from tests.shared import unpack_checkpoint

CONVOLUTIONAL = [network for network in NETWORKS[1:] if "rtdetr" not in network]


def check(model, size, folder, arch=87, **options):
    source = prepare_source(model, [], imgsz=size, **options)
    file = built(source, folder, arch)
    assert_matches_onnx_runtime(file, source)
    assert not any(code_of(kernel).stack for kernel in file.kernels), "no registers spill"
    return file


@pytest.mark.parametrize(
    ("fusion", "options"),
    [
        *((fusion, {"ir_channels": 1 + 2 * (index % 2)}) for index, fusion in enumerate(FUSIONS) if fusion != "mid-p3"),
        ("mcf", {"main": "rgb"}),
    ],
)
@pytest.mark.slow
def test_every_fusion_mode_matches_onnx_runtime(fusion, options, tmp_path):
    check(narrow_model("yolo11n", fusion, **options), (32, 64), tmp_path, fp16=True)


QUICK_FAMILIES = ("yolo12n", "yolov6n", "yolov3-tiny", "yolov4-tiny", "yolov10n")  # the rest have few other operations


@pytest.mark.parametrize(
    "network",
    [
        pytest.param(network.replace("yolo12n", "yolo12l"), marks=() if network in QUICK_FAMILIES else pytest.mark.slow)
        for network in CONVOLUTIONAL
    ],
)
def test_every_family_matches_onnx_runtime(network, tmp_path):
    """In float32, where the limits are tightest. YOLO12 at l has all that it has at n, and residual gains."""
    check(narrow_model(network, "early"), (64, 96), tmp_path)


@pytest.mark.parametrize(
    ("network", "fusion", "join"),
    [("ppyoloe-s", "share", "concat"), ("yolov3-tiny", "mid", "add"), ("yolov3-tiny", "mid", "nin")],
)
@pytest.mark.slow
def test_gates_and_joins_match_in_a_batch(network, fusion, join, tmp_path):
    check(narrow_model(network, fusion, join=join), (32, 64), tmp_path, fp16=True, batch=2)


@pytest.mark.slow
@pytest.mark.parametrize("network", [*CONVOLUTIONAL, "yolov9m", "yolov10m"])
def test_every_family_matches_in_float16_with_a_shared_backbone_and_in_mcf(network, tmp_path):
    for fusion in ("share", "mcf"):
        check(narrow_model(network, fusion), (32, 64), tmp_path, fp16=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FAMILY_CHECKPOINTS if not re.search("rtdetr|ctf|tfb", name)])
def test_the_papers_checkpoints_match_in_float16(name, tmp_path):
    check(unpack_checkpoint(name, tmp_path), (32, 64), tmp_path, fp16=True)


@pytest.mark.parametrize(
    ("network", "join", "operator"),
    [("rtdetr-r50", "concat", "LayerNormalization"), ("yolov3-tiny", "tfb", "LayerNormalization")],
)
def test_transformers_are_refused_with_the_backend_to_use(network, join, operator, tmp_path):
    with pytest.raises(ExportError, match=rf"no kernel for the operator {operator}.*--format engine,onnx"):
        export(narrow_model(network, "mid", join=join), format="native", arch="sm_87", imgsz=64, output=tmp_path)


@pytest.mark.slow
def test_float32_matches_closely_at_a_size_that_no_tile_divides(tmp_path):
    file = check(lively_model(), (96, 224), tmp_path)
    assert len({launch.stream for launch in file.launches}) >= 3, "branches get their own streams"


def test_a_chain_that_always_spills_is_cut_into_shorter_ones(tmp_path, monkeypatch):
    def spilling_if_fused(sources, arch):
        return {
            source: each._replace(spills="__" in source.name) for source, each in compile_sources(sources, arch).items()
        }

    assert any("__" in kernel.name for kernel in check(small_model(), (32, 64), tmp_path).kernels)
    monkeypatch.setattr(plan, "compile_sources", spilling_if_fused)
    assert not any("__" in kernel.name for kernel in check(small_model(), (32, 64), tmp_path).kernels)


def test_the_most_classes_that_a_model_may_have(tmp_path):
    check(small_model(classes=MAX_CLASSES), (32, 64), tmp_path, fp16=True)


@pytest.mark.parametrize("arch", [75, 87, 89, 90, 120])
def test_the_kernels_around_the_network_compile(arch):
    assert compile_pipeline(arch).code.startswith(b"\x7fELF")


def test_cross_compiling_for_an_orin_uses_cuda_12(small_onnx, tmp_path, no_gpu):
    result = export(small_onnx, arch="sm_87", output=tmp_path / "orin.rgbt")
    file = NativeFile.read(result.files["native"])
    assert (file.metadata.built["arch"], file.metadata.built["cuda"]) == (87, 12)
    assert any("orin.rgbt will be checked when it is loaded" in note for note in result.notes)
    with pytest.raises(BackendError, match="no NVIDIA driver"):
        RGBTEngine(result.files["native"])


def test_a_float32_export_says_what_float16_would_gain(tmp_path):
    notes = export(small_model(), format="native", arch="sm_87", imgsz=(256, 320), output=tmp_path).notes
    (gain,) = (float(found[1]) for note in notes if (found := re.search(r"--fp16.* ([\d.]+) times", note)))
    assert 1.2 < gain < 10
    notes = export(small_model(), format="native", arch="sm_87", imgsz=64, fp16=True, output=tmp_path).notes
    assert not any("--fp16" in note for note in notes)


def test_without_a_gpu_the_target_must_be_named(small_onnx, no_gpu):
    with pytest.raises(BackendError, match="--arch sm_87"):
        export(small_onnx, format="native")
    with pytest.raises(InputError, match=r"arch is 'orin'.*sm_87 \(Jetson Orin\)"):
        export(small_onnx, format="native", arch="orin")


def test_an_operator_that_it_lacks_is_named(tmp_path):
    model = small_model()
    model.p3.act = nn.Tanh()
    with pytest.raises(ExportError, match=r"no kernel for the operator Tanh.*--format engine,onnx"):
        export(model, format="native", arch="sm_87", imgsz=64, output=tmp_path / "m")
    assert not list(tmp_path.iterdir())
