"""RGBTEngine on a GPU, with the native backend."""

import gc
import itertools
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

from rgbt_deploy import GPUError, InputError, ModelFileError, RGBTEngine, export
from rgbt_deploy.export.native import tune
from rgbt_deploy.export.native.plan import Planner
from rgbt_deploy.runtime.cuda import sharing
from rgbt_deploy.runtime.cuda.device import Device, Stopwatch
from rgbt_deploy.runtime.cuda.driver import cu
from rgbt_deploy.runtime.native_file import NativeFile
from tests.emulator.driver import ATTRIBUTES
from tests.gpu import DeviceArray
from tests.scenes import as_counts, assert_same, frames

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def engine(native_file):
    with RGBTEngine(native_file) as engine:
        yield engine


@pytest.fixture(scope="module")
def cases(engine):
    """Pairs of changing sizes and types, each with its result."""
    pairs = [
        frames(*size, seed=seed) for seed, size in enumerate([(64, 96), (200, 150), (40, 60), (64, 96), (90, 300)])
    ]
    pairs[2] = pairs[2][0], as_counts(pairs[2][1])
    return [(pair, engine.infer(*pair)) for pair in pairs]


def test_it_computes_what_onnx_runtime_does(engine, small_onnx):
    assert (engine.backend, engine.device) == ("native", "cuda:0")
    with RGBTEngine(small_onnx, device="cpu") as other:
        for pair in (frames(), (frames()[0], None), (None, as_counts(frames()[1]))):
            found, expected = engine.predictions(*pair), other.predictions(*pair)
            np.testing.assert_allclose(found[:4], expected[:4], atol=0.5)
            np.testing.assert_allclose(found[4:], expected[4:], atol=0.01)
        assert abs(len(engine.infer(*frames())) - len(other.infer(*frames()))) <= 2


def test_results_repeat_exactly_and_are_never_overwritten(engine, cases):
    for pair, expected in cases:
        assert_same(engine.infer(*pair), expected)
    assert not np.array_equal(cases[0][1].scores, cases[3][1].scores)


def test_a_batch_of_any_length_equals_single_calls(engine, cases):
    pairs, expected = zip(*cases)
    for found, wanted in zip(engine.infer_batch(*zip(*pairs)), expected, strict=True):
        assert_same(found, wanted)


def test_each_class_is_held_to_its_own_conf(engine, cases):
    pair = cases[0][0]
    every = engine.infer(*pair, max_det=1000).to_list()
    conf = {every[0]["label"]: 1}
    expected = [item for item in every if item["label"] not in conf][:5]
    assert expected and engine.infer(*pair, conf=conf, max_det=5).to_list() == expected
    assert next(engine.stream([pair], conf=conf, max_det=5)).to_list() == expected


def test_device_arrays_are_awaited(engine, cases):
    for pair, expected in cases[:3]:
        assert_same(engine.infer(*map(DeviceArray, pair)), expected)


def test_a_cpu_backend_takes_device_arrays(small_onnx):
    rgb, ir = frames()
    pair = rgb[::-1, :, ::-1], as_counts(ir)
    with RGBTEngine(small_onnx, device="cpu") as engine:
        assert_same(engine.infer(*map(DeviceArray, pair)), engine.infer(*pair))


@pytest.mark.parametrize("library", ["torch", "cupy", "pycuda"])
def test_arrays_of_real_libraries(library, engine, cases, real_gpu):
    module = pytest.importorskip(library)
    (pair, expected) = cases[0]
    if library == "torch":
        if not module.cuda.is_available():
            pytest.skip("this torch has no CUDA")
        with module.cuda.stream(module.cuda.Stream()):
            return assert_same(engine.infer(*(module.from_numpy(frame).cuda() + 0 for frame in pair)), expected)
    if library == "pycuda":
        pytest.importorskip("pycuda.autoinit")
    convert = module.asarray if library == "cupy" else pytest.importorskip("pycuda.gpuarray").to_gpu
    assert_same(engine.infer(*map(convert, pair)), expected)


def test_an_array_in_another_context_is_copied_and_that_context_stays_current(engine, cases, emulated):
    (rgb, ir), expected = cases[0]
    array = DeviceArray(rgb)
    emulated.memory[array.base]["context"] = 0xABC  # as pycuda.autoinit's would be
    cu.CtxPushCurrent(0xABC)
    copies = emulated.calls["MemcpyAsync"]
    assert_same(engine.infer(array, ir), expected)
    assert (int(cu.CtxPopCurrent()), emulated.calls["MemcpyAsync"]) == (0xABC, copies + 1)


def test_a_device_array_that_is_not_in_gpu_memory_is_refused(engine, cases):
    (rgb, ir), expected = cases[0]
    array = DeviceArray(rgb)
    array.__cuda_array_interface__["data"] = rgb.ctypes.data, False
    with pytest.raises(InputError, match="not in GPU memory"):
        engine.infer(array, ir)
    assert_same(engine.infer(rgb, ir), expected)


