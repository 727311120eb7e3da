"""Real threads. Each test waits for an event, never for a time, so that a busy machine only slows it."""

import gc
import itertools
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from rgbt_deploy.sources import SourceError, feeds, open_source
from tests.cameras import Camera, mjpeg_server, number_of, wait_until

PATIENT = {"tolerance": 2, "timeout": 60}


def first(source, **states):
    return next(pair for pair in source if pair.states == {"rgb": "ok", "ir": "ok"} | states)


def test_a_slow_caller_gets_new_frames_with_their_capture_time():
    rgb, ir = Camera(), Camera(colour=False)
    with open_source(rgb, ir, **PATIENT) as source:
        next(source)
        wait_until(lambda: min(rgb.number, ir.number) > 30)
        before = time.time()
        pair = next(source)
        assert min(number_of(pair.rgb), number_of(pair.ir)) > 20
        assert before - 5 < pair.time <= time.time() + 0.01
        assert min(source.dropped.values()) > 15
    wait_until(lambda: (rgb.released, ir.released) == (1, 1))


@pytest.mark.parametrize(("mode", "state"), [("frozen",) * 2, ("stalled",) * 2, ("unplugged", "reconnecting")])
def test_a_thermal_fault_is_reported_and_recovered_from(mode, state, caplog):
    ir = Camera(colour=False)
    with open_source(Camera(), ir, allow_missing=True, **PATIENT) as source:
        for _ in range(3):
            first(source)
        ir.mode = mode
        alone = first(source, ir=state)
        assert alone.ir is None and alone.rgb is not None
        ir.mode = "ok"
        assert first(source).ir is not None
    assert f"ir (your capture) is {state}" in caplog.text
    assert "is working again" in caplog.text


def test_a_camera_that_never_answers_does_not_hang_the_loop():
    ir = Camera(colour=False)
    ir.mode = "stalled"
    with pytest.raises(SourceError, match=r"No frames for 0\.3 s.*ir \(your capture\) is stalled"):
        next(open_source(Camera(), ir, timeout=0.3))
    ir.mode = "ok"
    wait_until(lambda: ir.released == 1)


def test_a_camera_that_never_worked_is_an_error_at_once():
    ir = Camera()
    ir.mode = "unplugged"
    with pytest.raises(SourceError, match="gives no frames"):
        next(open_source(Camera(), ir))
    assert ir.opened == 1


def test_with_no_timeout_a_camera_may_be_down_at_the_start(caplog):
    ir = Camera(colour=False)
    ir.mode = "unplugged"
    with open_source(Camera(), ir, timeout=float("inf"), tolerance=2, allow_missing=True) as source:
        assert first(source, ir="reconnecting").ir is None
        ir.mode = "ok"
        assert first(source).ir is not None
    assert caplog.text.count("Waiting for it") == 1


def test_opening_does_not_count_against_the_timeout():
    def slow():
        time.sleep(2)
        return Camera()

    with open_source(slow, timeout=1) as source:
        assert next(source).rgb is not None


def test_garbled_frames_are_left_out():
    garbage = [np.zeros((0, 0, 3), np.uint8), np.zeros((96, 128)), np.zeros(7, np.uint8), np.zeros((9, 128), np.uint8)]

    class Garbling(Camera):
        def read(self):
            found, frame = super().read()
            return found, garbage[self.number % 4] if 10 <= self.number < 22 else frame

    camera = Garbling()
    with open_source(camera, **PATIENT) as source:
        shapes = {pair.rgb.shape for pair in itertools.takewhile(lambda _: camera.number < 40, source)}
        assert shapes == {(96, 128, 3)} and source.dropped["rgb"] >= 12 and camera.opened == 1


def test_a_lasting_change_of_size_is_followed():
    camera = Camera(period=0.002)
    with open_source(camera, **PATIENT) as source:
        next(source)
        camera.size = 48, 64
        assert any(pair.rgb.shape == (48, 64, 3) for pair in source)


def test_a_capture_that_hangs_is_opened_again(monkeypatch):
    monkeypatch.setattr(feeds, "STUCK_SECONDS", 0.3)
    stuck, fresh = Camera(), Camera()
    fresh.number, cameras = 10_000, itertools.chain([stuck], itertools.repeat(fresh))
    with open_source(lambda: next(cameras), **PATIENT) as source:
        for _ in range(3):
            next(source)
        stuck.mode = "stalled"
        assert any(number_of(pair.rgb) > 10_000 for pair in source)
        stuck.mode = "ok"
        wait_until(lambda: stuck.released == 1)


@pytest.mark.parametrize("end", ["stop", "close"])
def test_another_thread_ends_a_loop_that_is_waiting(end):
    ir = Camera()
    ir.mode = "frozen"
    source = open_source(ir=ir, timeout=float("inf"))
    next(source)
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(lambda: time.sleep(0.05) or getattr(source, end)())
        assert list(source) == []
    ending.result()
    wait_until(lambda: ir.released == 1)


def test_leaving_the_loop_without_closing_releases_the_cameras():
    camera = Camera()
    for _ in open_source(camera, **PATIENT):
        break
    gc.collect()
    wait_until(lambda: camera.released == 1)


def test_a_capture_may_reuse_its_buffer():
    class Reusing(Camera):
        buffer = np.zeros((96, 128), np.uint8)

        def read(self):
            self.buffer[:] = super().read()[1]
            return True, self.buffer

    with open_source(ir=Reusing(colour=False), **PATIENT) as source:
        numbers = [number_of(pair.ir) for pair in list(itertools.islice(source, 3))]
    assert numbers == sorted(set(numbers))


def test_threads_descriptors_and_frames_stay_flat_across_network_reconnects(monkeypatch):
    monkeypatch.setattr(feeds, "FIRST_RETRY", 0.001)
    process, frames, counts = psutil.Process(), [], {}
    with mjpeg_server(frames_per_connection=6) as (host, connections):
        before = process.num_fds(), threading.active_count()
        with open_source(f"http://{host}/camera", **PATIENT) as source:
            for pair in source:
                frames.append(weakref.ref(pair.rgb))
                counts[len(connections)] = process.num_fds(), process.num_threads()
                if len(connections) > 20:
                    break
        assert sum(frame() is not None for frame in frames) <= 3
        early, *_, late = counts.values()
        assert late[0] <= early[0] + 4 and late[1] <= early[1] + 4
        wait_until(lambda: process.num_fds() <= before[0] and threading.active_count() <= before[1])
