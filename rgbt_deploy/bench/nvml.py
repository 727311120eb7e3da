"""A desktop or server GPU's sensors, through NVML."""

from collections.abc import Callable
from typing import Any

from rgbt_deploy.bench.reading import Reading
from rgbt_deploy.errors import BackendError
from rgbt_deploy.runtime.cuda.driver import cu

# nvmlClocksThrottleReasons that mean less speed than the card could give, as opposed to idling.
_THROTTLES = {
    0x04: "power limit",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}


class Card:
    """Whatever NVML cannot tell, or all of it where nvidia-ml-py or the library is missing, is None."""

    def __init__(self, ordinal: int) -> None:
        self._handle = None
        try:
            import pynvml

            # By bus address, since CUDA and NVML number the cards differently.
            address = cu.DeviceGetPCIBusId(32, cu.DeviceGet(ordinal)).partition(b"\0")[0]
        except (ImportError, BackendError):
            return
        self._nvml = pynvml
        self._handle = self._attempt(lambda: pynvml.nvmlInit() or pynvml.nvmlDeviceGetHandleByPciBusId(address))

    def _attempt(self, query: Callable[[], Any]) -> Any:
        try:
            return query()
        except self._nvml.NVMLError:
            return None

    def _get(self, name: str, *arguments: int) -> Any:
        query = self._handle and getattr(self._nvml, f"nvmlDeviceGet{name}", None)
        return query and self._attempt(lambda: query(self._handle, *arguments))

    def describe(self) -> dict[str, Any]:
        milliwatts = self._get("EnforcedPowerLimit")
        return {"power_mode": milliwatts and f"{milliwatts / 1e3:.0f}W", "gpu_max_mhz": self._get("MaxClockInfo", 1)}

    def read(self) -> Reading:
        # CUDA 14 drops the older name of each of these two, and older drivers lack the newer.
        reasons = self._get("CurrentClocksEventReasons") or self._get("CurrentClocksThrottleReasons") or 0
        celsius = self._get("TemperatureV", 0) or self._get("Temperature", 0)
        milliwatts = self._get("PowerUsage")
        causes = tuple(cause for bit, cause in _THROTTLES.items() if reasons & bit)
        return Reading(milliwatts and milliwatts / 1e3, celsius, self._get("ClockInfo", 1), causes)
