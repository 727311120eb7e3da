import json
import shutil
import sys
from types import SimpleNamespace

import cv2
import pytest

from rgbt_deploy.bench import latency, nvml
from rgbt_deploy.bench.jetson import Jetson
from rgbt_deploy.bench.reading import Reading, Recorder
from rgbt_deploy.bench.run import benchmark
from tests.commands import run_command


@pytest.fixture
def spend(monkeypatch):
    """A simulated clock, and the function that moves it on."""
    now = [0.0]

    def spend(seconds):
        now[0] += seconds

    monkeypatch.setattr(latency, "perf_counter", lambda: now[0])
    monkeypatch.setattr(latency, "sleep", spend)
    return spend


def test_percentiles_leave_out_the_warm_up_and_the_time_between_calls(spend):
    durations = iter([9, 9, 9, *(milliseconds / 1e3 for milliseconds in range(101))])
    result = latency.time_calls(lambda: spend(next(durations)), runs=101, between=lambda: spend(1))
    assert (result.p50_ms, result.p90_ms, result.p99_ms, result.pairs_per_second) == pytest.approx((50, 90, 99, 20))


@pytest.mark.parametrize(("duration", "rate", "missed"), [(0.01, 30, 0), (0.05, 20, 300)])
def test_pacing_counts_late_and_dropped_frames(spend, duration, rate, missed):
    result = latency.time_calls(lambda: spend(duration), seconds=10, fps=30)
    assert result.pairs_per_second == pytest.approx(rate, rel=0.01)
    assert result.missed_deadlines == pytest.approx(missed, abs=2 * bool(missed))


