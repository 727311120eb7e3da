"""The .rgbt format: a zip archive of a launch schedule, cubins and weights. See docs/formats.md."""

import io
import json
import math
import zipfile
import zlib
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from rgbt_deploy.errors import ModelFileError
from rgbt_deploy.files import EXPORT_FILE, PathLike, check_version, read_limited
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import output_shapes

NATIVE_VERSION = 1
MAX_UNPACKED_BYTES = 2 << 30
_NUMBERS = ("input_offset", "input_channels", "predictions_offset", "weights_offset")


def output_starts(spec: ModelSpec) -> dict[str, int]:
    """Where each output starts, in floats from the predictions. Each holds a whole batch."""
    shapes = output_shapes(spec)
    return dict(zip(shapes, accumulate((spec.batch * math.prod(shape) for shape in shapes.values()), initial=0)))


def output_floats(spec: ModelSpec) -> int:
    """Of one pair."""
    return sum(map(math.prod, output_shapes(spec).values()))


class Kernel(NamedTuple):
    name: str
    threads: int
    shared: int  # bytes of dynamic shared memory
    parameters: int  # all pointers; those beyond a launch's own are null
    cuda: int  # the major version of its compiler
    cubin: bytes


class Launch(NamedTuple):
    kernel: int
    grid: tuple[int, int]  # the third side is the batch
    offsets: list[int]  # of its pointers, in the engine's one allocation
    stream: int
    after: list[int]  # earlier launches, on other streams, that it waits for


@dataclass
class NativeFile:
    metadata: Metadata
    launches: list[Launch]
    kernels: list[Kernel]
    input_offset: int
    input_channels: int
    predictions_offset: int
    weights_offset: int
    weights: bytes
    pipeline_digest: str  # of the source of the preprocess and NMS kernels
    pipeline_cubin: bytes

    def to_bytes(self) -> bytes:
        schedule = {
            "version": NATIVE_VERSION,
            **{name: getattr(self, name) for name in (*_NUMBERS, "pipeline_digest")},
            "kernels": [kernel[:-1] for kernel in self.kernels],
            "launches": self.launches,
        }
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("schedule.json", json.dumps(schedule))
            archive.writestr("metadata.json", self.metadata.to_json())
            archive.writestr("weights.bin", self.weights, zipfile.ZIP_STORED)  # they hardly shrink, and load faster so
            archive.writestr("pipeline.cubin", self.pipeline_cubin)
            for number, kernel in enumerate(self.kernels):
                archive.writestr(f"kernels/{number}.cubin", kernel.cubin)
        return data.getvalue()

    @classmethod
    def read(cls, path: PathLike) -> "NativeFile":
        data = read_limited(path, EXPORT_FILE)
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:  # reading an entry checks its CRC
                if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
                schedule = json.loads(archive.read("schedule.json"))
                check_version("engine", schedule["version"], NATIVE_VERSION)
                file = cls(
                    metadata=Metadata.from_json(archive.read("metadata.json"), path),
                    launches=[Launch(*launch) for launch in schedule["launches"]],
                    kernels=[
                        Kernel._make([*kernel, archive.read(f"kernels/{number}.cubin")])
                        for number, kernel in enumerate(schedule["kernels"])
                    ],
                    weights=archive.read("weights.bin"),
                    pipeline_digest=schedule["pipeline_digest"],
                    pipeline_cubin=archive.read("pipeline.cubin"),
                    **{name: int(schedule[name]) for name in _NUMBERS},
                )
            file._check()
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
            OverflowError,
        ) as error:
            raise ModelFileError(f"{path} is not a whole native engine ({error}). Copy or export it again.") from error
        return file

    def _check(self) -> None:
        size = self.weights_offset + len(self.weights)
        if not all(isinstance(self.metadata.built[name], int) for name in ("arch", "cuda")):
            raise ValueError("it does not say which GPU it is for")
        for index, launch in enumerate(self.launches):
            sound = len(launch.offsets) <= self.kernels[launch.kernel].parameters and 0 <= launch.stream <= index
            if not (
                sound and all(0 <= at < size for at in launch.offsets) and all(0 <= at < index for at in launch.after)
            ):
                raise ValueError(f"launch {index} points outside the engine")
