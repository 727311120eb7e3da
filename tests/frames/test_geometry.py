import hashlib

import numpy as np
import pytest

from rgbt_deploy import Rig
from rgbt_deploy.frames.geometry import place
from rgbt_deploy.frames.prepare import align, resize
from rgbt_deploy.frames.probe import probe_frames


def centroid(image):
    ys, xs = np.indices(image.shape) + 0.5
    return np.array([(xs * image).sum(), (ys * image).sum()]) / image.sum()


def blob(size, centre, radius):
    ys, xs = np.indices(size) + 0.5
    return np.rint(255 * np.exp(-((xs - centre[0]) ** 2 + (ys - centre[1]) ** 2) / (2 * radius**2))).astype(np.uint8)


@pytest.mark.parametrize("seed", range(30))
def test_a_blob_maps_back_to_where_it_was_drawn(seed):
    random = np.random.default_rng(seed)
    frame, size = tuple(random.integers(200, 700, 2).tolist()), tuple((32 * random.integers(4, 12, 2)).tolist())
    placement, centre = place(size, frame, frame), random.uniform(0.3, 0.7, 2) * frame[::-1]
    left, top, width, height = placement.inner
    assert size[0] == height or size[1] == width
    assert (size[1] - width - 2 * left, size[0] - height - 2 * top) in [(0, 0), (0, 1), (1, 0)]
    seen = centroid(align(blob(frame, centre, 14), "rgb", placement, "antialias")) + (left, top)  # noqa: RUF005
    box = np.tile(seen, (1, 2)).astype(np.float32)
    np.testing.assert_allclose(placement.to_camera(box)[0, :2], centre, atol=0.1)
    np.testing.assert_allclose(placement.to_network(placement.to_camera(box)), box, atol=1e-3)


@pytest.mark.parametrize("canvas", ["visible", "thermal", "overlap"])
def test_both_cameras_blobs_land_on_the_same_spot(canvas):
    homography = np.array([[3.1, 0.2, 60], [-0.15, 3.0, 25], [1e-4, 2e-4, 1]])
    thermal = np.array([45.0, 38.0])
    point = homography @ [*thermal - 0.5, 1]
    visible = point[:2] / point[2] + 0.5
    placement = place(160, (270, 480), (80, 100), Rig(homography, (270, 480), (80, 100)), canvas)
    for camera, image in (("rgb", blob((270, 480), visible, 9)), ("ir", blob((80, 100), thermal, 3))):
        bright = np.maximum(align(image, camera, placement, "antialias").astype(float) - 114, 0)
        box = placement.to_camera(np.tile(centroid(bright) + placement.inner[:2], (1, 2)).astype(np.float32))
        np.testing.assert_allclose(placement.convert(box, placement.camera, "rgb")[0, :2], visible, atol=0.3)


def test_shrinking_much_keeps_a_thin_line():
    frame = np.zeros((400, 400), np.uint8)
    frame[:, 200] = 255
    assert (resize(frame, (100, 100), "linear").max(), resize(frame, (100, 100), "antialias").max()) == (0, 64)


def test_the_probe_scene_never_changes():
    """Every exported file depends on it."""
    assert hashlib.sha256(np.dstack(probe_frames((96, 128))).tobytes()).hexdigest()[:16] == "0d3b8e5b3ab078e5"
