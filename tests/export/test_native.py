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
from rgbt_deploy.export.native import tune
from rgbt_deploy.export.native.compiler import compile_variants
from rgbt_deploy.export.native.fuse import fuse, keep_all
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
from tests.models import FAMILY_CHECKPOINTS, NETWORKS, lively_model, narrow_model, small_model
from tests.scenes import frames
from tests.shared import assert_parity, shared, unpack_checkpoint

triton = pytest.importorskip("triton")


def keep_none(network, proposals):
    return [False] * len(proposals)


def compiled(model, size, fp16=False, batch=1, judge=keep_all):
    source = prepare_source(model, [], fp16=fp16, imgsz=size, batch=batch)
    spec = source.metadata.spec
    return source, spec, make_program(fuse(lower(source.graph.graph, spec), fp16, judge), spec)


def assert_matches_onnx_runtime(model, size, fp16=False, batch=1, judge=keep_all, **options):
    source, spec, program = compiled(model, size, fp16, batch, judge)
    pairs = [(frames(*size, seed)[0], frames(*size, seed + 9)[0]) for seed in range(batch)]
    each = [network_inputs(spec, make_pair(spec, *pair)) for pair in pairs]
    inputs = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
    expected = onnxruntime.InferenceSession(source.graph.SerializeToString()).run(None, inputs)[0]
    for found, wanted in zip(run_program(program, spec, inputs, random.Random(0), **options), expected, strict=True):
        assert Reference.of(wanted, 0, source.metadata.reference.noise).mismatch(found, spec.dtype) is None
        if not fp16:
            assert_parity(found, wanted)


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
    assert_matches_onnx_runtime(narrow_model("yolo11n", fusion, **options), (32, 64), fp16=True, choose=fewest_steps)


CONVOLUTIONAL = [network for network in NETWORKS[1:] if "rtdetr" not in network]


@pytest.mark.parametrize("network", [network.replace("yolo12n", "yolo12l") for network in CONVOLUTIONAL])
def test_every_family_matches_onnx_runtime(network):
    """In float32, where the limits are tightest. YOLO12 at l has all that it has at n, and residual gains."""
    assert_matches_onnx_runtime(narrow_model(network, "early"), (64, 96), choose=fewest_steps)


@pytest.mark.parametrize(("network", "fusion", "join"), [("ppyoloe-s", "share", "concat"), *(
    ("yolov3-tiny", "mid", join) for join in ("add", "nin")
)])  # fmt: skip
def test_gates_and_joins_match_in_a_batch(network, fusion, join):
    model = narrow_model(network, fusion, join=join)
    assert_matches_onnx_runtime(model, (32, 64), fp16=True, batch=2, choose=fewest_steps)


@pytest.mark.slow
@pytest.mark.parametrize("network", [*CONVOLUTIONAL, "yolov9m", "yolov10m"])
def test_every_family_matches_in_float16_with_a_shared_backbone_and_in_mcf(network):
    for fusion in ("share", "mcf"):
        assert_matches_onnx_runtime(narrow_model(network, fusion), (32, 64), fp16=True, choose=fewest_steps)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FAMILY_CHECKPOINTS if not re.search("rtdetr|ctf|tfb", name)])
def test_the_papers_checkpoints_match_in_float16(name, tmp_path):
    assert_matches_onnx_runtime(unpack_checkpoint(name, tmp_path), (32, 64), fp16=True, choose=fewest_steps)


@pytest.mark.parametrize(
    ("network", "join", "operator"),
    [("rtdetr-r50", "concat", "LayerNormalization"), ("yolov3-tiny", "tfb", "LayerNormalization")],
)
def test_transformers_are_refused_with_the_backend_to_use(network, join, operator, tmp_path):
    with pytest.raises(ExportError, match=rf"no kernel for the operator {operator}.*--format engine,onnx"):
        export(narrow_model(network, "mid", join=join), format="native", arch="sm_87", imgsz=64, output=tmp_path)


def test_float32_matches_closely_at_a_size_that_no_tile_divides():
    assert_matches_onnx_runtime(lively_model(), (96, 96), choose=fewest_steps)


@pytest.mark.parametrize("share", [0, 0.5])
def test_any_choice_of_fusions_gives_the_same_result(share):
    rng = random.Random(0)

    def judge(network, proposals):
        return [rng.random() < share for _ in proposals]

    model = narrow_model("yolo11n", "mid-p3")
    assert_matches_onnx_runtime(model, (32, 96), batch=1 + bool(share), judge=judge, choose=fewest_steps)


