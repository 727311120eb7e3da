"""A checked pair of frames, with all that is needed to turn it into a network's input."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.advice import warn_of_thermal
from rgbt_deploy.frames.check import Frame, check_pair
from rgbt_deploy.frames.geometry import Placement, place
from rgbt_deploy.frames.prepare import align, thermal_picture, write_planes
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.thermal import ThermalMapping

_FORMS_KEPT = 32


class Pair(NamedTuple):
    rgb: Frame | None  # None if missing, or if the model does not read it
    ir: Frame | None
    placement: Placement
    thermal: ThermalMapping
    bgr: bool


def make_pair(spec: ModelSpec, rgb: Any, ir: Any, bgr: bool = True) -> Pair:
    """Check what a caller passed against what the model needs."""
    frames = dict(zip(("rgb", "ir"), check_pair(rgb, ir, bgr, spec.takes_raw_counts)))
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
    return Pair(read.get("rgb"), thermal, placement, mapping, bgr)


def _form(frame: Any) -> tuple | None:
    """All that the checks look at in a plain array, or in a missing frame. None for anything else."""
    if type(frame) is np.ndarray:
        return frame.shape, frame.dtype
    return () if frame is None else None


class PairMaker:
    """`make_pair` for one model. A camera's arrays all have one form, which needs checking only once."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._reads_rgb = bool(spec.channels("rgb"))
        self._reads_ir = bool(spec.channels("ir"))
        self._placements: dict[tuple, Placement] = {}
        self._seen_thermal = False

    def make(self, rgb: Any, ir: Any, bgr: bool) -> Pair:
        forms = _form(rgb), _form(ir)
        read_rgb = rgb if self._reads_rgb else None
        read_ir = ir if self._reads_ir else None
        if placement := self._placements.get(forms):
            return Pair(read_rgb, read_ir, placement, self.spec.thermal, bgr)
        pair = make_pair(self.spec, rgb, ir, bgr)
        if pair.ir is not None and not self._seen_thermal:
            self._seen_thermal = True
            warn_of_thermal(self.spec, pair.ir, pair.thermal, bgr)
        if None not in forms and pair.rgb is read_rgb and pair.ir is read_ir:
            if len(self._placements) == _FORMS_KEPT:
                self._placements.clear()
            self._placements[forms] = pair.placement
        return pair


def aligned_picture(spec: ModelSpec, pair: Pair, name: str) -> np.ndarray:
    """The 8-bit frame of one input as it fills the inner rectangle: HxW or HxWx3. The pair must be on the host."""
    frame = getattr(pair, name)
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
