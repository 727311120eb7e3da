"""Opening cameras, streams and videos with OpenCV so that thermal counts keep their 16 bits."""

import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rgbt_deploy.errors import BackendError
from rgbt_deploy.frames.geometry import Size
from rgbt_deploy.frames.limits import MAX_PIXELS
from rgbt_deploy.sources.address import Address, SourceError

OPEN_TIMEOUT_MS, READ_TIMEOUT_MS = 15_000, 5000  # FFmpeg watches some seconds of a stream before it opens
Y16 = int.from_bytes(b"Y16 ", "little")
# Frame sizes with telemetry on, and how many of their rows it takes: Boson 640 and 320, Lepton 3 and 2.
TELEMETRY_ROWS = {(514, 640): 2, (258, 320): 2, (122, 160): 2, (63, 80): 3}


def strip_telemetry(frame: np.ndarray) -> np.ndarray:
    """Either camera can put the rows at either end. They are at the one that does not continue the picture."""
    if not (rows := TELEMETRY_ROWS.get((frame.shape[0], frame.shape[1]))):
        return frame
    top = np.abs(frame[:rows].astype(np.int32) - frame[rows]).mean()
    bottom = np.abs(frame[-rows:].astype(np.int32) - frame[-rows - 1]).mean()
    return frame[rows:] if top > bottom else frame[:-rows]


def _open_camera(address: Address, bits: int | None, size: Size | None) -> Any:
    # Left to choose, OpenCV may take GStreamer, which ignores the pixel format that we ask for.
    device = cv2.VideoCapture(address.target, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    if bits == 16:
        device.set(cv2.CAP_PROP_FOURCC, Y16)
    if size:
        device.set(cv2.CAP_PROP_FRAME_WIDTH, size[1])
        device.set(cv2.CAP_PROP_FRAME_HEIGHT, size[0])
    if bits == 16:
        device.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    return device


def _open_pipeline(address: Address) -> Any:
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise BackendError(
            f"{address} is a GStreamer pipeline, but this OpenCV {cv2.__version__} was built without GStreamer, as "
            "pip's are. Use JetPack's or the distribution's (apt install python3-opencv), and uninstall pip's."
        )
    return cv2.VideoCapture(address.target, cv2.CAP_GSTREAMER)


def _open_media(address: Address) -> Any:
    # Absolute, so that FFmpeg does not take a name like 12:30.mp4 for a protocol.
    target = str(Path(address.target).absolute()) if address.kind == "video" else address.target
    if not hasattr(cv2, "CAP_PROP_READ_TIMEOUT_MSEC"):  # before OpenCV 4.5.4
        return cv2.VideoCapture(target, cv2.CAP_FFMPEG)
    limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, OPEN_TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, READ_TIMEOUT_MS]
    return cv2.VideoCapture(target, cv2.CAP_FFMPEG, limits)


class Capture:
    """One open source. `bits` is 8 or 16 to insist on that depth, or None for what the kind of source implies."""

    def __init__(self, address: Address, bits: int | None = None, size: Size | None = None) -> None:
        self.address = address
        thermal = address.sensor == "ir"
        if thermal and (address.kind == "camera" or (address.kind == "pipeline" and "GRAY16" in address.target)):
            bits = bits or 16
        if address.kind == "custom":
            self._device = address.target()
        elif address.kind == "camera":
            self._device = _open_camera(address, bits, size)
        elif address.kind == "pipeline":
            self._device = _open_pipeline(address)
        else:
            self._device = _open_media(address)
            # FFmpeg names grey of more than 8 bits Y, 1, 0, depth. By default OpenCV would keep only the top byte.
            if thermal and bits != 8 and int(self.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) & 0xFFFFFF == 0x3159:
                self._device.set(cv2.CAP_PROP_CONVERT_RGB, 0)
                bits = 16
        self._bits = bits
        if address.kind != "custom":
            self._check_opened()

    def _check_opened(self) -> None:
        if not self._device.isOpened():
            remedy = {
                "camera": "Check that it is plugged in, that no other program holds it, and that you may read it.",
                "url": "Check the address and password, and that the camera is reachable.",
                "pipeline": "Try it with gst-launch-1.0, and end it in appsink.",
            }.get(self.address.kind, "It is not an image, or a video that this OpenCV decodes, or it is cut off.")
            raise SourceError(f"Cannot open {self.address}. {remedy}")
        if self.get(cv2.CAP_PROP_FRAME_WIDTH) * self.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            self.release()
            raise SourceError(f"{self.address} has frames of more than {MAX_PIXELS:,} pixels. Shrink them.")

    def get(self, name: int) -> float:
        return float(self._device.get(name))

    def read(self) -> np.ndarray | None:
        """The next frame; None at the end, or if the connection is lost."""
        found, frame = self._device.read()
        if not found or frame is None:
            return None
        if self.address.kind == "custom":
            frame = np.array(frame)  # camera SDKs reuse their buffers
        if self.address.sensor == "rgb":
            return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR) if frame.ndim == 2 else frame
        if frame.dtype == np.uint16:
            return strip_telemetry(frame)
        if self._bits == 16:
            raise SourceError(
                f"{self.address} gave {frame.dtype} frames of shape {frame.shape}, not 16-bit counts. Set a camera to "
                "Y16 output; end a pipeline in GRAY16_LE caps; read a 16-bit video with OpenCV 4.7 or later. If the "
                "8-bit picture is what you want, pass ir_bits=8 (--ir-bits 8)."
            )
        return frame

    def release(self) -> None:
        self._device.release()
