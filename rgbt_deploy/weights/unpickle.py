"""Reading a PyTorch archive without importing or calling anything that it names.

We rebuild tensors and ordered dictionaries. Every other class or function becomes an inert `Stub`, which only holds
what it is given.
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
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_KNOWN_PACKAGES = ("ultralytics.", "torch.nn.modules.")
_LEGACY_START = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"  # how PyTorch began a file before version 1.6


class Unsupported(ValueError):
    """The file is sound, but holds something that we do not build."""


class Stub:
    """An object of the class named `kind`, reduced to its pickled attributes.

    A class from outside PyTorch and Ultralytics has its module in `kind`, so that it cannot pass for one of theirs.
    """

    kind = ""
    state: dict[str, Any]

    def __new__(cls, *_args: Any, **_keywords: Any) -> "Stub":
        stub = super().__new__(cls if isinstance(cls, type) else type(cls))  # with dill, a call's result can be a class
        stub.state = {}
        return stub

    # A pickle may use it as a function, a list, a set or a dictionary. None of that is needed.
    def __call__(self, *_args: Any, **_keywords: Any) -> "Stub":
        return type(self)()

    def __setitem__(self, _key: Any, _value: Any) -> None:
        pass

    def add(self, _items: Any) -> None:
        pass

    append = extend = add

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


def stub_class(kind: str) -> type[Stub]:
    return type("Stub", (Stub,), {"kind": kind})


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
        if full == "torch._tensor._rebuild_from_type_v2":  # a tensor with attributes
            return lambda rebuild, _kind, args, *_: rebuild(*args)
        if module == "__torch__" or module.startswith("__torch__."):
            raise Unsupported("it is a TorchScript export. Pass the checkpoint that it was exported from")
        return stub_class(name if full.startswith(_KNOWN_PACKAGES) else full)

    def persistent_load(self, identity: Any) -> Tensor:
        _, dtype, key, *_ = identity
        if not isinstance(dtype, torch.dtype):  # one that no network of ours has
            dtype = torch.uint8
        if key not in self._storages:
            data = bytearray(self._archive.read(f"{self._folder}data/{key}"))
            self._storages[key] = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
        return self._storages[key]


def read_archive(data: bytes) -> Any:
    """What torch.save stored. Raises Unsupported, or whatever damaged data leads to."""
    if data.startswith(_LEGACY_START):
        raise Unsupported("it is in the format of PyTorch before 1.6. Load it where it was made, and save it again")
    if data[8:10] == b'{"':
        raise Unsupported("it is a safetensors file, which holds weights but no network. Pass the .pt checkpoint")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (unpacked := sum(entry.file_size for entry in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to {unpacked:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}")
        pickles = [entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl")]
        if len(pickles) != 1 or pickles[0].file_size > MAX_PICKLE_BYTES:
            raise ValueError(f"it does not hold one data.pkl of at most {MAX_PICKLE_BYTES:,} bytes")
        return _Unpickler(archive, pickles[0].filename).load()
