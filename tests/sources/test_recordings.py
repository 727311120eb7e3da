import struct
import weakref

import av
import cv2
import numpy as np
import pytest

from rgbt_deploy.sources import SourceError, open_source
from tests.cameras import number_of, write_video
from tests.shared import shared


def numbers(source):
    return [(number_of(rgb), number_of(ir)) for rgb, ir in source]


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "MJPG"), ("mp4", "mp4v"), ("mkv", "mp4v")])
def test_30_fps_beside_9_pairs_the_nearest_frames(tmp_path, suffix, codec):
    rgb, ir = (write_video(tmp_path / f"é 12:{rate}.{suffix}", rate, 4 * rate, codec) for rate in (30, 9))
    source = open_source(rgb, ir)
    assert (source.length, source.rate) == (36, 9)
    assert numbers(source) == [(round(number * 30 / 9), number) for number in range(36)]
    assert source.dropped == {"rgb": 84, "ir": 0}
    assert not source.notes


def test_equal_videos_pair_frame_for_frame_with_their_times(tmp_path):
    pairs = list(open_source(write_video(tmp_path / "a.avi", 25, 20), write_video(tmp_path / "b.avi", 25, 20)))
    assert numbers(pairs) == [(number, number) for number in range(20)]
    np.testing.assert_allclose([pair.time for pair in pairs], np.arange(20) / 25, atol=1e-6)


def test_an_offset_and_an_early_end(tmp_path, caplog):
    source = open_source(write_video(tmp_path / "a.avi", 10, 50), write_video(tmp_path / "b.avi", 10, 10), offset=2)
    assert numbers(source) == [(20 + number, number) for number in range(10)]
    assert "b.avi) ended at 0.90 s" in caplog.text


def test_a_cut_off_video_is_reported(tmp_path):
    path = write_video(tmp_path / "a.avi", 10, 100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source = open_source(path)
    assert 30 < len(list(source)) < 60
    assert "of its 100 frames" in source.notes[0]


def test_videos_that_never_meet_are_an_error(tmp_path):
    with pytest.raises(SourceError, match="--offset"):
        list(open_source(write_video(tmp_path / "a.avi", 10, 5), write_video(tmp_path / "b.avi", 10, 5), offset=9))


def test_a_file_that_is_no_video(tmp_path):
    (tmp_path / "a.mp4").write_text("not found")
    with pytest.raises(SourceError, match=r"Cannot open rgb \(.*a\.mp4\)"):
        open_source(tmp_path / "a.mp4")


def test_few_frames_are_held_on_a_long_video(tmp_path):
    frames = []
    for pair in open_source(write_video(tmp_path / "a.avi", 30, 600), write_video(tmp_path / "b.avi", 9, 180)):
        frames += map(weakref.ref, pair)
        assert sum(frame() is not None for frame in frames) <= 8
    assert len(frames) == 360


def test_frames_keep_their_times_after_a_damaged_stretch(tmp_path):
    data = bytearray(write_video(tmp_path / "a.avi", 30, 240).read_bytes())
    start, end = (data.index(b"00dc", len(data) * tenths // 10) for tenths in (4, 5))
    data[start:end] = bytes(end - start)
    (tmp_path / "a.avi").write_bytes(data)
    source = open_source(tmp_path / "a.avi", write_video(tmp_path / "b.avi", 30, 240), tolerance=0.01)
    found = numbers(source)
    assert all(rgb == ir for rgb, ir in found) and found[-1] == (239, 239)
    assert f"{240 - len(found)} frames of rgb" in source.notes[0]


def test_a_video_with_no_timestamps_needs_its_rate(caplog):
    rgb, ir = (shared(f"cases/raw-h264-drift/{name}") for name in ("visible.h264", "thermal.mp4"))
    with pytest.raises(SourceError, match=r"has no timestamps.*--rgb-rate"):
        open_source(rgb, ir)
    pairs = list(open_source(rgb, ir, rgb_rate=30))
    assert len(pairs) == 60
    for pair in pairs:
        assert pair.rgb.mean() == pytest.approx(pair.ir.mean(), abs=2)
        assert pair.rgb.mean() == pytest.approx(20 + 100 * pair.time, abs=5)
    assert len(list(open_source(rgb))) == 60 and "assume 25" in caplog.text


def test_a_video_that_is_stored_on_its_side_is_upright(tmp_path):
    data = write_video(tmp_path / "a.mp4", 10, 3, "mp4v").read_bytes()
    at = data.index(b"tkhd") + 44
    (tmp_path / "a.mp4").write_bytes(data[:at] + struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0) + data[at + 20 :])
    *_, pair = open_source(tmp_path / "a.mp4")
    assert number_of(cv2.rotate(pair.rgb, cv2.ROTATE_90_COUNTERCLOCKWISE)) == 2


def test_a_16_bit_video_keeps_its_counts(tmp_path):
    counts = np.random.RandomState(0).randint(7004, 8000, (3, 48, 64)).astype(np.uint16)
    settings = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    path = tmp_path / "counts.mkv"
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter_fourcc(*"FFV1"), 9, (64, 48), settings)
    for frame in counts:
        writer.write(frame)
    writer.release()
    np.testing.assert_array_equal([pair.ir for pair in open_source(ir=path)], counts)


def test_a_video_with_a_latin_1_title_opens(tmp_path):
    path = tmp_path / "a.avi"
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "cafe!"
        stream = container.add_stream("ffv1", 30)
        stream.codec_context.width = stream.codec_context.height = 64
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), "bgr24")))
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    with open_source(path) as source:
        assert [pair.rgb.shape for pair in source] == [(64, 64, 3)]