@pytest.mark.parametrize("kind", ["pageable", "pinned", "device"])
def test_stream_survives_a_camera_that_reuses_its_buffers(engine, cases, kind):
    def camera():
        for pair, _ in cases:
            if kind == "device":
                buffers = list(map(DeviceArray, pair))
            else:
                buffers = [(engine.frame_buffer if kind == "pinned" else np.empty)(f.shape, f.dtype) for f in pair]
                for buffer, frame in zip(buffers, pair):
                    buffer[:] = frame
            yield buffers
            for buffer in buffers:
                buffer.clear() if kind == "device" else buffer.fill(0)

    for found, (_, expected) in zip(engine.stream(camera()), cases, strict=True):
        assert_same(found, expected)


def test_stream_reads_ahead_only_of_a_source_that_is_faster_than_the_network(engine, cases, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("rgbt_deploy.runtime.engine.perf_counter", lambda: clock.append(clock[-1] + 1) or clock[-1])

    def lag(wait):
        given = []

        def source():
            for _ in range(4):
                clock.append(clock[-1] + wait)
                given.append(1)
                yield cases[0][0]

        return [len(given) - number for number, _ in enumerate(engine.stream(source()), 1)]

    assert lag(wait=-0.5) == [0, 1, 1, 0]
    assert lag(wait=33) == [0, 0, 0, 0]


def test_a_stream_can_be_interleaved_abandoned_or_fail(engine, cases):
    pairs = [pair for pair, _ in cases]
    stream = engine.stream([*pairs[:3], (pairs[0][1], pairs[0][0])])
    for pair, expected in cases[:3]:
        assert_same(next(stream), expected)
        assert_same(engine.infer(*pair), expected)
    with pytest.raises(InputError, match=r"Pair 3.*swapped"):
        next(stream)
    abandoned = engine.stream(pairs)
    next(abandoned), next(abandoned), abandoned.close()
    assert_same(engine.infer(*pairs[1]), cases[1][1])


def test_any_thread_may_use_an_engine_while_another_opens_its_own(engine, native_file, cases):
    def job(index):
        pair, expected = cases[index % len(cases)]
        if index % 3:
            return assert_same(engine.infer(*pair), expected)
        with RGBTEngine(native_file) as own:
            assert_same(own.infer(*pair), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(6)))


def test_a_call_is_one_graph_and_one_wait_and_describes_only_what_has_changed(engine, cases, emulated):
    def calls(pair, **options):
        before = emulated.calls.copy()
        engine.infer(*pair, **options)
        return {name: count for name, count in (emulated.calls - before).items() if "Ctx" not in name}

    described = {"MemcpyHtoDAsync": 3, "GraphLaunch": 1, "StreamSynchronize": 1}
    for pair, _ in cases:
        assert calls(pair, conf=0.3) == described
        assert calls(pair, conf=0.3) == described | {"MemcpyHtoDAsync": 2}
    assert calls(cases[-1][0], conf=0.4) == described


def test_a_call_like_the_last_still_reads_its_own_frames_and_options(engine, cases):
    (first, first_found), (second, second_found) = cases[0], cases[3]  # of one size
    counts = [(pair[0], as_counts(pair[1], low=low)) for pair, low in ((first, 7000), (second, 20_000))]
    expected = list(engine.stream(counts))
    for pair, wanted in [(first, first_found), (second, second_found), *zip(counts, expected), (first, first_found)]:
        assert_same(engine.infer(*pair), wanted)
    assert len(engine.infer(*first, max_det=1)) == 1
    assert_same(engine.infer(first[0][..., ::-1].copy()[..., ::-1], first[1]), first_found)


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_everything_is_freed(native_file, cases, emulated, closed):
    gc.collect()
    before = emulated.live()
    engine = RGBTEngine(native_file)
    buffer = engine.frame_buffer((4, 4))
    list(engine.stream(pair for pair, _ in cases[:3]))
    engine.close() if closed else (engine := None)
    buffer[:] = 7
    assert buffer.sum() == 112
    del buffer
    assert emulated.live() == before


@pytest.fixture
def jetson(emulated, monkeypatch):
    """Sets the seconds that loading measures: to copy and to read in place, at the input's size and then resized."""
    monkeypatch.setitem(ATTRIBUTES, 18, 1)  # CU_DEVICE_ATTRIBUTE_INTEGRATED
    monkeypatch.setattr(sharing, "TRIALS", 1)
    measure = Stopwatch.seconds

    def times(*seconds):
        given = iter(seconds)
        monkeypatch.setattr(Stopwatch, "seconds", lambda watch, work: measure(watch, work) and next(given))

    return times


