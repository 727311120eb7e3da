"""Keeping a rig aligned while it runs. The measuring is done on a thread, and never holds up a pair."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from rgbt_deploy.frames.formats import CameraFrame
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.registration.drift import Correction, Drift, rig_of
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.sizes import Size

SHARE_OF_A_CORE = 0.08
_LEAST_CHANGE = 0.002  # of the frame's long side. A smaller one is not worth a new warp
# Parallax alone makes one scene's edges differ from another's by this much, so within it the given rig is trusted.
_LEAST_SHIFT = 0.005  # likewise
_LEAST_SCALE = 0.025


def _worth_correcting(measured: Correction, size: Size) -> Correction:
    """In whole pixels, which need no interpolation."""
    x, y = (float(round(shift)) if abs(shift) > _LEAST_SHIFT * max(size) else 0.0 for shift in measured[:2])
    return Correction(x, y, measured.scale if abs(measured.scale - 1) > _LEAST_SCALE else 1.0)


class Realigner:
    """`share` is of one core."""

    def __init__(self, share: float) -> None:
        self.correction = Correction()
        self._share = share
        self._drift: Drift | None = None
        self._pool = ThreadPoolExecutor(1, "rgbt-realign")
        self._measuring: Future[Correction | None] | None = None
        self._next = 0.0

    def _measure(self, drift: Drift, pair: Pair) -> Correction | None:
        began = time.monotonic()
        worked = time.thread_time()
        correction = drift.measure(pair._replace(rgb=pair.rgb.luma()) if isinstance(pair.rgb, CameraFrame) else pair)
        worked = time.thread_time() - worked
        self._next = began + worked / self._share
        return correction

    def update(self, pair: Pair) -> Rig | None:
        """Offer a pair for measuring. Returns the rig to use from now on, if that has changed."""
        if self._measuring and not self._measuring.done():
            return None
        measured = self._measuring.result() if self._measuring else None
        self._measuring = None
        rig = None
        if measured and self._drift:
            size = self._drift.rig.rgb_size
            measured = _worth_correcting(measured, size)
            if measured.distance(self.correction, size) > _LEAST_CHANGE * max(size):
                self.correction = measured
                rig = measured.applied(self._drift.rig)

        if pair.rgb is not None and pair.ir is not None and time.monotonic() >= self._next:
            self._drift = self._drift or Drift(rig_of(pair.placement))
            if (self._drift.rig.rgb_size, self._drift.rig.ir_size) == (pair.placement.rgb_size, pair.placement.ir_size):
                self._measuring = self._pool.submit(self._measure, self._drift, pair)
        return rig
