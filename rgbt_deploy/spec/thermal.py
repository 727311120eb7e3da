"""From a thermal camera's 16-bit counts to the 8-bit picture that a model was trained on."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from rgbt_deploy.errors import InputError

COUNTS = 65536
MIN_COUNTS = 64  # the default `min_range`
MIN_DEGREES = 1.0  # and for float frames

# A frame's core is its middle half, nearer the hot end, since sky can fill much of a frame and a fire seldom does. The
# scene is all within reach of the core, in core widths. People are far hotter than the ground, so that reach is longer.
_COLDER_THAN_CORE, _HOTTER_THAN_CORE = 40, 10  # percent of the pixels
_COLD_REACH = 2
_HOT_REACH = 10
_COUNTS_IN_CORE = 2048  # of a float frame, at most. That leaves more than the reach on either side


def _share(percent: float) -> int:
    """In 32-bit fixed point, so that the kernel rounds as we do."""
    return min(round(percent / 100 * 2**32), 2**32 - 1)


def _is_known(values: np.ndarray) -> np.ndarray:
    """Tools write NaN, -9999 or the type's ends where they have no data."""
    return (values > -9999) & (values < np.finfo(values.dtype).max)


def _in_steps(frame: np.ndarray, zero: float, step: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        counts = np.subtract(frame, zero - step / 2, dtype=np.result_type(frame, np.float32))
        counts *= 1 / step
    np.fmax(counts, 0, out=counts)  # NaN too
    np.minimum(counts, COUNTS - 1, out=counts)
    return counts.astype(np.uint16)


class Tails(NamedTuple):
    """Each is for the low counts, then the high ones."""

    beside_core: tuple[int, int]  # shares of the frame
    reach: tuple[int, int]
    clipped: tuple[int, int]  # shares of the scene


@dataclass(frozen=True)
class ThermalMapping:
    """Counts from `low` to `high` become 0 to 255.

    In "percentile" mode the two are percentiles of each frame's scene: its pixels without those far hotter or colder
    than the rest, like the sun, a fire, the sky or a dead line. They are pushed apart to at least `min_range` counts so
    that a flat scene does not become noise. In "fixed" mode they are counts. `invert` applies to 8-bit frames too.

    For float frames, `min_range` and a fixed range are in the frames' own units, such as degrees.
    """

    mode: str = "percentile"
    low: float = 0.1
    high: float = 99.9
    min_range: int | float | None = None  # 64 counts, or 1 degree
    invert: bool = False
    ir_bits: int | None = None  # 8 takes a radiometric JPEG's picture, or a camera's, in place of its raw counts

    def __post_init__(self) -> None:
        if self.mode not in ("percentile", "fixed"):
            raise InputError(f"The thermal mode is {self.mode!r}. Choose percentile or fixed.")
        bottom, top = (0, 100) if self.mode == "percentile" else (-COUNTS, COUNTS - 1)
        if not bottom <= self.low < self.high <= top:
            raise InputError(
                f"A {self.mode} thermal mapping needs {bottom} <= low < high <= {top}, not {self.low} and {self.high}."
            )
        if self.mode == "fixed" and (self.low, self.high) == (ThermalMapping.low, ThermalMapping.high):
            raise InputError("A fixed thermal mapping needs its range, like ThermalMapping('fixed', 7000, 9000).")
        if self.min_range is not None and not (isinstance(self.min_range, int | float) and 0 < self.min_range < COUNTS):
            raise InputError(f"min_range is {self.min_range!r}. Pass counts or degrees, above 0 and below {COUNTS}.")
        if self.ir_bits not in (None, 8, 16):
            raise InputError(f"ir_bits is {self.ir_bits!r}. Pass 8 or 16.")

    def changed(self, change: "ThermalChange") -> "ThermalMapping":
        """Another mapping replaces this one whole. A dictionary, like {"invert": True}, replaces only those fields."""
        if change is None or isinstance(change, ThermalMapping):
            return change or self
        kept = asdict(self)
        if not (isinstance(change, Mapping) and change.keys() <= kept.keys()):
            raise InputError(
                f"thermal is {change!r}. Pass a ThermalMapping, like ThermalMapping('fixed', 7000, 9000), or a "
                f"dictionary with any of {', '.join(kept)}."
            )
        if change.get("mode", self.mode) != self.mode:
            del kept["low"], kept["high"]  # they are in the other mode's units
        return ThermalMapping(**kept | dict(change))

    def to_dict(self) -> dict[str, Any]:
        stored = asdict(self) | {"min_range": MIN_COUNTS if self.min_range is None else self.min_range}
        return {name: value for name, value in stored.items() if value is not None}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ThermalMapping":
        mapping = cls(**stored)
        is_default = mapping.min_range == MIN_COUNTS and isinstance(mapping.min_range, int)
        return replace(mapping, min_range=None) if is_default else mapping

    @property
    def min_counts(self) -> int:
        return math.ceil(self.min_range or MIN_COUNTS)

    def check_is_for_counts(self) -> None:
        if self.mode == "fixed" and (self.low % 1 or self.high % 1 or self.low < 0 or self.high >= COUNTS):
            raise InputError(
                f"The fixed thermal range is {self.low:g} to {self.high:g}, but this frame holds whole counts from 0 "
                f"to {COUNTS - 1}. Give the range in counts, or pass frames of degrees, as floats."
            )

    def as_counts(self, frame: np.ndarray) -> tuple[np.ndarray, "ThermalMapping"]:
        """A float frame as counts, and the mapping that does to those what this one would do to it."""
        if self.mode == "fixed":
            step = (self.high - self.low) / (COUNTS - 1)
            return _in_steps(frame, self.low, step), replace(self, low=0, high=COUNTS - 1)

        stride = max(min(frame.shape[:2]) // 32, 1)
        sample = frame[::stride, ::stride]
        known = np.sort(sample[_is_known(sample)]).astype(float)
        low, middle, high = known[np.array([2, 5, 8]) * len(known) // 10].tolist() if len(known) else (0, 0, 0)
        if len(known) < sample.size:  # much of a stitched map has no data, and would be taken for the scene
            frame = np.where(_is_known(frame), frame, low)
        least = self.min_range or MIN_DEGREES
        # A power of two, so that a camera's frames share a few mappings.
        min_counts = 2.0 ** math.floor(math.log2(_COUNTS_IN_CORE * least / max(high - low, least)))
        step = least / min_counts
        return _in_steps(frame, middle - step * COUNTS / 2, step), replace(self, min_range=math.ceil(min_counts))

    def tails(self) -> Tails:
        beside_core = (_share(_COLDER_THAN_CORE), _share(_HOTTER_THAN_CORE))
        reach = (_COLD_REACH, _HOT_REACH)
        if self.invert:  # low counts are hot
            beside_core = (beside_core[1], beside_core[0])
            reach = (reach[1], reach[0])
        return Tails(beside_core, reach, (_share(self.low), _share(100 - self.high)))

    def bounds(self, counts: np.ndarray) -> tuple[int, int]:
        """The counts that become black and white. The twin of kernels/thermal_range.cu."""
        if self.mode == "fixed":
            self.check_is_for_counts()
            return int(self.low), int(self.high)
        tails = self.tails()
        up_to = np.bincount(counts.ravel()).cumsum()  # the number of pixels at or below each count

        def counts_at(first: int, last: int, shares: tuple[int, int]) -> list[int]:
            ranks = first + ((last - first) * shares[0] >> 32), last - ((last - first) * shares[1] >> 32)
            return np.searchsorted(up_to, ranks, side="right").tolist()

        def pixels_below(count: int) -> int:
            return int(up_to[min(count, len(up_to)) - 1]) if count > 0 else 0

        core_low, core_high = counts_at(0, counts.size - 1, tails.beside_core)
        width = max(core_high - core_low, self.min_counts)
        first = pixels_below(core_low - tails.reach[0] * width)
        last = pixels_below(core_high + tails.reach[1] * width + 1) - 1
        low, high = counts_at(first, last, tails.clipped)
        low -= max(self.min_counts - (high - low), 0) // 2
        return low, max(high, low + self.min_counts)

    def apply(self, frame: np.ndarray) -> np.ndarray:
        """An 8-bit frame from an 8-bit one, or from one channel of counts."""
        if frame.dtype == np.uint16:
            low, high = self.bounds(frame)
            above = cv2.subtract(frame, float(low)) if low >= 0 else frame.astype(np.int32) - low
            frame = cv2.convertScaleAbs(above, alpha=255 / (high - low))
        return cv2.bitwise_not(frame) if self.invert else frame


FULL_CONTRAST = ThermalMapping(min_range=32)  # for stretching a frame that already has 8 bits
ThermalChange = ThermalMapping | Mapping[str, Any] | None