def test_the_command_compares_models_and_merges_machines(onnx_file, checkpoint, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    odd = shutil.copy(onnx_file, tmp_path / "[red]$x^$.onnx")
    first, other, plot = tmp_path / "first.json", tmp_path / "other.json", tmp_path / "plot.png"
    assert run_command("bench", "--weights", odd, checkpoint, "--imgsz", 96, 128, "--runs", 3, "--json", first) == 0
    stored = json.loads(first.read_text())
    assert [each["backend"] for each in stored["results"]] == ["onnxruntime", "pytorch"]
    for each in stored["results"]:
        assert 0 < each["p50_ms"] <= each["p90_ms"] <= each["p99_ms"] and each["paced"]["runs"] == 3
        assert each["stages_ms"]["network"] > 0 and each["detections"] > 0 and "numpy" in each["machine"]["versions"]

    each["machine"]["name"], each["throttled_by"] = "Orin", ["over-current"]
    other.write_text(json.dumps(stored))
    assert run_command("bench", "--merge", first, other, "--plot", plot) == 0
    printed = capsys.readouterr().out
    assert "[red]$x^$.onnx" in printed and "Orin was throttled (over-current)" in printed
    assert cv2.imread(str(plot)).std() > 10
    other.write_text('{"version": 1, "results": [{}]}')
    for arguments in (["--merge", other], ["--weights", odd, "--runs", 0], ["--weights", odd, "--json", odd], []):
        assert run_command("bench", *arguments) == 2


@pytest.mark.gpu
def test_a_gpu_result_names_the_device_and_its_memory(native_file):
    result = benchmark(native_file, runs=2, fps=None)
    assert (
        result["machine"]["arch"].startswith("sm_") and result["gpu_memory_mb"] >= 0 and "upload" in result["stages_ms"]
    )


def board(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return Jetson(root)


def rails(chip, *readings):
    folder = f"sys/bus/i2c/drivers/ina3221/{chip}/hwmon/hwmon3"
    return {
        f"{folder}/{name}": value
        for number, (label, millivolts, milliamps) in enumerate(readings, 1)
        for name, value in (
            (f"in{number}_label", label),
            (f"in{number}_input", millivolts),
            (f"curr{number}_input", milliamps),
        )
    }


# Written from the layouts that NVIDIA and the kernel document, not copied from boards.
ORIN_NANO = {
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64",
    "sys/firmware/devicetree/base/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "var/lib/nvpmodel/status": "pmode:0001",
    "etc/nvpmodel.conf": "#<POWER_MODEL ID=1 NAME=x>\n< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=1 NAME=25W >",
    **{f"sys/class/devfreq/17000000.gpu/{name}_freq": 918_000_000 for name in ("cur", "min", "max")},
    "sys/class/thermal/thermal_zone0/temp": 48500,
    "sys/class/thermal/thermal_zone2/temp": "",
    "sys/class/thermal/cooling_device0/type": "pwm-fan",
    "sys/class/thermal/cooling_device0/cur_state": 2,
    "sys/class/thermal/cooling_device1/type": "devfreq-17000000.gpu",
    "sys/class/thermal/cooling_device1/cur_state": 0,
    "sys/class/hwmon/hwmon2/oc3_event_cnt": 7,
    **rails("1-0040", ("VDD_IN", 5000, 2000), ("VDD_CPU_GPU_CV", 5000, 700), ("VDD_SOC", 5000, 400)),
}


def test_an_orin_nano_is_named_and_read(tmp_path):
    jetson = board(tmp_path, ORIN_NANO)
    expected = {
        "board": "NVIDIA Jetson Orin Nano Developer Kit",
        "jetpack": "6.2",
        "power_mode": "25W",
        "clocks_locked": True,
    }
    assert expected.items() <= jetson.describe().items()
    assert jetson.read() == Reading(10, 48.5, 918, ())
    board(tmp_path, {"sys/class/hwmon/hwmon2/oc3_event_cnt": 9, "sys/class/thermal/cooling_device1/cur_state": 1})
    recorder = Recorder(jetson.read)
    recorder()
    summary = recorder.summary(pairs_per_second=100)
    assert (summary["millijoules_per_pair"], summary["throttled_by"]) == (100, ["devfreq-17000000.gpu", "over-current"])


@pytest.mark.parametrize(
    ("release", "files", "jetpack", "watts"),
    [
        (
            "R36 (release), REVISION: 3.0",
            rails("1-0040", ("VDD_GPU_SOC", 20000, 500), ("VDD_CPU_CV", 20000, 100), ("VIN_SYS_5V0", 5000, 1000))
            | rails("1-0041", ("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 300)),
            "6.0",
            17,
        ),
        (
            "R38 (release), REVISION: 2.1",
            {"sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/power1_input": 42_000_000},
            "7",
            42,
        ),
        ("R40 (release), REVISION: 1.0", {}, None, None),
    ],
    ids=["AGX Orin", "Thor", "unknown"],
)
def test_other_boards_add_up_their_own_rails(tmp_path, release, files, jetpack, watts):
    assert not Jetson(tmp_path).present
    jetson = board(tmp_path, {"etc/nv_tegra_release": f"# {release}, GCID: 1", **files})
    assert (jetson.present, jetson.describe()["jetpack"], jetson.read().watts) == (True, jetpack, watts)


def test_nvml_gives_what_the_card_supports(monkeypatch):
    real = pytest.importorskip("pynvml")

    def unsupported(*_):
        raise real.NVMLError(real.NVML_ERROR_NOT_SUPPORTED)

    answers = {"HandleByPciBusId": "card", "PowerUsage": 250_000, "ClockInfo": 1800, "EnforcedPowerLimit": 300_000}
    answers["CurrentClocksEventReasons"] = (
        real.nvmlClocksThrottleReasonSwPowerCap | real.nvmlClocksThrottleReasonGpuIdle
    )
    for name, value in answers.items():
        monkeypatch.setattr(real, f"nvmlDeviceGet{name}", lambda *_, value=value: value)
    for name in ("TemperatureV", "MaxClockInfo"):
        monkeypatch.setattr(real, f"nvmlDeviceGet{name}", unsupported)
    for name in ("Temperature", "CurrentClocksThrottleReasons"):
        monkeypatch.delattr(real, f"nvmlDeviceGet{name}", raising=False)
    monkeypatch.setattr(real, "nvmlInit", lambda: None)
    monkeypatch.setattr(nvml, "cu", SimpleNamespace(DeviceGet=int, DeviceGetPCIBusId=lambda *_: b"0000:01:00.0\0"))
    assert nvml.Card(0).read() == Reading(250, None, 1800, ("power limit",))
    assert nvml.Card(0).describe() == {"power_mode": "300W", "gpu_max_mhz": None}
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert nvml.Card(0).read() == Reading()
