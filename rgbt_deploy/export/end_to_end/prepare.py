"""From raw frames to the network's inputs, as ONNX nodes. They compute what frames/prepare.py does."""

import math

import numpy as np

from rgbt_deploy.export.end_to_end.nodes import Nodes
from rgbt_deploy.frames.geometry import PAD_VALUE, Placement, uses_area
from rgbt_deploy.spec.model import ModelSpec, Port
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import ThermalMapping


def _thermal_levels(add: Nodes, frame: str, mapping: ThermalMapping) -> str:
    if mapping.mode == "fixed":
        above = add("Sub", frame, float(mapping.low))
        frame = add("Round", add("Clip", add("Mul", above, 255 / (mapping.high - mapping.low)), 0.0, 255.0))
    return add("Sub", 255.0, frame) if mapping.invert else frame


def _mean_along(add: Nodes, planes: str, axis: int, source: int, target: int) -> str:
    """Each output is the mean of the stretch that it covers: a weighted sum of a few neighbours."""
    shrink = source / target
    starts = np.arange(target) * shrink
    total = None
    for tap in range(math.ceil(shrink) + 1):
        pixels = np.floor(starts).astype(int) + tap
        shares = (np.minimum(pixels + 1, starts + shrink) - np.maximum(pixels, starts)).clip(0) / shrink
        if shares.max() > 1e-6:
            taken = add("Gather", planes, pixels.clip(0, source - 1), axis=axis)
            weighted = add("Mul", taken, shares.reshape(-1, *[1] * (3 - axis)))
            total = add("Add", total, weighted) if total else weighted
    assert total
    return total


def _mean_of_areas(add: Nodes, planes: str, source: Size, target: Size) -> str:
    if source[0] % target[0] == 0 and source[1] % target[1] == 0:
        window = [source[0] // target[0], source[1] // target[1]]
        return add("AveragePool", planes, kernel_shape=window, strides=window)
    return _mean_along(add, _mean_along(add, planes, 2, source[0], target[0]), 3, source[1], target[1])


def _resized(add: Nodes, planes: str, name: str, placement: Placement, rule: str) -> str:
    left, top, width, height = placement.window_of(name)
    if (height, width) != getattr(placement, f"{name}_size"):
        planes = add("Slice", planes, [top, left], [top + height, left + width], [2, 3])
    size = placement.inner.height, placement.inner.width
    if (height, width) == size:
        return planes
    if uses_area(rule, (height, width), size):
        return add("Round", _mean_of_areas(add, planes, (height, width), size))
    sizes = add("Concat", add.slice(add("Shape", planes), 0, 0, 2), list(size), axis=0)
    return add(
        "Round", add("Resize", planes, "", "", sizes, mode="linear", coordinate_transformation_mode="half_pixel")
    )


def _warped(add: Nodes, planes: str, name: str, placement: Placement) -> str:
    warp = placement.warp
    assert warp
    height, width = getattr(placement, f"{name}_size")
    grid = ((2 * warp.dense + 1) / (width, height) - 1).clip(-2, 2)
    # The batch goes among the channels, so that one grid serves it. GridSample sees zeros beyond the frame.
    stacked = add("Sub", add("Reshape", planes, [1, -1, height, width]), float(PAD_VALUE))
    samples = add(
        "Add", add("GridSample", stacked, grid[None], padding_mode="zeros", align_corners=0), float(PAD_VALUE)
    )
    if warp.taps > 1:
        samples = _mean_of_areas(add, add("Round", samples), grid.shape[:2], warp.size)
    return add("Reshape", add("Round", samples), [-1, 3 if name == "rgb" else 1, *warp.size])


def network_input(add: Nodes, port: Port, spec: ModelSpec, placement: Placement) -> str:
    """From the graph's input of the port's name, which is (B, H, W, channels)."""
    planes = add("Transpose", add.cast(port.name, np.float32), perm=[0, 3, 1, 2])  # TensorRT transposes no uint8
    if port.name == "ir":
        planes = _thermal_levels(add, planes, spec.thermal)
    if placement.warp and port.name != placement.camera:
        planes = _warped(add, planes, port.name, placement)
    else:
        planes = _resized(add, planes, port.name, placement, spec.resize)
    if port.channels == 3:
        planes = add("Gather", planes, [2, 1, 0] if port.name == "rgb" else [0, 0, 0], axis=1)

    left, top, width, height = placement.inner
    if (height, width) != placement.size:
        below = placement.size[0] - height - top
        right = placement.size[1] - width - left
        planes = add("Pad", planes, [0, 0, top, left, 0, 0, below, right], float(PAD_VALUE))
    return add.cast(add("Mul", planes, 1 / 255), port.dtype)
