"""A desktop or server GPU's sensors, through NVML."""

from collections.abc import Callable
from typing import Any

from rgbt_deploy.errors import BackendError
from rgbt_deploy.runtime.bench.reading import Reading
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
        return self._handle and self._attempt(
            lambda: getattr(self._nvml, f"nvmlDeviceGet{name}")(self._handle, *arguments)
        )

    def describe(self) -> dict[str, Any]:
        milliwatts = self._get("EnforcedPowerLimit")
        return {"power_mode": milliwatts and f"{milliwatts / 1e3:.0f}W", "gpu_max_mhz": self._get("MaxClockInfo", 1)}

    def read(self) -> Reading:
        milliwatts, reasons = self._get("PowerUsage"), self._get("CurrentClocksThrottleReasons") or 0
        causes = tuple(cause for bit, cause in _THROTTLES.items() if reasons & bit)
        return Reading(milliwatts and milliwatts / 1e3, self._get("Temperature", 0), self._get("ClockInfo", 1), causes)
