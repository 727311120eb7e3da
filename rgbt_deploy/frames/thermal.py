"""From a thermal camera's 16-bit counts to the 8-bit picture that a model was trained on."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rgbt_deploy.errors import InputError

COUNTS = 65536


@dataclass(frozen=True)
class ThermalMapping:
    """Counts from `low` to `high` become 0 to 255.

    In "percentile" mode the two are percentiles of each frame, pushed apart to at least `min_range` counts so that a
    flat scene does not become noise. In "fixed" mode they are counts. `invert` applies to 8-bit frames too.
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

    def ranks(self, pixels: int) -> tuple[int, int]:
        """Where the two percentiles stand among a frame's sorted pixels."""
        last = pixels - 1
        return math.floor(last * self.low / 100), min(math.ceil(last * self.high / 100), last)

    def bounds(self, counts: np.ndarray) -> tuple[int, int]:
        """The counts that become black and white. The twin of kernels/thermal_range.cu."""
        if self.mode == "fixed":
            return int(self.low), int(self.high)
        cumulative = np.bincount(counts.ravel()).cumsum()
        low, high = np.searchsorted(cumulative, self.ranks(counts.size), side="right").tolist()
        low -= max(self.min_range - (high - low), 0) // 2
        return low, max(high, low + self.min_range)

    def apply(self, frame: np.ndarray) -> np.ndarray:
        """An 8-bit frame from an 8-bit one, or from one channel of counts."""
        if frame.dtype == np.uint16:
            low, high = self.bounds(frame)
            above = cv2.subtract(frame, float(low)) if low >= 0 else frame.astype(np.int32) - low
            frame = cv2.convertScaleAbs(above, alpha=255 / (high - low))
        return cv2.bitwise_not(frame) if self.invert else frame
