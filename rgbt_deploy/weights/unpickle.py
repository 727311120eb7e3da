"""Reading a PyTorch archive without importing or calling anything that it names.

Classes of model code become inert `Stub`s that only hold their attributes. Any other name is refused.
"""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from typing import Any, ClassVar

import torch
from torch import Tensor

MAX_UNPACKED_BYTES = 4 << 30  # an interrupted run of the largest model, with its optimiser, is under 1 GiB
MAX_PICKLE_BYTES = 64 << 20

_DTYPES = {
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_STUB_PACKAGES = ("ultralytics.", "torch.nn.modules.")
# Values in a run's history and settings, none of which is needed.
_STUB_NAMES = {
    "__builtin__.set",
    "builtins.set",
    "_codecs.encode",
    "argparse.Namespace",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy.dtype",
    "numpy.ndarray",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    "pathlib._local.PosixPath",
    "pathlib._local.WindowsPath",
    "torch.Size",
    "torch.device",
    "types.SimpleNamespace",
}


class ForeignCode(pickle.UnpicklingError):
    """The file names something that no checkpoint has a use for."""


class Stub:
    """An object of the class named `kind`, reduced to its pickled attributes."""

    kind = ""
    state: dict[str, Any]

    def __new__(cls, *_args: Any) -> "Stub":
        stub = super().__new__(cls)
        stub.state = {}
        return stub

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.state = state

    def __getitem__(self, path: str) -> Any:
        """An attribute, child, parameter or buffer by its dotted path. The empty path is the object itself."""
        if not path:
            return self
        name, _, rest = path.partition(".")
        for group in (self.state, *(self.state.get(key, {}) for key in ("_modules", "_parameters", "_buffers"))):
            if name in group:
                return group[name][rest] if rest else group[name]
        raise KeyError(f"{self.kind}.{name}")

    def __contains__(self, path: str) -> bool:
        try:
            return self[path] is not None
        except (KeyError, TypeError):
            return False

    @property
    def children(self) -> dict[str, "Stub"]:
        return {name: child for name, child in self.state.get("_modules", {}).items() if child is not None}


def _tensor(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_rest: Any) -> Tensor:
    if math.prod(size) * storage.element_size() > MAX_UNPACKED_BYTES:
        raise ValueError(f"a tensor has the shape {size}")
    return storage.as_strided(size, stride, offset)


class _Unpickler(pickle._Unpickler):
    """The pure-Python one: in the C one, a single damaged index allocates tens of gigabytes."""

    # Without the one opcode that allocates before it reads.
    dispatch: ClassVar = {
        code: load for code, load in pickle._Unpickler.dispatch.items() if code != pickle.BYTEARRAY8[0]
    }

    def __init__(self, archive: zipfile.ZipFile, entry: str) -> None:
        super().__init__(io.BytesIO(archive.read(entry)))
        self._archive = archive
        self._folder = entry.removesuffix("data.pkl")
        self._storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"
        # Fresh lambdas, because a pickle can set attributes on whatever it is handed.
        if full == "collections.OrderedDict":
            return OrderedDict
        if full == "torch._utils._rebuild_tensor_v2":
            return lambda *args: _tensor(*args)
        if full in ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"):
            return lambda data, *_: data
        if module == "torch" and name in _DTYPES:
            return _DTYPES[name]
        if full in _STUB_NAMES or module.startswith(_STUB_PACKAGES):
            return type("Stub", (Stub,), {"kind": name})
        raise ForeignCode(full)

    def persistent_load(self, identity: Any) -> Tensor:
        _, dtype, key, *_ = identity
        if key not in self._storages:
            data = bytearray(self._archive.read(f"{self._folder}data/{key}"))
            self._storages[key] = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        return self._storages[key]


def read_archive(data: bytes) -> Any:
    """What torch.save stored. Raises ForeignCode, or whatever damaged data leads to."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (unpacked := sum(entry.file_size for entry in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to {unpacked:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}")
        pickles = [entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl")]
        if len(pickles) != 1 or pickles[0].file_size > MAX_PICKLE_BYTES:
            raise ValueError(f"it does not hold one data.pkl of at most {MAX_PICKLE_BYTES:,} bytes")
        return _Unpickler(archive, pickles[0].filename).load()