def test_where_a_jetson_reads_in_place_frames_are_copied_once_or_not_at_all(native_file, cases, emulated, jetson):
    jetson(2, 1, 2, 1)
    with RGBTEngine(native_file) as engine:
        (rgb, ir), expected = cases[1]
        uploads, pinned = emulated.calls["MemcpyHtoDAsync"], engine.frame_buffer(rgb.shape)
        pinned[::-1] = rgb
        blocks = emulated.calls["MemHostAlloc"]
        assert_same(engine.infer(pinned[::-1], ir), expected)
        assert emulated.calls["MemHostAlloc"] == blocks + 1, "only the thermal frame needs a copy"
        assert_same(engine.infer(rgb, ir), expected)
        assert emulated.calls["MemcpyHtoDAsync"] == uploads + 2, "only the parameter blocks are uploaded"


def test_a_jetson_copies_the_frames_that_it_measured_to_be_slower_in_place(native_file, cases, emulated, jetson):
    jetson(2, 1, 1, 2)
    with RGBTEngine(native_file) as engine:
        for (pair, expected), copies in ((cases[0], 0), (cases[1], 2)):  # at the input's size, and resized
            engine.infer(*pair)
            uploads = emulated.calls["MemcpyHtoDAsync"]
            assert_same(engine.infer(*pair), expected)
            assert emulated.calls["MemcpyHtoDAsync"] == uploads + copies


def test_memory_is_flat_over_100000_calls(engine, cases, real_gpu):
    device = Device()

    def memory_after(calls):
        for index in range(calls):
            engine.infer(*cases[index % len(cases)][0])
        with device:
            return np.array([psutil.Process().memory_info().rss, -cu.MemGetInfo()[0]])

    settled = memory_after(2000)
    assert (memory_after(100_000) - settled < 2 << 20).all()


def test_a_fault_is_a_gpu_error_and_closing_still_works(native_file, monkeypatch):
    engine = RGBTEngine(native_file)
    monkeypatch.delattr(cu, "StreamSynchronize")
    monkeypatch.setattr(cu.api, "cuStreamSynchronize", lambda _: (cu.api.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,))
    with pytest.raises(GPUError, match=r"ILLEGAL_ADDRESS.*restart"):
        engine.infer(*frames())
    engine.close()
    engine.close()


def test_stage_times_cover_the_pipeline(engine, cases):
    times = engine.stage_times(*cases[0][0], repeats=2)
    assert list(times) == ["upload", "preprocess", "network", "postprocess"]
    assert all(len(each) == 2 and min(each) > 0 for each in times.values())
    assert_same(engine.infer(*cases[1][0]), cases[1][1])


def altered(native_file, folder, change):
    file = NativeFile.read(native_file)
    change(file)
    (folder / "m.rgbt").write_bytes(file.to_bytes())
    return folder / "m.rgbt"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.metadata.built.update(arch=53), r"built for sm_53.*this GPU is sm_\d+.*rgbt-export"),
        (lambda file: file.metadata.built.update(cuda=99), "CUDA 99 kernels"),
        (
            lambda file: setattr(file, "weights", bytes(512) + file.weights[512:]),
            "does not compute what its source did",
        ),
    ],
)
def test_an_engine_that_would_be_wrong_here_is_refused_as_it_loads(native_file, tmp_path, change, message):
    with pytest.raises(ModelFileError, match=message):
        RGBTEngine(altered(native_file, tmp_path, change))


def test_an_engine_from_a_release_with_other_kernels_still_runs(native_file, tmp_path, cases):
    path = altered(native_file, tmp_path, lambda file: vars(file).update(pipeline_digest="old", pipeline_cubin=b""))
    with RGBTEngine(path) as engine:
        assert_same(engine.infer(*cases[0][0]), cases[0][1])


def test_tuning_is_cached_and_a_tuned_engine_passes_its_check(small_onnx, tmp_path, monkeypatch):
    def schedule(name):
        with zipfile.ZipFile(export(small_onnx, format="native", output=tmp_path / name).files["native"]) as archive:
            assert json.loads(archive.read("metadata.json"))["built"]["tuned"]
            return archive.read("schedule.json")

    first = schedule("first.rgbt")
    monkeypatch.delattr(tune, "_measure")
    assert schedule("second.rgbt") == first


def test_the_tuner_takes_the_fastest_kernel_unless_its_results_differ(small_onnx, tmp_path, monkeypatch):
    def build(name):
        monkeypatch.setenv("RGBT_CACHE", str(tmp_path / name))
        file = NativeFile.read(export(small_onnx, format="native", output=tmp_path / f"{name}.rgbt").files["native"])
        return {kernel.cubin for kernel in file.kernels}

    def with_a_bug_after_the_first(planner, option, rank=0):
        call = sound(planner, option, rank)
        return replace(call, constants=bytes(len(call.constants))) if rank else call

    sound, measure, clock = Planner.call, Stopwatch.seconds, itertools.count(1)
    monkeypatch.setattr(Stopwatch, "seconds", lambda watch, work: measure(watch, work) and 1 - next(clock) / 1e4)
    latest = build("sound")  # each contender seems faster than the one before
    monkeypatch.setattr(Planner, "call", with_a_bug_after_the_first)
    assert not latest & build("planted"), "and the export has passed its check"
