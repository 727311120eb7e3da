"""An ONNX file that takes raw frames and gives final boxes, for programs in other languages."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.errors import ExportError, InputError
from rgbt_deploy.export.end_to_end.check import mismatch
from rgbt_deploy.export.end_to_end.graph import end_to_end_graph
from rgbt_deploy.export.end_to_end.select import MAX_CANDIDATES
from rgbt_deploy.export.graph import SourceGraph
from rgbt_deploy.export.targets import Target, write_targets
from rgbt_deploy.files import write_bytes
from rgbt_deploy.frames.geometry import Placement
from rgbt_deploy.frames.pair import make_pair
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import MAX_FRAME_SIDE, Size
from rgbt_deploy.tasks.selection import checked_selection


class FrameSizes(NamedTuple):
    rgb: Size | None
    ir: Size | None

    @classmethod
    def given(cls, rgb: Any, ir: Any) -> "FrameSizes":
        for name, size in (("rgb_size", rgb), ("ir_size", ir)):
            whole = np.shape(size) == (2,) and np.asarray(size).dtype.kind in "iu"
            if size is not None and not (whole and 0 < min(size) <= max(size) <= MAX_FRAME_SIDE):
                raise InputError(f"{name} is {size!r}. Pass the frames' height and width, like 1080 1920.")
        return cls(*(None if size is None else (int(size[0]), int(size[1])) for size in (rgb, ir)))

    def placement(self, spec: ModelSpec) -> Placement:
        """A size that was not given is the rig's, or else the other frame's."""
        rgb, ir = self
        if isinstance(spec.rig, Rig):
            rgb = rgb or spec.rig.rgb_size
            ir = ir or spec.rig.ir_size
        elif not (rgb or ir):
            raise InputError("An end-to-end file takes frames of one size. Pass it, like --rgb-size 1080 1920.")
        visible = np.broadcast_to(np.uint8(0), (*(rgb or ir or ()), 3))
        thermal = np.broadcast_to(np.uint8(0), ir or rgb or ())
        return make_pair(spec, visible, thermal).placement


def write_end_to_end(
    source: SourceGraph, target: Target, sizes: FrameSizes, options: Mapping[str, Any], notes: list[str]
) -> None:
    """`options` are those of `infer`, which are fixed in the file."""
    spec = source.metadata.spec
    if spec.task != "detect":
        raise InputError(f"--end-to-end is for detection, and this is a {spec.model}. Export it without.")
    selection = checked_selection(spec, **options, multi_label=False, tile=False, unknown={})
    if selection.max_det > MAX_CANDIDATES:
        raise InputError(f"max_det is {selection.max_det}. An end-to-end file gives at most {MAX_CANDIDATES} boxes.")
    placement = sizes.placement(spec)

    if target.builder.cannot_run:
        notes.append(f"{target.path.name} was not checked: {target.builder.cannot_run}")
    else:
        with TemporaryDirectory() as folder:  # the network is checked as any export's is
            write_targets(source, [target._replace(path=Path(folder) / target.path.name)], [])
        if fault := mismatch(source, placement, selection):
            raise ExportError(f"{target.path} was not written, because {fault}. Export it without --end-to-end.")
    if target.path.exists():
        notes.append(f"Replaced {target.path}.")
    if spec.channels("ir") and spec.thermal.mode != "fixed":
        notes.append("Its ir input is an 8-bit picture. For a camera's raw counts, export with --thermal-range.")
    write_bytes(target.path, end_to_end_graph(source, placement, selection).SerializeToString())
