"""The forms in which cameras give the visible frame. Their conversion here is the twin of kernels/preprocess.cu's."""

from typing import NamedTuple

import cv2
import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.device import DeviceFrame


class Weights(NamedTuple):
    """Of U and V, each less 128, in a colour. Both standards have the limited range, with Y from 16 to 235."""

    v_in_red: float
    u_in_green: float
    v_in_green: float
    u_in_blue: float


LUMA_GAIN = 1.164
BT601 = Weights(1.596, -0.391, -0.813, 2.018)  # OpenCV's
BT709 = Weights(1.793, -0.213, -0.533, 2.112)


class PixelFormat(NamedTuple):
    layout: str  # three, four, nv12, yuyv or uyvy
    bgr: bool = True  # the order of arrays that have three channels, and of what this one converts to
    weights: Weights = BT601

    @property
    def is_yuv(self) -> bool:
        return self.layout in _YUV

    def holds(self, shape: tuple[int, ...]) -> bool:
        """Whether an array is in this camera's form. One of three channels never is, and is taken as it stands."""
        channels = {"four": (4,), "nv12": (), "yuyv": (2,), "uyvy": (2,)}.get(self.layout)
        return len(shape) >= 2 and shape[2:] == channels


_YUV = ("nv12", "yuyv", "uyvy")
FORMATS = {
    "bgr": PixelFormat("three"),
    "rgb": PixelFormat("three", bgr=False),
    "bgra": PixelFormat("four"),
    "rgba": PixelFormat("four", bgr=False),
    **{name: PixelFormat(name) for name in _YUV},
    **{f"{name}-709": PixelFormat(name, weights=BT709) for name in _YUV},
}
BGR = FORMATS["bgr"]
_CONVERSIONS = {
    "four": cv2.COLOR_BGRA2BGR,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
    "uyvy": cv2.COLOR_YUV2BGR_UYVY,
}


def format_named(name: object, option: str = "channel_order") -> PixelFormat:
    if str(name).lower() not in FORMATS:
        raise InputError(f"{option} is {name!r}. Pass one of: {', '.join(FORMATS)}.")
    return FORMATS[str(name).lower()]


def format_advice(shape: tuple[int, ...]) -> str:
    """For an array that is not of three channels, and may be a camera's."""
    if len(shape) == 2 and shape[0] % 3 == 0 and shape[1] % 2 == 0:
        return " If it is NV12, open the engine with channel_order='nv12'."
    if shape[2:] == (2,):
        return " If it is YUYV or UYVY, open the engine with channel_order='yuyv' or 'uyvy'."
    if shape[2:] == (4,):
        return " For four channels, open the engine with channel_order='bgra' or 'rgba'."
    return ""


class CameraFrame(NamedTuple):
    """A visible frame that is still in its camera's form."""

    raw: np.ndarray | DeviceFrame
    format: PixelFormat

    @property
    def shape(self) -> tuple[int, ...]:
        """As it would be after conversion."""
        rows, width = self.raw.shape[:2]
        return (rows * 2 // 3 if self.format.layout == "nv12" else rows), width, 3

    def check(self) -> None:
        layout = self.format.layout
        rows, width = self.raw.shape[:2]
        if self.raw.dtype != np.uint8:
            raise InputError(f"rgb has dtype {self.raw.dtype}. Pass the camera's bytes as uint8.")
        if layout == "nv12" and (rows % 3 or width % 2):
            raise InputError(f"rgb has shape {self.raw.shape}. NV12 is (3H/2, W), where H and W are even.")
        if self.format.is_yuv and width % 2:
            raise InputError(f"rgb has shape {self.raw.shape}. {layout.upper()} is (H, W, 2), where W is even.")

    def luma(self) -> np.ndarray:
        """Of a frame on the host, without conversion. Green stands in for it among four channels."""
        assert isinstance(self.raw, np.ndarray)
        if self.format.layout == "nv12":
            return self.raw[: self.shape[0]]
        return self.raw[..., 0 if self.format.layout == "yuyv" else 1]

    def converted(self) -> np.ndarray:
        """Three channels, of a frame on the host."""
        assert isinstance(self.raw, np.ndarray)
        layout = self.format.layout
        if self.format.weights == BT601:
            return cv2.cvtColor(self.raw, _CONVERSIONS[layout])

        height, width, _ = self.shape  # OpenCV has no conversion for BT.709
        chroma = self.raw[height:] if layout == "nv12" else self.raw[..., 1 if layout == "yuyv" else 0]
        chroma = cv2.resize(chroma.reshape(-1, width // 2, 2), (width, height), interpolation=cv2.INTER_NEAREST)
        weights = self.format.weights
        matrix = np.array(
            [
                [LUMA_GAIN, weights.u_in_blue, 0],
                [LUMA_GAIN, weights.u_in_green, weights.v_in_green],
                [LUMA_GAIN, 0, weights.v_in_red],
            ]
        )
        with_offsets = np.column_stack([matrix, -matrix @ (16, 128, 128)])
        return cv2.transform(cv2.merge([np.maximum(self.luma(), 16), *cv2.split(chroma)]), with_offsets)


def as_bgr(frame: np.ndarray, format: PixelFormat) -> np.ndarray:
    """A source's frame, which is in its camera's form or else B, G, R already."""
    if not format.holds(frame.shape):
        return frame
    converted = CameraFrame(frame, format).converted()
    return converted if format.bgr else cv2.cvtColor(converted, cv2.COLOR_RGB2BGR)
