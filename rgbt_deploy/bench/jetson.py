"""A Jetson's identity and sensors, from the files that its kernel and JetPack provide."""

import re
from pathlib import Path
from typing import Any

from rgbt_deploy.bench.reading import Reading
from rgbt_deploy.machine import is_jetson

# By the longest matching L4T release.
_JETPACKS = {"35": "5.1", "36": "6", "36.2": "6.0", "36.3": "6.0", "36.4": "6.1", "36.5": "6.2", "38": "7", "39": "7.2"}
_JETPACKS |= dict.fromkeys(("36.4.3", "36.4.4", "36.4.7"), "6.2")
_AGX_ORIN_RAILS = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace").strip("\0\n ")
    except (OSError, AttributeError):  # a sensor that is powered down gives EAGAIN, which reads as None
        return ""


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if re.fullmatch(r"-?\d+", text) else None


class Jetson:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self.model = _text(root / "sys/firmware/devicetree/base/model")
        release = re.search(r"R(\d+).*?REVISION: ([\d.]+)", _text(root / "etc/nv_tegra_release"))
        self.l4t = f"{release[1]}.{release[2]}" if release else None
        self.present = is_jetson(root)
        self._overcurrent = self._overcurrent_events()

    @property
    def jetpack(self) -> str | None:
        parts = (self.l4t or "").split(".")
        return next((name for length in (3, 2, 1) if (name := _JETPACKS.get(".".join(parts[:length])))), None)

    def describe(self) -> dict[str, Any]:
        mode = re.search(r"pmode:(\d+)", _text(self._root / "var/lib/nvpmodel/status"))
        pattern = rf"^<\s*POWER_MODEL\s+ID={int(mode[1])}\s+NAME=(\S+?)\s*>" if mode else None
        name = pattern and re.search(pattern, _text(self._root / "etc/nvpmodel.conf"), re.MULTILINE)
        lowest = self._gpu_mhz("min_freq")
        highest = self._gpu_mhz("max_freq")
        cpu_khz = _number(self._root / "sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq")
        return {
            "board": self.model or "Jetson",
            "l4t": self.l4t,
            "jetpack": self.jetpack,
            "power_mode": name[1] if name else None,
            "gpu_max_mhz": highest,
            "cpu_max_mhz": cpu_khz and cpu_khz / 1e3,
            "clocks_locked": highest and lowest == highest,  # as jetson_clocks leaves them
        }

    def read(self) -> Reading:
        zones = [_number(path) for path in self._root.glob("sys/class/thermal/thermal_zone*/temp")]
        limiters = [
            kind
            for device in self._root.glob("sys/class/thermal/cooling_device*")
            if re.search("cpufreq|devfreq|throttle", kind := _text(device / "type")) and _number(device / "cur_state")
        ]
        if self._overcurrent_events() > self._overcurrent:
            limiters.append("over-current")
        celsius = max((zone / 1e3 for zone in zones if zone is not None), default=None)
        return Reading(self._watts(), celsius, self._gpu_mhz("cur_freq"), tuple(limiters))

    def _gpu_mhz(self, name: str) -> float | None:
        devices = sorted(self._root.glob("sys/class/devfreq/*"))
        hertz = next((_number(each / name) for each in devices if re.search("gpu|ga10b|gv11b", each.name)), None)
        return hertz and hertz / 1e6

    def _overcurrent_events(self) -> int:
        return sum(_number(path) or 0 for path in self._root.glob("sys/class/hwmon/hwmon*/oc*_event_cnt"))

    def _watts(self) -> float | None:
        """The whole module's power. Some rails are parts of others, so they cannot simply be added up."""
        drivers = self._root / "sys/bus/i2c/drivers"
        rails = {}
        for path in drivers.glob("ina238/*/hwmon/hwmon*/power1_input"):  # Thor
            if microwatts := _number(path):
                return microwatts / 1e6
        for label in drivers.glob("ina3221/*/hwmon/hwmon*/in[123]_label"):
            millivolts, milliamps = (
                _number(label.with_name(f"{kind}{label.name[2]}_input")) for kind in ("in", "curr")
            )
            if millivolts is not None and milliamps is not None:
                rails[_text(label)] = millivolts * milliamps / 1e6
        return rails.get("VDD_IN") or sum(rails.get(name, 0) for name in _AGX_ORIN_RAILS) or None
