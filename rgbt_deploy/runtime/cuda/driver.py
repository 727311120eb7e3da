"""The CUDA driver API, with each result checked: `cu.MemAlloc(n)` calls cuMemAlloc and returns the address."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from rgbt_deploy.errors import BackendError, GPUError
from rgbt_deploy.machine import require


class _Driver:
    @cached_property
    def api(self) -> Any:
        """The bindings themselves, for their enumerations, once the driver has started."""
        api = require("cuda.bindings.driver", "Running on a GPU", "cuda")
        try:
            (result,) = api.cuInit(0)
        except RuntimeError as error:  # what the bindings raise when there is no libcuda
            raise BackendError("This machine has no NVIDIA driver. On a CPU, use the .onnx export.") from error
        if result:
            raise BackendError(f"CUDA found no usable GPU ({result.name}). Check nvidia-smi, or use the .onnx export.")
        return api

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not name[0].isupper():
            raise AttributeError(name)
        function = getattr(self.api, f"cu{name}")

        def call(*arguments: Any) -> Any:
            try:
                returned = function(*arguments)
            except RuntimeError as error:  # what the bindings raise for a function that the driver lacks
                raise BackendError(
                    f"This driver is too old for these CUDA bindings ({error}). Upgrade it, or run: "
                    "pip install 'cuda-bindings<13'"
                ) from error
            if returned[0]:
                raise GPUError(_explain(name, returned[0].name))
            return returned[1] if len(returned) == 2 else returned[1:]

        setattr(self, name, call)  # found directly from now on
        return call


def _explain(call: str, error: str) -> str:
    if error == "CUDA_ERROR_OUT_OF_MEMORY":
        return f"The GPU is out of memory (cu{call}). Close other engines, or export with a smaller batch or imgsz."
    if "STREAM_CAPTURE" in error:
        return f"cu{call} failed with {error}: the device was synchronised while a graph was being captured."
    return f"cu{call} failed with {error}. CUDA does not recover from a fault: restart the process."


cu = _Driver()


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports, as major and minor."""
    major, rest = divmod(cu.DriverGetVersion(), 1000)
    return major, rest // 10
