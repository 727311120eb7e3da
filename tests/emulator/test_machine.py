"""The runner computes what NumPy does, and finds bugs that are planted in kernels."""

import struct

import numpy as np
import pytest

from rgbt_deploy.export.native import compiler
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.kernels import network_source
from rgbt_deploy.runtime.cuda.nvrtc import compile_cubin
from tests.emulator.machine.code import disassemble
from tests.emulator.machine.floats import TANH_ERROR
from tests.emulator.machine.memory import GlobalMemory
from tests.emulator.machine.run import run
from tests.emulator.machine.threads import Fault, Launch
from tests.models import narrow_model
from tests.native import built, generated_inputs, run_network

BLOCKS, THREADS = 3, 128
KERNEL = """
extern "C" __global__ void kernel(const TYPE* inputs, TYPE* outputs) {
    __shared__ __align__(16) TYPE shared[128];
    const int own = threadIdx.x, index = blockIdx.x * 128 + own;
    const TYPE a = inputs[index], b = inputs[383 - index];
    const unsigned address = __cvta_generic_to_shared(shared + own);
    const TYPE* from = inputs + index;
    #define COPY asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(address), "l"(from) : "memory");
    #define COMMIT asm volatile("cp.async.commit_group;" ::: "memory");
    #define WAIT(newest) asm volatile("cp.async.wait_group " #newest ";" ::: "memory");
    volatile TYPE* seen = shared;
    TYPE& result = outputs[index];
    BODY
}
"""


def computed(body, inputs, arch=87):
    source = KERNEL.replace("BODY", body).replace("TYPE", {"f": "float", "i": "int"}[inputs.dtype.kind])
    code, outputs = disassemble(compile_cubin(source, arch, ["--fmad=false"]).code)["kernel"], np.zeros_like(inputs)
    memory = {1 << 40: inputs.view(np.uint8), 1 << 41: outputs.view(np.uint8)}
    launch = Launch((BLOCKS, 1, 1), (THREADS, 1, 1), 0, [struct.pack("<Q", address) for address in memory])
    run(code, launch, GlobalMemory(memory))
    return outputs


INTEGERS = np.random.default_rng(0).integers(-(2**31), 2**31, BLOCKS * THREADS).astype(np.int32)
FLOATS = np.random.default_rng(0).normal(size=BLOCKS * THREADS).astype(np.float32)


@pytest.mark.parametrize("arch", [75, 87, 90])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("result = (unsigned)a / (b & 0xFFF | 1);", lambda a, b: a.view(np.uint32) // (b & 0xFFF | 1)),
        ("result = (long long)a * b >> (b & 63);", lambda a, b: a.astype(np.int64) * b >> (b & 63)),
        ("result = __popc(a);", lambda a, b: [x.bit_count() for x in a.view(np.uint32).tolist()]),
        ("result = min(a, b) / 4096;", lambda a, b: np.trunc(np.minimum(a, b) / 4096)),
        (
            "int digits = 0; for (unsigned x = a & 0xFFFF; x; x /= 3) ++digits; result = digits;",
            lambda a, b: ((a & 0xFFFF)[:, None] >= 3 ** np.arange(12)).sum(1),
        ),
    ],
)
def test_integers_and_loops_that_differ_between_threads(body, expected, arch):
    wanted = np.asarray(expected(INTEGERS, INTEGERS[::-1])).astype(np.int64).astype(np.int32)
    np.testing.assert_array_equal(computed(body, INTEGERS, arch), wanted)


def test_division_is_exact_on_its_slow_path_too():
    with np.errstate(all="ignore"):
        values = FLOATS * (10.0 ** np.random.default_rng(1).uniform(-42, 37, FLOATS.size)).astype(np.float32)
        np.testing.assert_array_equal(computed("result = a / b;", values), values / values[::-1])


def test_tanh_is_given_its_whole_documented_error():
    errors = computed('asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(a));', FLOATS) / np.tanh(FLOATS) - 1
    np.testing.assert_allclose(np.abs(errors), TANH_ERROR, rtol=0.01)
    assert errors.min() < 0 < errors.max()


@pytest.mark.parametrize(
    "body",
    [
        "seen[own] = a; __syncthreads(); result = seen[127 - own];",
        "COPY COMMIT COMMIT WAIT(1) __syncthreads(); result = seen[127 - own];",
    ],
)
def test_a_sound_exchange_between_warps_passes(body):
    np.testing.assert_array_equal(computed(body, INTEGERS), INTEGERS.reshape(BLOCKS, -1)[:, ::-1].ravel())


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("seen[own] = a; result = seen[127 - own];", "race.*reads.*written"),
        ("seen[own] = a; __syncthreads(); result = seen[127 - own]; seen[own] = b;", "race.*writes.*read"),
        ("seen[own] = a; seen[127 - own] = b;", "race.*writes.*written"),
        ("seen[own % 32] = a;", "race.*different values"),
        ("seen[own] = a; if (blockIdx.x == 2 && own == 0) result = seen[32];", "race.*reads"),
        ("((volatile char*)shared)[own] = a; if (own == 0) result = ((volatile char*)shared)[32];", "race.*reads"),
        ("seen[own] = 0; __syncthreads(); atomicAdd(shared + own % 2, a); result = seen[0];", "race.*reads"),
        ("COPY COMMIT __syncthreads(); result = seen[own];", "missing wait"),
        ("COPY COMMIT WAIT(1) __syncthreads(); result = seen[own];", "missing wait"),
        ("COPY WAIT(0) __syncthreads(); result = seen[own];", "missing wait"),
        ("COPY COMMIT WAIT(0) result = seen[127 - own];", "race.*reads"),
        ("COPY COMMIT if (own < 96) WAIT(0) __syncthreads(); result = seen[127 - own];", "missing wait"),
        ("result = seen[own + 1];", "beyond the block's 512 bytes"),
        ("result = inputs[index + 1];", "in no allocation"),
        ("result = *(const int*)((const char*)inputs + own);", "not aligned"),
    ],
)
def test_a_planted_bug_is_found(body, fault):
    with pytest.raises(Fault, match=fault):
        computed(body, INTEGERS)


@pytest.fixture(scope="module")
def source():
    return prepare_source(narrow_model("yolov3-tiny", "early"), [], fp16=True, imgsz=64)


@pytest.mark.parametrize(
    ("sound", "planted", "fault"),
    [
        ("    __syncthreads();\n", "", "race"),
        ('"n"(NEWEST)', '"n"(NEWEST + 1)', "missing wait"),
        ("shared_memory + start +", "shared_memory + start / 2048 * 1024 +", "race|missing wait"),
    ],
)
def test_a_bug_planted_in_the_networks_kernels_is_found(sound, planted, fault, source, tmp_path, monkeypatch):
    assert sound in network_source()
    monkeypatch.setattr(compiler, "network_source", lambda: network_source().replace(sound, planted))
    monkeypatch.setattr(compiler, "_compile", compiler._compile.__wrapped__)  # without its cache
    with pytest.raises(Fault, match=fault):
        run_network(built(source, tmp_path), generated_inputs(source.metadata.spec))
