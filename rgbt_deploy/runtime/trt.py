"""The one module that knows how TensorRT 8.6, 10, 11 and TensorRT-RTX differ, and how our metadata fits in a plan."""

import base64
import re
import zlib
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rgbt_deploy.errors import BackendError, ExportError, ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.machine import install_hint
from rgbt_deploy.runtime.metadata import Metadata

CLASSIC = "TensorRT"
RTX = "TensorRT-RTX"
# The last is how TensorRT-RTX imports when only its two binary wheels are installed.
_MODULES = ((CLASSIC, ["tensorrt"]), (RTX, ["tensorrt_rtx"]), (RTX, ["tensorrt_rtx_libs", "tensorrt_rtx_bindings"]))
TURING = 75
_RTX_ARCHS = (75, 80, 86, 89, 120, 121)

_NAME_LIMIT = 4095  # a longer network name is dropped with only a log line
_NAME = re.compile(rb"rgbt-deploy<([A-Za-z0-9+/=]+)>")


class TensorRT:
    def __init__(self, flavour: str, api: Any) -> None:
        self.flavour = flavour
        self.api = api
        self.version = str(api.__version__)
        self._errors = errors = list[str]()

        class Logger(api.ILogger):
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(api.ILogger.Severity.ERROR):
                    errors[:] = [*errors[-4:], message]

        # One for the whole process: TensorRT keeps the first logger that it is given.
        self.logger = Logger()

    def __str__(self) -> str:
        return f"{self.flavour} {self.version}"

    def errors(self) -> str:
        """What it has logged since last asked. Its calls fail by returning False or None, and log the reason."""
        logged = "; ".join(self._errors)
        self._errors[:] = []
        return logged or "no reason was logged"

    def create(self, kind: str) -> Any:
        """A Builder or a Runtime."""
        try:
            return getattr(self.api, kind)(self.logger)
        except TypeError as error:  # how its bindings say that CUDA did not start (NVIDIA/TensorRT#2913)
            package = "tensorrt" if self.flavour == CLASSIC else "tensorrt-rtx"
            raise BackendError(
                f"{self} cannot start CUDA: {self.errors()}. pip's {package} is built for CUDA 13, which needs a "
                f"driver from 580 on. With an older one, replace it with {package}-cu12."
            ) from error

    def new_context(self, engine: Any) -> Any:
        if self.flavour == CLASSIC:
            return engine.create_execution_context()
        # Left to itself it starts with slow kernels and compiles its own later, and a graph would keep the slow ones.
        config = engine.create_runtime_config()
        config.dynamic_shapes_kernel_specialization_strategy = self.api.DynamicShapesKernelSpecializationStrategy.EAGER
        return engine.create_execution_context(config)

    @property
    def is_8(self) -> bool:
        return self.flavour == CLASSIC and self.version.startswith("8.")

    def runs_on(self, arch: int) -> bool:
        return self.flavour == CLASSIC or arch in _RTX_ARCHS or arch > max(_RTX_ARCHS)

    def _weakly_typed(self, dla: bool) -> bool:
        """8.6 has no other mode, and 10 has no other for the DLA."""
        return self.flavour == CLASSIC and int(self.version.split(".")[0]) < (11 if dla else 10)

    def network_flags(self, dla: bool) -> int:
        flags = self.api.NetworkDefinitionCreationFlag  # by name: the same bit means different things in 10 and 11
        return 1 << int(flags.EXPLICIT_BATCH if self._weakly_typed(dla) else flags.STRONGLY_TYPED)

    def configure(self, network: Any, config: Any, half: bool, int8: bool, dla: int | None, arch: int | None) -> None:
        api = self.api
        config.clear_flag(api.BuilderFlag.TF32)  # float32 means float32; --fp16 is the fast choice
        if self.flavour == RTX:
            config.set_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it cannot run inside our graph
        if self.flavour == RTX and arch == TURING:  # a plan is for the later GPUs, or for this one alone
            config.num_compute_capabilities = 1
            config.set_compute_capability(api.ComputeCapability.SM75, 0)
        if self.is_8:  # each batch size has its own context, and all use the one profile
            config.set_preview_feature(api.PreviewFeature.PROFILE_SHARING_0806, True)
        if dla is not None:
            config.default_device_type = api.DeviceType.DLA
            config.DLA_core = dla
            config.set_flag(api.BuilderFlag.GPU_FALLBACK)  # for attention and decoding
        weak = self._weakly_typed(dla is not None)
        if weak and int8:
            config.set_flag(api.BuilderFlag.INT8)
        if weak and half:
            # It chooses precisions itself, so decoding, which follows the last convolution, is pinned to float32.
            config.set_flag(api.BuilderFlag.FP16)
            config.set_flag(api.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
            layers = [network.get_layer(index) for index in range(network.num_layers)]
            last = max(index for index, layer in enumerate(layers) if layer.type == api.LayerType.CONVOLUTION)
            arithmetic = (
                api.LayerType.ELEMENTWISE,
                api.LayerType.SOFTMAX,
                api.LayerType.REDUCE,
                api.LayerType.ACTIVATION,
            )
            for layer in layers[last + 1 :]:
                if layer.type in arithmetic and layer.get_output(0).dtype == api.float32:
                    layer.precision = api.float32
                    layer.set_output_type(0, api.float32)


@cache
def _imported(flavour: str, modules: tuple[str, ...]) -> TensorRT:
    try:
        found = TensorRT(flavour, [import_module(module) for module in modules][-1])
    except (ImportError, OSError) as error:
        raise BackendError(f"{flavour} is installed but does not load: {error}. Install it again.") from error
    if flavour == CLASSIC and tuple(map(int, found.version.split(".")[:2])) < (8, 6):
        raise BackendError(f"{found} is too old. Install 8.6 or later (JetPack 6 or later).")
    return found


def find_tensorrt(flavour: str | None = None) -> TensorRT:
    """The installed TensorRT, the classic one first."""
    for kind, modules in _MODULES:
        if flavour in (None, kind) and find_spec(modules[-1]):
            return _imported(kind, tuple(modules))
    hint = "Install it with: pip install tensorrt-rtx" if flavour == RTX else install_hint("tensorrt")
    raise BackendError(f"{flavour or CLASSIC} is not installed. {hint}")


def plan_name(metadata: Metadata) -> str:
    """The metadata as a network name, with as much of the reference as fits. The file stays a plain plan."""
    for anchors in range(128, 15, -8):
        sampled = replace(metadata, reference=metadata.reference.sample(anchors, 2 * anchors), head=None)
        name = f"rgbt-deploy<{base64.b64encode(zlib.compress(sampled.to_json().encode(), 9)).decode()}>"
        if len(name) <= _NAME_LIMIT:
            return name
    raise ExportError(
        f"The names of {len(metadata.spec.class_names)} classes do not fit in the 4 KB that a TensorRT plan can carry. "
        "Shorten them, or use --format onnx,native."
    )


def plan_metadata(plan: bytes, path: PathLike) -> Metadata:
    """Read from the bytes, so that a plan that cannot be loaded here can still say what built it."""
    found = _NAME.search(plan)
    try:
        return Metadata.from_json(found and zlib.decompress(base64.b64decode(found[1])), path)
    except (zlib.error, ValueError) as error:
        raise ModelFileError(f"{path} is damaged ({error}). Copy or export it again.") from error
