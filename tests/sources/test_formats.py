"""Frames in their cameras' formats, on the host. tests/kernels has the GPU's side."""

from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError, RGBTEngine, detect, open_source, source_for
from rgbt_deploy.frames.formats import FORMATS, as_bgr
from rgbt_deploy.sources.asking import pipeline_giving
from tests.rigs import drawn_pair
from tests.scenes import camera_frame

OPENCV = {
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
    "uyvy": cv2.COLOR_YUV2BGR_UYVY,
    "bgra": cv2.COLOR_BGRA2BGR,
    "rgba": cv2.COLOR_RGBA2BGR,
}


@pytest.mark.parametrize("order", OPENCV)
def test_an_engine_gives_what_it_does_for_opencvs_conversion(onnx_file, order):
    raw = camera_frame(order, 192, 256, padding=6, smoothed=True)
    converted = cv2.cvtColor(raw, OPENCV[order])
    ir = drawn_pair(0, (96, 128))[1]
    with (
        RGBTEngine(onnx_file, device="cpu") as plain,
        RGBTEngine(onnx_file, device="cpu", channel_order=order) as engine,
    ):
        for _ in range(2):  # the second is not checked again
            np.testing.assert_array_equal(engine.predictions(raw, ir), plain.predictions(converted, ir))
        assert engine.infer(raw, ir).to_list(ir=True) == plain.infer(converted, ir).to_list(ir=True)
        with pytest.raises(InputError, match=f"channel_order=.*'{order}'"):
            plain.infer(raw, ir)


@pytest.mark.parametrize("layout", ["nv12", "yuyv", "uyvy"])
def test_bt709_is_ffmpegs(layout):
    for colour in np.random.default_rng(0).integers(0, 256, (20, 3), np.uint8):
        picture = av.VideoFrame.from_ndarray(np.tile(colour, (16, 32, 1)), "bgr24")
        planes = picture.reformat(format="yuv444p", dst_colorspace="ITU709", dst_color_range="MPEG").to_ndarray()
        y, u, v = planes[:, 0, 0]
        forms = {
            "nv12": np.array([[y, y], [y, y], [u, v]]),
            "yuyv": np.array([[[y, u], [y, v]]]),
            "uyvy": np.array([[[u, y], [v, y]]]),
        }
        assert np.abs(as_bgr(forms[layout], FORMATS[f"{layout}-709"]) - colour.astype(int)).max() <= 2


@pytest.mark.parametrize(("order", "shape"), [("nv12", (100, 64)), ("nv12", (96, 63)), ("yuyv", (64, 63, 2))])
def test_a_shape_that_the_format_cannot_have(onnx_file, order, shape):
    with RGBTEngine(onnx_file, device="cpu", channel_order=order) as engine, pytest.raises(InputError, match="even"):
        engine.infer(np.zeros(shape, np.uint8), np.zeros((64, 64), np.uint8))


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        (
            "cam ! video/x-raw(memory:NVMM),format=NV12 ! nvvidconv ! video/x-raw, format=(string)BGRx, width=8 ! "
            "videoconvert ! video/x-raw,format=BGR ! appsink drop=1",
            "cam ! video/x-raw(memory:NVMM),format=NV12 ! nvvidconv ! video/x-raw, format=(string)YUY2, width=8 ! "
            "videoconvert ! video/x-raw,format=YUY2 ! appsink drop=1",
        ),
        (
            "cam ! video/x-raw,format=RGB ! overlay ! videoconvert ! appsink",
            "cam ! video/x-raw,format=RGB ! overlay ! videoconvert ! video/x-raw,format=YUY2 ! appsink",
        ),
    ],
)
def test_a_pipeline_is_asked_for_the_format(given, asked):
    assert pipeline_giving(given, FORMATS["yuyv"]) == asked


class Camera:
    """OpenCV's V4L2 capture of a camera that has NV12, in padded rows, and no other raw format."""

    raw = camera_frame("nv12", 96, 128, padding=32, smoothed=True)

    def __init__(self, *_):
        self.values = {cv2.CAP_PROP_FRAME_HEIGHT: 96, cv2.CAP_PROP_FRAME_WIDTH: 128, cv2.CAP_PROP_CONVERT_RGB: 1}

    def set(self, name, value):
        if name != cv2.CAP_PROP_FOURCC or value == cv2.VideoWriter.fourcc(*"NV12"):
            self.values[name] = value

    def get(self, name):
        return self.values.get(name, 0)

    def isOpened(self):
        return True

    def read(self):
        converts = self.values[cv2.CAP_PROP_CONVERT_RGB]
        return True, cv2.cvtColor(self.raw, cv2.COLOR_YUV2BGR_NV12) if converts else self.raw.base.reshape(1, -1)

    def release(self):
        pass


@pytest.mark.parametrize(("order", "shape"), [("nv12", (144, 128)), ("yuyv", (96, 128, 3)), ("rgba", (96, 128, 3))])
def test_a_camera_is_asked_for_the_engines_format(onnx_file, monkeypatch, order, shape):
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    with open_source(0) as source:
        bgr = next(source).rgb
    with RGBTEngine(onnx_file, device="cpu") as engine:
        engine.spec = replace(engine.spec, missing_sensor=True)
        expected = engine.infer(bgr, None).to_list()
    with RGBTEngine(onnx_file, device="cpu", channel_order=order) as engine, source_for(engine, 0, None) as source:
        engine.spec = replace(engine.spec, missing_sensor=True)
        result = next(detect(engine, source))
    assert result.pair.rgb.shape == shape and result.found.to_list() == expected
    np.testing.assert_array_equal(result.pair.bgr, bgr)
    assert result.picture().shape == (96, 128, 3)
