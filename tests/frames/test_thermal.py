import numpy as np
import pytest

from rgbt_deploy import InputError, ThermalMapping
from rgbt_deploy.frames.images import read_image
from tests.scenes import as_counts, frames
from tests.shared import shared


@pytest.mark.parametrize(
    "name", ["fieldscale/0000.tiff", "flirpy/example_radiometric.tiff", "flir_e60/IR_moving_car_thermal.png"]
)
def test_real_counts_are_stretched_between_their_percentiles(name):
    counts = read_image(shared(f"data/radiometric/{name}"))
    low, high = np.percentile(counts, [0.1, 99.9])
    assert np.abs(ThermalMapping().apply(counts) - np.clip((counts - low) / (high - low), 0, 1) * 255).max() < 1.5


def test_hot_and_dead_pixels_do_not_change_the_picture():
    clean = as_counts(frames(256, 320)[1])
    spoiled = clean.copy()
    spoiled.flat[100:2100:100], spoiled.flat[5000:7000:100] = 65535, 0
    difference = ThermalMapping().apply(spoiled).astype(int) - ThermalMapping().apply(clean)
    assert np.abs(difference[clean == spoiled]).max() <= 1


@pytest.mark.parametrize("level", [3, 8000, 65532])
def test_a_flat_scene_stays_grey(level):
    picture = ThermalMapping().apply((level + np.random.default_rng(0).integers(-3, 4, (64, 64))).astype(np.uint16))
    assert picture.min() > 110 and picture.max() < 145


def test_a_fixed_range_and_inversion():
    counts = np.array([[0, 7000, 7200, 8000, 65535]], np.uint16)
    assert ThermalMapping("fixed", 7000, 8000).apply(counts).tolist() == [[0, 0, 51, 255, 255]]
    assert ThermalMapping("fixed", 7000, 8000, invert=True).apply(counts).tolist() == [[255, 255, 204, 0, 0]]
    assert ThermalMapping(invert=True).apply(np.array([[0, 200]], np.uint8)).tolist() == [[255, 55]]


@pytest.mark.parametrize(
    "arguments", [("linear",), ("fixed",), ("fixed", 9, 9), ("percentile", 1, 101), ("percentile", 1, 99, 0)]
)
def test_a_mapping_that_makes_no_sense_is_refused(arguments):
    with pytest.raises(InputError):
        ThermalMapping(*arguments)
