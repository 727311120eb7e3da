"""Live sensors on a simulated clock, which ticks 90 times a second."""

import itertools

import pytest

from rgbt_deploy.sources import SourceOptions
from rgbt_deploy.sources.health import Monitor


def run(fault, allow_missing=True, broken="ir", offset=0):
    """Six seconds of 30 fps beside 9, with a fault from second 2 to 4: (time, sensors given, states) for each pair."""
    monitor, given = Monitor(("rgb", "ir"), SourceOptions(allow_missing=allow_missing, offset=offset)), []
    for tick in range(540):
        now = tick / 90
        for sensor, step in (("rgb", 3), ("ir", 10)):
            if tick % step:
                continue
            if sensor != broken or not 2 <= now < 4:
                monitor.arrive(sensor, tick, now)
            elif fault == "frozen":
                monitor.arrive(sensor, tick, now, repeated=True)
            elif fault == "reconnecting":
                monitor.lose(sensor)
        if frames := monitor.take(now):
            given.append((frames.get("rgb", frames.get("ir")).time, set(frames), monitor.states(now)))
    return given


@pytest.mark.parametrize(
    ("broken", "fault"),
    [("ir", "frozen"), ("ir", "stalled"), ("ir", "reconnecting"), ("rgb", "stalled"), ("rgb", "reconnecting")],
)
def test_the_other_sensor_carries_on_and_pairing_comes_back(broken, fault):
    given, other = run(fault, broken=broken), {"rgb", "ir"} - {broken}
    phases = [phase for phase, _ in itertools.groupby((sensors, states[broken]) for _, sensors, states in given)]
    assert phases == [({"rgb", "ir"}, "ok"), (other, fault), ({"rgb", "ir"}, "ok")]
    assert max(after[0] - before[0] for before, after in itertools.pairwise(given)) < 0.35


def test_a_frozen_frame_is_never_paired_with_a_later_one():
    times = [time for time, sensors, _ in run("frozen", allow_missing=False) if sensors == {"rgb", "ir"}]
    assert len(times) == 36
    assert not [time for time in times if 2 <= time < 3.95]


@pytest.mark.parametrize(("broken", "offset"), list(itertools.product(["rgb", "ir"], [-0.5, 0.5])))
def test_time_never_runs_backwards(broken, offset):
    times = [time for time, _, _ in run("stalled", broken=broken, offset=offset)]
    assert times == sorted(times)
    assert times[-1] > 5


def test_a_9_hz_camera_that_repeats_frames_to_fill_27_is_not_frozen():
    monitor = Monitor(["ir"], SourceOptions())
    taken = 0
    for tick in range(270):
        monitor.arrive("ir", tick // 3, tick / 27, repeated=tick % 3 > 0)
        assert monitor.states(tick / 27) == {"rgb": "absent", "ir": "ok"}
        taken += bool(monitor.take(tick / 27))
    assert taken == 90