def test_the_tuner_keeps_a_fusion_only_if_it_times_faster(monkeypatch, tmp_path):
    def measure(program, contests, gpu):
        return {
            key: [3.0 if call.constants.get("FIRST_KERNEL") else 1.0] * len(tiles)
            for key, (call, tiles) in contests.items()
        }

    monkeypatch.setenv("RGBT_CACHE", str(tmp_path))
    monkeypatch.setattr(tune, "_measure", measure)
    source, spec, _ = compiled(lively_model(), (64, 64), fp16=True)
    network = fuse(lower(source.graph.graph, spec), True, tune.Tuner(KNOWN_GPUS[90], spec).judge)
    kernels = {call.kernel for call in make_program(network, spec).calls}
    assert not any(getattr(op, "first", None) for op in network.ops) and not kernels & {"repeat", "decode"}


def test_trained_weights_match_in_float16():
    assert_matches_onnx_runtime(shared("weights/best.pt"), (64, 96), fp16=True, choose=fewest_steps)


@pytest.mark.parametrize("rank", range(0, 10, 3))
def test_other_tiles_and_batches_give_the_same_result(rank):
    def choose(variants):
        return variants[rank % len(variants)]

    assert_matches_onnx_runtime(small_model(3), (32, 96), fp16=True, batch=2, choose=choose, arch=90)


@pytest.fixture(scope="module")
def headline():
    """The program of YOLO11n mid-P3 at 512x640, with no optional fusion."""
    return compiled(lively_model(), (512, 640), fp16=True, judge=keep_none)[2]


@pytest.fixture(scope="module")
def fused():
    return compiled(lively_model(), (512, 640), fp16=True)[2]


def test_fusion_cuts_launches_and_bytes(headline, fused):
    assert len(fused.calls) <= len(headline.calls) - 20
    assert sum(call.bytes_moved for call in fused.calls) < 0.85 * sum(call.bytes_moved for call in headline.calls)


def test_concatenations_cost_no_launch_and_branches_get_their_own_lanes(headline):
    assert not [call for call in headline.calls if call.constants.get("FACTOR") == 1]
    assert headline.calls[0].constants["CHANNELS"] == 32, "both stems are one convolution"
    assert len({call.turn.lane for call in headline.calls}) >= 4


@pytest.mark.parametrize("arch", [87, 89, 90])
def test_every_kind_of_kernel_compiles_and_fits(headline, fused, arch, tmp_path):
    gpu, kinds = KNOWN_GPUS[arch], {}
    for call in headline.calls:
        c = call.constants
        traits = c.get("KERNEL"), bool(c.get("RESIDUAL_STEP")), bool(c.get("Y2_STEP")), c.get("CHANNELS") == 3
        kinds[(call.kernel, *traits)] = candidates(call, gpu, 1)[0]
    for call in fused.calls:
        parts = tuple(bool(call.constants.get(name)) for name in ("COARSE_CHANNELS", "FIRST_KERNEL", "TAIL_CHANNELS"))
        kinds.setdefault((*parts, call.constants.get("DECODE")), candidates(call, gpu, 1)[0])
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


@pytest.fixture(scope="module")
def other_calls():
    """One of each kind of call that YOLO11 does not make."""
    kinds = {}
    for network in ("yolo12l", "ppyoloe-s", "yolov3-tiny", "yolov6n", "yolov9t"):
        for call in compiled(narrow_model(network, "rgb"), (256, 320), fp16=True, judge=keep_none)[2].calls:
            c = call.constants
            traits = {
                call.kernel: call.kernel in ("mean", "gate"),
                "areas": call.kernel == "attention" and c["RUN"] < c["PIXELS"],
                f"depthwise {c.get('KERNEL')}": call.kernel == "depthwise" and c["KERNEL"] != 3,
                "hardsigmoid": c.get("ACTIVATION") == "hardsigmoid",
                "zero padding": c.get("ZERO_PADDED"),
                "depth to space": c.get("PHASE_STEP"),
            }
            kinds |= {trait: call for trait, present in traits.items() if present}
            assert call.kernel != "max_pool" or c["KERNEL"] <= 5, "large pools are chains of small ones"
    assert len(kinds) == 9
    return list(kinds.values())


@pytest.mark.parametrize("arch", [87, 90])
def test_the_other_families_kernels_compile_and_fit(other_calls, arch):
    kernels = compile_variants([candidates(call, KNOWN_GPUS[arch], 1)[0] for call in other_calls], arch)
    assert len(kernels) == 9 and all(kernel.shared <= KNOWN_GPUS[arch].shared_memory for kernel in kernels.values())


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
