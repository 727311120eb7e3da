"""A checked pair of frames, with all that is needed to turn it into a network's input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.advice import warn_of_thermal
from rgbt_deploy.frames.check import Frame, check_pair
from rgbt_deploy.frames.formats import BGR, CameraFrame, PixelFormat
from rgbt_deploy.frames.geometry import Placement, place
from rgbt_deploy.frames.prepare import align, thermal_picture, write_planes
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.thermal import ThermalMapping

_FORMS_KEPT = 32


class Pair(NamedTuple):
    rgb: Frame | CameraFrame | None  # None if missing, or if the model does not read it
    ir: Frame | None
    placement: Placement
    thermal: ThermalMapping
    bgr: bool


def make_pair(spec: ModelSpec, rgb: Any, ir: Any, format: PixelFormat = BGR) -> Pair:
    """Check what a caller passed against what the model needs."""
    frames = dict(zip(("rgb", "ir"), check_pair(rgb, ir, format, spec.takes_raw_counts)))
    read = {port.name: frames[port.name] for port in spec.inputs}
    missing = [name for name, frame in read.items() if frame is None]
    if len(missing) == len(read):
        raise InputError(f"{spec.model} reads {' and '.join(read)}, but got None. Pass the frames as (rgb, ir).")
    if missing and not spec.missing_sensor:
        raise InputError(
            f"{missing[0]} is None, but this {spec.model} was not trained to work with a sensor missing. "
            "Pass both frames, or fine-tune it with rgbt-train, which teaches that by default."
        )
    rgb_size, ir_size = (None if frame is None else (frame.shape[0], frame.shape[1]) for frame in frames.values())
    if "ir" not in read and spec.canvas == "visible" and not spec.rig:
        ir_size = None  # it has no bearing on the result, whatever its shape
    placement = place(spec.size or spec.train_size, rgb_size, ir_size, spec.rig, spec.canvas, spec.resize)
    thermal = read.get("ir")
    mapping = spec.thermal
    if isinstance(thermal, np.ndarray) and thermal.dtype.kind == "f":
        thermal, mapping = mapping.as_counts(thermal)
    return Pair(read.get("rgb"), thermal, placement, mapping, format.bgr)


def _form(frame: Any) -> tuple | None:
    """All that the checks look at in a plain array, or in a missing frame. None for anything else."""
    if type(frame) is np.ndarray:
        return frame.shape, frame.dtype
    return () if frame is None else None


class PairMaker:
    """`make_pair` for one model and rig. A camera's arrays all have one form, which needs checking only once."""

    def __init__(self, spec: ModelSpec, format: PixelFormat = BGR) -> None:
        self.spec = spec
        self.format = format
        self._reads_rgb = bool(spec.channels("rgb"))
        self._reads_ir = bool(spec.channels("ir"))
        self._known: dict[tuple, tuple[Placement, bool]] = {}  # and whether the visible frame is in a camera's form
        self._seen_thermal = False

    def change_rig(self, rig: Rig) -> None:
        self.spec = replace(self.spec, rig=rig)
        self._known.clear()

    def make(self, rgb: Any, ir: Any) -> Pair:
        forms = _form(rgb), _form(ir)
        read_rgb = rgb if self._reads_rgb else None
        read_ir = ir if self._reads_ir else None
        if known := self._known.get(forms):
            placement, raw = known
            visible = CameraFrame(rgb, self.format) if raw else read_rgb
            return Pair(visible, read_ir, placement, self.spec.thermal, self.format.bgr)

        pair = make_pair(self.spec, rgb, ir, self.format)
        if pair.ir is not None and not self._seen_thermal:
            self._seen_thermal = True
            warn_of_thermal(self.spec, pair.ir, pair.thermal, pair.bgr)
        given = pair.rgb.raw if isinstance(pair.rgb, CameraFrame) else pair.rgb
        if None not in forms and given is read_rgb and pair.ir is read_ir:
            if len(self._known) == _FORMS_KEPT:
                self._known.clear()
            self._known[forms] = pair.placement, isinstance(pair.rgb, CameraFrame)
        return pair


def aligned_picture(spec: ModelSpec, pair: Pair, name: str) -> np.ndarray:
    """The 8-bit frame of one input as it fills the inner rectangle: HxW or HxWx3. The pair must be on the host."""
    frame = getattr(pair, name)
    if isinstance(frame, CameraFrame):
        frame = frame.converted()
    if name == "ir" and frame is not None:
        frame = thermal_picture(frame, spec.channels("ir"), pair.thermal, pair.bgr)
    return align(frame, name, pair.placement, spec.resize)


def write_inputs(spec: ModelSpec, pair: Pair, out: Mapping[str, np.ndarray]) -> None:
    """Fill one image, (channels, H, W), of each of the network's inputs."""
    for name, planes in out.items():
        write_planes(aligned_picture(spec, pair, name), pair.placement, pair.bgr, planes)


def network_inputs(spec: ModelSpec, pair: Pair) -> dict[str, np.ndarray]:
    """The network's inputs for one pair, as a batch of one."""
    inputs = {port.name: np.empty((1, port.channels, *pair.placement.size), port.dtype) for port in spec.inputs}
    write_inputs(spec, pair, {name: batch[0] for name, batch in inputs.items()})
    return inputs
