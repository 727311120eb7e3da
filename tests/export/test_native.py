"""The native compiler, without a GPU: its kernels and schedule run in Triton's interpreter."""

import random
import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from torch import nn

from rgbt_deploy import BackendError, ExportError, InputError, RGBTEngine, export
from rgbt_deploy.export.native.compiler import compile_variants
from rgbt_deploy.export.native.lower import lower
from rgbt_deploy.export.native.program import make_program
from rgbt_deploy.export.native.tiles import KNOWN_GPUS, candidates
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.nn.fusion import FUSIONS
from rgbt_deploy.runtime.cuda.nvrtc import compile_pipeline
from rgbt_deploy.runtime.native_file import NativeFile
from rgbt_deploy.runtime.reference import Reference
from tests.emulator.interpret import run_program
from tests.models import lively_model, small_model
from tests.scenes import frames
from tests.shared import shared

triton = pytest.importorskip("triton")


def compiled(model, size, fp16=False, batch=1):
    source = prepare_source(model, [], fp16=fp16, imgsz=size, batch=batch)
    spec = source.metadata.spec
    return source, spec, make_program(lower(source.graph.graph, spec), spec)


def assert_matches_onnx_runtime(model, size, fp16=False, batch=1, **options):
    source, spec, program = compiled(model, size, fp16, batch)
    pairs = [(frames(*size, seed)[0], frames(*size, seed + 9)[0]) for seed in range(batch)]
    each = [network_inputs(spec, make_pair(spec, *pair)) for pair in pairs]
    inputs = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
    expected = onnxruntime.InferenceSession(source.graph.SerializeToString()).run(None, inputs)[0]
    for found, wanted in zip(run_program(program, spec, inputs, random.Random(0), **options), expected, strict=True):
        assert Reference.of(wanted, 0, source.metadata.reference.noise).mismatch(found, spec.dtype) is None


def fewest_steps(variants):
    """The interpreter takes as long over a small tile as over a large one."""
    return min(variants, key=lambda each: each.grid[0] * each.grid[1] / dict(each.constants).get("BLOCK_K", 1))


@pytest.mark.parametrize(
    ("fusion", "options"),
    [
        *((fusion, {"ir_channels": 1 + 2 * (index % 2)}) for index, fusion in enumerate(FUSIONS) if fusion != "mid-p3"),
        ("mcf", {"main": "rgb"}),
    ],
)
def test_every_fusion_mode_matches_onnx_runtime(fusion, options):
    assert_matches_onnx_runtime(lively_model(fusion, **options), (32, 64), fp16=True, choose=fewest_steps)


def test_float32_matches_closely_at_a_size_that_no_tile_divides():
    assert_matches_onnx_runtime(lively_model(), (96, 96), choose=fewest_steps)


def test_trained_weights_match_in_float16():
    assert_matches_onnx_runtime(shared("weights/best.pt"), (64, 96), fp16=True, choose=fewest_steps)


@pytest.mark.parametrize("rank", range(0, 10, 3))
def test_other_tiles_and_batches_give_the_same_result(rank):
    def choose(variants):
        return variants[rank % len(variants)]

    assert_matches_onnx_runtime(small_model(3), (32, 96), fp16=True, batch=2, choose=choose, arch=90)


@pytest.fixture(scope="module")
def headline():
    """The program of YOLO11n mid-P3 at 512x640."""
    return compiled(lively_model(), (512, 640), fp16=True)[2]


def test_concatenations_cost_no_launch_and_branches_get_their_own_lanes(headline):
    assert not [call for call in headline.calls if call.constants.get("FACTOR") == 1]
    assert headline.calls[0].constants["CHANNELS"] == 32, "both stems are one convolution"
    assert len({call.turn.lane for call in headline.calls}) >= 4


@pytest.mark.parametrize("arch", [87, 89, 90])
def test_every_kind_of_kernel_compiles_and_fits(headline, arch, tmp_path):
    gpu, kinds = KNOWN_GPUS[arch], {}
    for call in headline.calls:
        c = call.constants
        traits = c.get("KERNEL"), bool(c.get("RESIDUAL_STEP")), bool(c.get("Y2_STEP")), c.get("CHANNELS") == 3
        kinds[(call.kernel, *traits)] = candidates(call, gpu, 1)[0]
    single = compiled(small_model(), (64, 96))[2].calls[1]
    kernels = compile_variants([*kinds.values(), candidates(single, gpu, 1)[0]], arch)
    assert {kernel.name for kernel in kernels.values()} >= {
        "conv",
        "depthwise",
        "max_pool",
        "repeat",
        "attention",
        "decode",
    }
    assert all(kernel.shared <= gpu.shared_memory for kernel in kernels.values())

    (cubin := tmp_path / "conv.cubin").write_bytes(kernels[kinds["conv", 3, True, False, False]].cubin)
    disassembler = Path(triton.__file__).parent / "backends/nvidia/bin/nvdisasm"
    code = subprocess.run([disassembler, cubin], capture_output=True, text=True, check=True).stdout
    assert re.search(r"HG?MMA", code) and re.search(r"LDGSTS\S*\.128", code), "matrix units, fed 16 bytes at a time"


@pytest.mark.parametrize("arch", [75, 87, 89, 90, 120])
def test_the_cuda_c_kernels_compile(arch):
    assert compile_pipeline(arch).code.startswith(b"\x7fELF")


def test_cross_compiling_for_an_orin_uses_cuda_12_throughout(small_onnx, tmp_path, no_gpu):
    result = export(small_onnx, arch="sm_87", output=tmp_path / "orin.rgbt")
    file = NativeFile.read(result.files["native"])
    assert (file.metadata.built["arch"], file.metadata.built["cuda"]) == (87, 12)
    assert any("orin.rgbt will be checked when it is loaded" in note for note in result.notes)
    with pytest.raises(BackendError, match="no NVIDIA driver"):
        RGBTEngine(result.files["native"])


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
