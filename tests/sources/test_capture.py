"""The camera here is a fake, so these show what we ask of OpenCV and what we do with its answer, and no more."""

import socket

import cv2
import numpy as np
import pytest

from rgbt_deploy import BackendError, RGBTError
from rgbt_deploy.frames.images import read_image
from rgbt_deploy.sources import SourceError, open_source
from rgbt_deploy.sources.address import address_of
from rgbt_deploy.sources.capture import Capture, strip_telemetry
from tests.shared import shared

HAS_GSTREAMER = cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)
COUNTS = np.random.RandomState(0).randint(7000, 8000, (120, 160)).astype(np.uint16)


@pytest.fixture
def lepton(monkeypatch):
    class Lepton:
        has_y16, flat, settings = True, False, {}

        def __init__(self, *_):
            self.get, self.set = lambda name: self.settings.get(name, 0), self.settings.__setitem__
            self.isOpened, self.release = lambda: True, lambda: None

        def read(self):
            asked = self.settings.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter_fourcc(*"Y16 ")
            if self.flat:
                return True, COUNTS.view(np.uint8).reshape(1, -1)
            if self.has_y16 and asked and not self.settings.get(cv2.CAP_PROP_CONVERT_RGB, 1):
                return True, np.vstack([COUNTS, np.zeros((2, 160), np.uint16)])
            return True, np.zeros((120, 160, 3), np.uint8)

    monkeypatch.setattr(cv2, "VideoCapture", Lepton)
    return Lepton


def test_a_thermal_camera_gives_counts_without_telemetry(lepton):
    np.testing.assert_array_equal(Capture(address_of("1", "ir"), size=(122, 160)).read().image, COUNTS)
    assert lepton.settings[cv2.CAP_PROP_FRAME_HEIGHT] == 122


def test_counts_that_come_as_one_row_of_bytes(lepton):
    lepton.flat = True
    np.testing.assert_array_equal(Capture(address_of("1", "ir"), size=(120, 160)).read().image, COUNTS)


def test_a_fall_back_to_8_bits_is_an_error_unless_asked_for(lepton):
    lepton.has_y16 = False
    with pytest.raises(SourceError, match=r"camera 1\) gave uint8 .*--ir-bits 8"):
        next(open_source(ir=1))
    assert Capture(address_of(1, "ir"), bits=8).read().image.dtype == np.uint8


@pytest.mark.parametrize("at_top", [True, False])
@pytest.mark.parametrize(("name", "rows"), [("flirpy/example_radiometric.tiff", 2), ("flir_ax8/ax8_thermal.png", 3)])
def test_telemetry_is_found_at_either_end_of_a_real_frame(name, rows, at_top):
    frame = read_image(shared(f"data/radiometric/{name}"))
    telemetry = np.zeros((rows, frame.shape[1]), np.uint16)
    telemetry[0, :40] = np.random.RandomState(0).randint(0, 65536, 40)
    np.testing.assert_array_equal(strip_telemetry(np.vstack([telemetry, frame][:: 1 if at_top else -1])), frame)
    assert strip_telemetry(frame) is frame


@pytest.mark.skipif(HAS_GSTREAMER, reason="this OpenCV has GStreamer")
def test_a_pipeline_without_gstreamer_says_so():
    with pytest.raises(BackendError, match="built without GStreamer"):
        next(open_source("videotestsrc ! videoconvert ! appsink"))


@pytest.mark.skipif(not HAS_GSTREAMER, reason="this OpenCV was built without GStreamer")
def test_real_pipelines_pair_and_keep_16_bits():
    pipeline = "videotestsrc is-live=true pattern=snow ! video/x-raw,format={},width=160,height=120 ! appsink"
    with open_source(pipeline.format("BGR"), pipeline.format("GRAY16_LE")) as source:
        rgb, ir = next(source)
    assert (rgb.shape, ir.shape, ir.dtype) == ((120, 160, 3), (120, 160), np.uint16)
    with pytest.raises(SourceError, match="not 16-bit"):
        next(
            open_source(
                ir=pipeline.format("GRAY16_LE").replace("appsink", "videoconvert ! video/x-raw,format=BGR ! appsink")
            )
        )


@pytest.mark.parametrize(
    "name",
    [
        "rtsp://admin:hunter2@{}/stream",
        "rtsp://admin:hunter2@x@{}/stream",
        "rtsp://{}/user=admin_password=hunter2_channel=1",
        "http://{}/video?pwd=hunter2",
        "rtsp:/admin:hunter2@{}/mistyped",
        "rtspsrc location=rtsp://{}/stream user-pw=hunter2 ! appsink",
        "rtspsrc location=rtsp://{}/stream user-pw=hunter2 ! decodebin",
    ],
)
def test_no_message_shows_a_password(name, capfd):
    with socket.socket() as closed:  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RGBTError) as error:
            next(open_source(name.format(f"127.0.0.1:{closed.getsockname()[1]}")))
    assert "hunter2" not in str(error.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize("url", ["rtsp://admin:hunter2/x@camera/stream", "http://camera/video?pwd=x@hunter2"])
def test_a_password_with_reserved_characters_is_hidden_too(url):
    assert "hunter2" not in f"{address_of(url, 'rgb')} {address_of(url, 'rgb')!r}"
