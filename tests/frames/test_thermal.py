import numpy as np
import pytest

from rgbt_deploy import InputError, RGBTEngine, ThermalMapping, export
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.evaluation.scorer import Scorer
from rgbt_deploy.frames.images import read_image
from tests.scenes import as_counts, frames
from tests.shared import shared


def spoilt(counts, fault, seed):
    """Counts with what a camera meets outdoors. The places vary with the seed."""
    counts, random = counts.astype(np.float32), np.random.default_rng(seed)
    y, x = np.indices(counts.shape)
    distance = np.hypot(y - random.uniform(0.1, 0.4) * len(counts), x - random.uniform(0.1, 0.9) * counts.shape[1])
    if fault == "dead column":
        counts[:, random.integers(counts.shape[1])] = 0
    elif fault == "sun":
        counts[distance < 25] = 16383
    elif fault == "fire":
        counts += 9000 * np.exp(-((distance / 22) ** 2) / 2)
    elif fault == "sky":
        counts[:50] = np.linspace(4500, 7000, 50)[:, None]
    return counts.astype(np.uint16)


@pytest.mark.parametrize(
    "name", ["fieldscale/0000.tiff", "flirpy/example_radiometric.tiff", "flir_e60/IR_moving_car_thermal.png"]
)
def test_real_counts_are_stretched_between_the_percentiles_of_their_scene(name):
    counts = read_image(shared(f"data/radiometric/{name}"))
    cold, hot = np.percentile(counts, [40, 90])
    width = max(hot - cold, 64)
    scene = counts[(counts >= cold - 2 * width) & (counts <= hot + 10 * width)]
    low, high = np.percentile(scene, [0.1, 99.9])
    assert len(scene) > 0.95 * counts.size
    assert np.abs(ThermalMapping().apply(counts) - np.clip((counts - low) / (high - low), 0, 1) * 255).max() < 1.5


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    pytest.importorskip("torch")
    path = tmp_path_factory.mktemp("trained") / "best.onnx"
    with RGBTEngine(export(shared("weights/best.pt"), imgsz=(480, 640), format="onnx", output=path).files["onnx"]) as e:
        yield e


@pytest.mark.parametrize(
    ("fault", "measure", "least"),
    [
        (None, "ap", 0.475),
        ("dead column", "ap50", 0.68),
        ("sun", "ap50", 0.68),
        ("fire", "ap50", 0.66),
        ("sky", "ap50", 0.6),
    ],
)
def test_objects_are_found_beside_extreme_counts(trained, fault, measure, least):
    dataset = open_dataset(shared("data/msrs/data.yaml"))
    scorer = Scorer(trained.spec, dataset.class_names)
    for seed, sample in enumerate(dataset.splits["val"]):
        rgb, ir = sample.frames()
        found = trained.infer(rgb, spoilt(7000 + 4 * ir.astype(int), fault, seed), conf=0.001, multi_label=True)
        scorer.add(found, sample, found.placement)
    assert getattr(scorer.scores(), measure) >= least


@pytest.mark.parametrize("fault", ["dead column", "sun", "fire", "sky"])
def test_a_black_hot_camera_gets_the_same_picture(fault):
    counts = spoilt(as_counts(frames(256, 320)[1]), fault, 0)
    difference = ThermalMapping(invert=True).apply(65535 - counts).astype(int) - ThermalMapping().apply(counts)
    assert np.abs(difference).max() <= 1


def test_a_change_replaces_only_its_own_part():
    fixed = ThermalMapping(invert=True).changed({"mode": "fixed", "low": 7000, "high": 8000})
    assert fixed == ThermalMapping("fixed", 7000, 8000, invert=True)
    assert fixed.changed({"invert": False}) == ThermalMapping("fixed", 7000, 8000)
    assert fixed.changed({"mode": "percentile"}) == ThermalMapping(invert=True)
    assert fixed.changed(ThermalMapping()) == ThermalMapping()
    assert fixed.changed(None) == fixed
    with pytest.raises(InputError, match="any of mode"):
        fixed.changed({"inverted": True})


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
