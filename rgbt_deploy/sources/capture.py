"""Reading one sensor, whatever kind of source it is, so that thermal counts keep their 16 bits."""

import math
import sys
import time
from typing import Any

import cv2
import numpy as np

from rgbt_deploy.errors import BackendError
from rgbt_deploy.frames.formats import BGR, PixelFormat, format_advice
from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.asking import fourcc, pipeline_giving
from rgbt_deploy.sources.base import log
from rgbt_deploy.sources.pairing import Stamped
from rgbt_deploy.spec.sizes import MAX_PIXELS, Size

Y16 = int.from_bytes(b"Y16 ", "little")
# Frame sizes with telemetry on, and how many of their rows it takes: Boson 640 and 320, Lepton 3 and 2.
TELEMETRY_ROWS = {(514, 640): 2, (258, 320): 2, (122, 160): 2, (63, 80): 3}


class FrameError(SourceError):
    """One frame is not what its source should give. The next may be."""


def strip_telemetry(frame: np.ndarray) -> np.ndarray:
    """Either camera can put the rows at either end. They are at the one that does not continue the picture."""
    if not (rows := TELEMETRY_ROWS.get((frame.shape[0], frame.shape[1]))):
        return frame
    top = np.abs(frame[:rows].astype(np.int32) - frame[rows]).mean()
    bottom = np.abs(frame[-rows:].astype(np.int32) - frame[-rows - 1]).mean()
    return frame[rows:] if top > bottom else frame[:-rows]


def _open_camera(address: Address, counts: bool, size: Size | None, format: PixelFormat) -> Any:
    # Left to choose, OpenCV may take GStreamer or Media Foundation, which ignore the pixel format that we ask for.
    backend = {"linux": cv2.CAP_V4L2, "win32": cv2.CAP_DSHOW if counts else cv2.CAP_ANY}.get(sys.platform, cv2.CAP_ANY)
    device = cv2.VideoCapture(address.target, backend)
    wanted = Y16 if counts else fourcc(format)
    if wanted:
        device.set(cv2.CAP_PROP_FOURCC, wanted)
    if size:
        device.set(cv2.CAP_PROP_FRAME_WIDTH, size[1])
        device.set(cv2.CAP_PROP_FRAME_HEIGHT, size[0])
    if counts or (wanted and device.get(cv2.CAP_PROP_FOURCC) == wanted):  # a camera that lacks the format gives B, G, R
        device.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    if not device.isOpened():
        raise SourceError(
            f"Cannot open {address}. Check that it is plugged in, that no other program holds it, and that you may "
            "read it."
        )
    return device


def _open_pipeline(address: Address, format: PixelFormat) -> Any:
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise BackendError(
            f"{address} is a GStreamer pipeline, but this OpenCV {cv2.__version__} was built without GStreamer, as "
            "pip's are. Use JetPack's or the distribution's (apt install python3-opencv), and uninstall pip's."
        )
    if format.layout != "three":
        device = cv2.VideoCapture(pipeline_giving(address.target, format), cv2.CAP_GSTREAMER)
        if device.isOpened():
            return device
        log.warning("%s cannot give the engine's pixel format, so it is opened as it is written.", address)
    device = cv2.VideoCapture(address.target, cv2.CAP_GSTREAMER)
    if not device.isOpened():
        raise SourceError(f"Cannot open {address}. Try it with gst-launch-1.0, and end it in appsink.")
    return device


class _Device:
    """A camera, a GStreamer pipeline or the user's own capture, with the interface of Media."""

    damaged = 0

    def __init__(self, address: Address, counts: bool, size: Size | None, format: PixelFormat) -> None:
        self._address = address
        if address.kind == "custom":
            self._device = address.target()
        elif address.kind == "camera":
            self._device = _open_camera(address, counts, size, format)
        else:
            self._device = _open_pipeline(address, format)

    @property
    def rate(self) -> float:
        rate = self._device.get(cv2.CAP_PROP_FPS)
        return rate if 0 < rate <= 1000 else 25

    @property
    def length(self) -> int:
        return max(int(self._device.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def _shaped(self, row: np.ndarray) -> np.ndarray:
        """OpenCV gives some unconverted frames as one row of bytes."""
        height, width = (int(self._device.get(side)) for side in (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
        code = int(self._device.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little", signed=True)
        rows = height * 3 // 2 if code == b"NV12" else height
        if not rows or row.size % rows:
            return row
        lines = row.reshape(rows, -1)  # which may be padded
        if code == b"NV12" and lines.shape[1] >= width:
            return lines[:, :width]
        if code in (b"Y16 ", b"YUYV", b"UYVY") and lines.shape[1] >= 2 * width:
            pixels = lines[:, : 2 * width]
            return np.ascontiguousarray(pixels).view("<u2") if code == b"Y16 " else pixels.reshape(height, width, 2)
        return row

    def read(self) -> Stamped | None:
        found, frame = self._device.read()
        if not found or frame is None:
            return None
        stamp = time.monotonic() if self._address.live else self._device.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if self._address.kind == "custom":
            frame = np.array(frame)  # camera SDKs reuse their buffers
        elif frame.dtype == np.uint8 and frame.shape == (1, frame.size):
            frame = self._shaped(frame)
        return Stamped(frame, stamp)

    def release(self) -> None:
        self._device.release()


class Capture:
    """One open source. `bits` is 8 or 16 to insist on that depth, or None for what the kind of source implies."""

    def __init__(
        self, address: Address, bits: int | None = None, size: Size | None = None, format: PixelFormat = BGR
    ) -> None:
        self.address = address
        thermal = address.sensor == "ir"
        self._format = BGR if thermal else format
        if address.kind == "camera" or (address.kind == "pipeline" and "GRAY16" in address.target):
            bits = bits or 16
        self._needs_counts = thermal and bits == 16
        if address.kind in ("video", "url"):
            from rgbt_deploy.sources.media import Media

            self.reader: Media | _Device = Media(address, counts=thermal and bits != 8)
        else:
            self.reader = _Device(address, self._needs_counts, size, self._format)

    def _checked(self, frame: np.ndarray) -> np.ndarray:
        if self._format.holds(frame.shape) and frame.dtype == np.uint8:
            return frame
        gave = f"{self.address} gave {frame.dtype} frames of shape {frame.shape}"
        if self._needs_counts and frame.dtype != np.uint16:
            raise FrameError(
                f"{gave}, not 16-bit counts. Set a camera to Y16 output, or end a pipeline in GRAY16_LE caps. If the "
                "8-bit picture is what you want, pass ir_bits=8 (--ir-bits 8)."
            )
        dtypes = ("uint8", "uint16") if self.address.sensor == "ir" else ("uint8",)
        is_picture = frame.ndim >= 2 and frame.shape[2:] in ((), (1,), (3,)) and frame.dtype.name in dtypes
        if not (is_picture and 0 < math.prod(frame.shape[:2]) <= MAX_PIXELS):
            advice = format_advice(frame.shape) if self.address.sensor == "rgb" else ""
            raise FrameError(
                f"{gave}. Give HxW or HxWx3, as {' or '.join(dtypes)}, of 1 to {MAX_PIXELS:,} pixels.{advice}"
            )
        if self.address.sensor == "rgb" and frame.shape[2:] != (3,):
            return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)
        return strip_telemetry(frame) if frame.dtype == np.uint16 else frame

    def read(self) -> Stamped | None:
        """The next frame; None at the end, or if the connection is lost."""
        frame = self.reader.read()
        return frame and Stamped(self._checked(frame.image), frame.time)

    def close(self) -> None:
        self.reader.release()
