"""Network streams keep the times at which their frames were taken."""

import itertools
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import av
import numpy as np
import pytest

from rgbt_deploy.sources import open_source
from rgbt_deploy.sources.media import StreamClock
from tests.cameras import SIZE, number_of, numbered


@contextmanager
def h264_camera(rate, start):
    """Serves MPEG-TS on the loopback interface. Each frame shows its own time, in hundredths of a second."""
    stopping = threading.Event()

    def serve():
        connection = server.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        options = {"flush_packets": "1", "max_delay": "0"}
        with suppress(OSError), connection, av.open(connection.makefile("wb", 0), "w", "mpegts", options) as out:
            stream = out.add_stream("libx264", rate, {"tune": "zerolatency", "preset": "ultrafast", "g": "9"})
            stream.codec_context.height, stream.codec_context.width = SIZE
            for index in itertools.count(int((time.monotonic() - start) * rate) + 1):
                if stopping.wait(start + index / rate - time.monotonic()):
                    return
                frame = av.VideoFrame.from_ndarray(numbered(round(100 * index / rate)), "bgr24")
                frame.pts = index
                out.mux(stream.encode(frame))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        stopping.set()


def test_skew_is_true_for_30_fps_beside_9():
    start = time.monotonic()
    with h264_camera(30, start) as rgb, h264_camera(9, start) as ir, open_source(rgb, ir) as source:
        errors = [(number_of(pair.ir) - number_of(pair.rgb)) / 100 - pair.skew for pair in itertools.islice(source, 20)]
    assert abs(np.median(errors)) < 0.03  # stamped as they are decoded, they would be 0.16 s out


def test_one_process_reads_many_streams():
    everyone = threading.Barrier(8, timeout=60)

    def read(address):
        with open_source(address) as source:
            frames.append(next(source).rgb)
            everyone.wait()

    frames, start = [], time.monotonic()
    with ExitStack() as stack:
        threads = [threading.Thread(target=read, args=[stack.enter_context(h264_camera(9, start))]) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(frames) == 8


def test_a_stall_and_the_burst_after_it_do_not_move_the_clock():
    clock = StreamClock()
    for index in range(100):
        stalled = 30 <= index < 90
        clock.observe(index / 30, 1000 + (3 if stalled else index / 30), queued=stalled and index > 30)
        assert clock.lead == pytest.approx(1000)


@pytest.mark.parametrize("pace", [0.999, 1.001])
def test_the_clock_follows_a_camera_that_drifts(pace):
    clock, jitter = StreamClock(), np.random.default_rng(0).exponential(0.01, 30_000)
    for index, delay in enumerate(jitter):
        clock.observe(pace * index / 30, 1000 + index / 30 + delay, queued=False)
    assert pace * index / 30 + clock.lead == pytest.approx(1000 + index / 30, abs=0.01)
