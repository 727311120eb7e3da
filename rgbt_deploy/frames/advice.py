"""Warnings about a thermal frame that can be used, but not well."""

import logging
from typing import Any

import numpy as np

from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.thermal import ThermalMapping

log = logging.getLogger("rgbt_deploy")


def _warn_if_blank(stated: ThermalMapping, counts: np.ndarray, mapping: ThermalMapping) -> None:
    """A fixed range in the wrong units, such as degrees for counts, leaves nothing of the frame."""
    low, high = np.percentile(counts, [1, 99])  # without dead pixels
    if mapping.low < high and low < mapping.high:
        return
    if mapping is stated:
        found = f"counts run from {low:.0f} to {high:.0f}, outside"
        units = "counts"
    else:
        found = f"values lie {'below' if high <= mapping.low else 'above'}"
        units = "the frame's own units"
    log.warning(
        "The thermal frame's %s the fixed range of %g to %g, so it is blank to the model. Give the range in %s "
        "(--thermal-range).",
        *(found, stated.low, stated.high, units),
    )


def _is_rainbow(frame: np.ndarray, bgr: bool) -> bool:
    """Palettes like iron and inferno brighten with heat. Those that pass through green to red or blue do not."""
    step = max(len(frame) // 96, 1)
    pixels = frame[::step, ::step, :: 1 if bgr else -1].reshape(-1, 3).astype(int)
    blue, green, red = pixels.T
    vivid = np.ptp(pixels, axis=1) > 100
    greens = green > red + 100
    reds = (red > green + 100) & (red > blue + 100)
    blues = (blue > green + 100) & (blue > red + 100)
    return bool(vivid.mean() > 0.5 and greens.mean() > 0.002 and (reds | blues).mean() > 0.002)


def warn_of_thermal(spec: ModelSpec, ir: Any, mapping: ThermalMapping, bgr: bool) -> None:
    """`ir` and `mapping` are those of a Pair."""
    if not isinstance(ir, np.ndarray):
        return
    if ir.dtype == np.uint16 and mapping.mode == "fixed":
        _warn_if_blank(spec.thermal, ir, mapping)
    elif ir.dtype == np.uint8 and ir.ndim == 3 and spec.channels("ir") == 1 and _is_rainbow(ir, bgr):
        log.warning(
            "The thermal frame is in false colour, of a rainbow palette. The model reads its brightness, which there "
            "does not rise with heat, so it finds less. Set the camera to white-hot or iron, or use its raw counts."
        )
