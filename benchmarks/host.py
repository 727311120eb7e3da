"""The host's own time in `infer` on the GPU path, with the real cuda-bindings calling a driver that does nothing.

python -m benchmarks.host [--json results.json]

A real driver adds its own time for the copies, the graph's launch and the wait.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from timeit import repeat
from typing import Any

import numpy as np

from benchmarks.gpu import RIG
from rgbt_deploy import RGBTEngine, export
from rgbt_deploy.bench.machine import Machine
from rgbt_deploy.files import write_json
from tests.emulator.driver import Driver
from tests.models import small_model

TARGET_US = 12
OBJECTS = 10
_SILENCED = (b"cuCtx", b"cuMemcpy", b"cuGraphLaunch", b"cuEventRecord", b"cuEventSynchronize", b"cuStreamSynchronize")


class IdleDriver(Driver):
    """It keeps track of memory and handles, but runs and copies nothing."""

    def resolve(self, symbol: bytes) -> int | None:
        if symbol.startswith(_SILENCED):
            return ctypes.cast(self.host.do_nothing, ctypes.c_void_p).value
        return super().resolve(symbol)

    def stack(self) -> list[int]:
        return [1]


def _microseconds(engine: RGBTEngine, call: Callable[[], Any]) -> float:
    """The median of 15 runs of 2,000 calls, each of which finds OBJECTS."""
    call()
    for slot in engine._pipeline._idle:
        slot.results[:, 0] = OBJECTS
        slot.results[:, 2 : 2 + 6 * OBJECTS] = np.tile([100, 200, 150, 300, 0.5, 1], OBJECTS)
    assert len(call()) == OBJECTS
    return round(float(np.median(repeat(call, number=2000, repeat=15))) / 2000 * 1e6, 1)


def cases(path: Path) -> dict[str, float]:
    rgb, ir = np.zeros((512, 640, 3), np.uint8), np.zeros((512, 640), np.uint8)
    sizes = cycle([(rgb, ir), (rgb[:256, :320].copy(), ir[:256, :320].copy())])
    thresholds = cycle(np.linspace(0.2, 0.3, 1000).tolist())
    with RGBTEngine(path, check=False) as engine, RGBTEngine(path, check=False, rig=RIG) as rigged:
        large = np.zeros((*RIG.rgb_size, 3), np.uint8), ir.astype(np.uint16)
        calls = {
            "512x640": (engine, partial(engine.infer, rgb, ir)),
            "with classes": (engine, partial(engine.infer, rgb, ir, classes=["person", "car"])),
            "two sizes in turn": (engine, lambda: engine.infer(*next(sizes))),
            "a new conf each call": (engine, lambda: engine.infer(rgb, ir, next(thresholds))),
            "1080x1920, 16-bit thermal, a rig": (rigged, partial(rigged.infer, *large)),
        }
        return {title: _microseconds(*case) for title, case in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json")
    output = parser.parse_args().json
    with tempfile.TemporaryDirectory() as name:
        model = export(small_model(), format="onnx", fp16=True, imgsz=(512, 640), output=name).files["onnx"]
        # In a process of its own: the bindings look for a driver only once.
        command = ["export", "--weights", model, "--format", "native", "--arch", "sm_89"]
        subprocess.run([sys.executable, "-m", "rgbt_deploy", *command], check=True, capture_output=True)
        driver = IdleDriver(Path(name))
        results = cases(model.with_suffix(".rgbt"))
        assert not driver.faults, driver.faults[0]
    for title, microseconds in results.items():
        print(f"{title:<34} {microseconds:5.1f} us")
    print(f"target {TARGET_US} us: {'met' if results['512x640'] <= TARGET_US else 'MISSED'}")
    if output:
        write_json(output, {"machine": Machine("cpu").describe(), "infer_us": results})


if __name__ == "__main__":
    main()
