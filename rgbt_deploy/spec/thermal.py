"""From a thermal camera's 16-bit counts to the 8-bit picture that a model was trained on."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from rgbt_deploy.errors import InputError

COUNTS = 65536

# A frame's core is its middle half, nearer the hot end, since sky can fill much of a frame and a fire seldom does. The
# scene is all within reach of the core, in core widths. People are far hotter than the ground, so that reach is longer.
_COLDER_THAN_CORE, _HOTTER_THAN_CORE = 40, 10  # percent of the pixels
_COLD_REACH = 2
_HOT_REACH = 10


def _share(percent: float) -> int:
    """In 32-bit fixed point, so that the kernel rounds as we do."""
    return min(round(percent / 100 * 2**32), 2**32 - 1)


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
    """

    mode: str = "percentile"
    low: float = 0.1
    high: float = 99.9
    min_range: int = 64
    invert: bool = False

    def __post_init__(self) -> None:
        top = {"percentile": 100, "fixed": COUNTS - 1}.get(self.mode)
        if top is None:
            raise InputError(f"The thermal mode is {self.mode!r}. Choose percentile or fixed.")
        if not 0 <= self.low < self.high <= top:
            raise InputError(
                f"A {self.mode} thermal mapping needs 0 <= low < high <= {top}, not {self.low} and {self.high}."
            )
        if self.mode == "fixed" and (self.low % 1 or self.high % 1):
            raise InputError(f"A fixed thermal mapping takes whole counts, not {self.low} and {self.high}.")
        if not (isinstance(self.min_range, int) and 1 <= self.min_range < COUNTS):
            raise InputError(f"min_range is {self.min_range!r}. Pass a whole number of counts from 1 to {COUNTS - 1}.")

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
            return int(self.low), int(self.high)
        tails = self.tails()
        up_to = np.bincount(counts.ravel()).cumsum()  # the number of pixels at or below each count

        def counts_at(first: int, last: int, shares: tuple[int, int]) -> list[int]:
            ranks = first + ((last - first) * shares[0] >> 32), last - ((last - first) * shares[1] >> 32)
            return np.searchsorted(up_to, ranks, side="right").tolist()

        def pixels_below(count: int) -> int:
            return int(up_to[min(count, len(up_to)) - 1]) if count > 0 else 0

        core_low, core_high = counts_at(0, counts.size - 1, tails.beside_core)
        width = max(core_high - core_low, self.min_range)
        first = pixels_below(core_low - tails.reach[0] * width)
        last = pixels_below(core_high + tails.reach[1] * width + 1) - 1
        low, high = counts_at(first, last, tails.clipped)
        low -= max(self.min_range - (high - low), 0) // 2
        return low, max(high, low + self.min_range)

    def apply(self, frame: np.ndarray) -> np.ndarray:
        """An 8-bit frame from an 8-bit one, or from one channel of counts."""
        if frame.dtype == np.uint16:
            low, high = self.bounds(frame)
            above = cv2.subtract(frame, float(low)) if low >= 0 else frame.astype(np.int32) - low
            frame = cv2.convertScaleAbs(above, alpha=255 / (high - low))
        return cv2.bitwise_not(frame) if self.invert else frame


ThermalChange = ThermalMapping | Mapping[str, Any] | None
