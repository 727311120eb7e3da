import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rgbt_deploy.sources.pairing import Pairer


def simulate(rgb_times, ir_times, tolerance=0.05, offset=0):
    """Each pair's two frame numbers, the pairer, and the most frames that ever waited."""
    events = [(time, "rgb", n) for n, time in enumerate(rgb_times)] + [(t, "ir", n) for n, t in enumerate(ir_times)]
    pairer, pairs, most = Pairer(tolerance, offset), [], 0
    for time, sensor, number in sorted(events):
        pairer.add(sensor, number, time)
        most = max(most, len(pairer.backlogs[sensor].waiting))
        if frames := pairer.take():
            pairs.append((frames["rgb"].image, frames["ir"].image))
    pairer.drop_waiting()
    return np.array(pairs, int).reshape(-1, 2), pairer, most


def test_30_fps_beside_9_stays_paired_for_an_hour():
    random = np.random.RandomState(0)
    rgb = np.arange(0, 3600, 1 / 30) + random.uniform(-0.002, 0.002, 108_000)
    ir = np.arange(0.013, 3599, 1 / 8.997)  # its clock drifts
    ir += random.uniform(-0.002, 0.002, len(ir))
    pairs, pairer, most = simulate(rgb.tolist(), ir.tolist())
    np.testing.assert_array_equal(pairs[:, 1], np.arange(len(ir)))
    after = np.searchsorted(rgb, ir)
    least = np.minimum(abs(rgb[after] - ir), abs(rgb[after - 1] - ir))
    assert (abs(rgb[pairs[:, 0]] - ir) - least).max() < 0.006  # the nearest, to within the jitter
    assert pairer.dropped == {"rgb": len(rgb) - len(ir), "ir": 0}
    assert most < 15


@pytest.mark.parametrize("slow", ["rgb", "ir"])
def test_10_fps_beside_5_does_not_drift(slow):
    fast_times, slow_times = np.arange(1000) / 10, np.arange(500) / 5
    pairs = simulate(slow_times, fast_times)[0] if slow == "rgb" else simulate(fast_times, slow_times)[0][:, ::-1]
    np.testing.assert_array_equal(pairs, np.c_[np.arange(500), np.arange(500) * 2])


def test_equal_rates_half_a_frame_apart_lose_next_to_nothing():
    jitter = np.random.RandomState(0).uniform(-0.002, 0.002, (2, 3000))
    pairs, _, _ = simulate(np.arange(3000) / 30 + jitter[0], (np.arange(3000) + 0.5) / 30 + jitter[1])
    assert len(pairs) >= 0.99 * 3000


@pytest.mark.parametrize("late", [0.4, -0.4])
def test_an_offset_pairs_frames_of_the_same_moment(late):
    pairs, _, _ = simulate(np.arange(300) / 30, np.arange(100) / 10 + late, offset=-late)
    np.testing.assert_array_equal(pairs, np.c_[np.arange(100) * 3, np.arange(100)])


def test_a_slow_caller_gets_the_newest_pair():
    pairer = Pairer(0.05)
    for number in range(900):
        pairer.add("rgb", number, number / 30)
        pairer.add("ir", number, number / 30)
    assert [frame.image for frame in pairer.take().values()] == [899, 899]
    assert pairer.dropped == {"rgb": 899, "ir": 899}


gaps = st.lists(st.floats(0.001, 0.3), min_size=1, max_size=40)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(gaps, gaps, st.floats(0, 0.2), st.floats(-0.5, 0.5))
def test_pairs_are_close_and_in_order_and_every_frame_is_counted(rgb_gaps, ir_gaps, tolerance, offset):
    rgb, ir = np.cumsum(rgb_gaps), np.cumsum(ir_gaps)
    pairs, pairer, _ = simulate(rgb, ir, tolerance, offset)
    assert (abs(rgb[pairs[:, 0]] - ir[pairs[:, 1]] - offset) <= tolerance + 1e-5).all()
    assert (np.diff(pairs, axis=0) > 0).all()
    assert pairer.dropped == {"rgb": len(rgb) - len(pairs), "ir": len(ir) - len(pairs)}
