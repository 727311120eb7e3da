"""What a result was measured on."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rgbt_deploy.bench.jetson import Jetson
from rgbt_deploy.bench.nvml import Card
from rgbt_deploy.bench.reading import Reading
from rgbt_deploy.errors import BackendError
from rgbt_deploy.machine import parse_device
from rgbt_deploy.runtime.cuda.device import describe_gpu
from rgbt_deploy.runtime.cuda.driver import driver_version
from rgbt_deploy.version import __version__

_LIBRARIES = (
    "numpy",
    "cv2",
    "onnxruntime",
    "torch",
    "tensorrt",
    "tensorrt_rtx",
    "tensorrt_rtx_bindings",
    "cuda.bindings",
)


class Machine:
    """As seen by an engine on `device`. It holds no host name, since results get shared."""

    def __init__(self, device: str) -> None:
        self.ordinal = parse_device(device).ordinal
        jetson = Jetson()
        self._sensors: Jetson | Card | None = None
        if jetson.present:
            self._sensors = jetson
        elif self.ordinal is not None:
            self._sensors = Card(self.ordinal)

    def read(self) -> Reading:
        return self._sensors.read() if self._sensors else Reading()

    def describe(self) -> dict[str, Any]:
        found: dict[str, Any] = {"cpu": cpu_name(), "cores": os.cpu_count(), "system": platform.system()}
        versions = {"rgbt-deploy": __version__, "python": platform.python_version()}
        versions |= {
            name: str(getattr(sys.modules[name], "__version__", "")) for name in _LIBRARIES if name in sys.modules
        }
        if self.ordinal is not None:
            with suppress(BackendError):  # torch can use a GPU without cuda-bindings
                gpu = describe_gpu(self.ordinal)
                major, minor = driver_version()
                found |= {"gpu": gpu.name, "arch": f"sm_{gpu.arch}", "multiprocessors": gpu.multiprocessors}
                versions["cuda driver"] = f"{major}.{minor}"
        found |= self._sensors.describe() if self._sensors else {}
        return {"name": found.get("board") or found.get("gpu") or found["cpu"], **found, "versions": versions}


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
