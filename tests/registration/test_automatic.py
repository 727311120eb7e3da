import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError, register
from rgbt_deploy.registration import RegistrationError
from rgbt_deploy.spec.rig import Lens
from tests.rigs import aligned_pairs, drawn_pair, mean_error, random_rig, through_rig
from tests.shared import shared


def test_ten_real_pairs_through_a_random_rig():
    matrix = random_rig(np.random.RandomState(0))
    visible, thermal = zip(*aligned_pairs("msrs/images/visible/val", step=7))
    rig = register(visible, [through_rig(frame, matrix) for frame in thermal]).rig
    # The dataset's frames are themselves over 3 px apart. Other pairs, with no rig in between, say in which way.
    own = register(*zip(*aligned_pairs("msrs/images/visible/train", step=24))).rig.homography
    assert mean_error(rig, matrix) < 5
    assert mean_error(rig, own @ matrix) < 2


@pytest.mark.parametrize(
    "matrix",
    [
        [[0.9, 0.1, 150], [-0.1, 0.9, 140], [0, 0, 1]],
        [[3.4, -0.4, -170], [0.4, 3.4, -220], [0, 0, 1]],
        [[1.7, 0.02, 40], [0.03, 1.75, 20], [1.2e-4, -0.8e-4, 1]],
    ],
    ids=["narrow", "wide", "tilted"],
)
def test_a_known_rig_is_found_to_a_fraction_of_a_pixel_from_16_bit_counts(matrix):
    rgb, ir = drawn_pair(0)
    counts = through_rig(ir, np.array(matrix)).astype(np.uint16) * 3 + 7000
    counts[50, 60] = 65535
    assert mean_error(register(rgb, counts).rig, np.array(matrix)) < 0.6


def test_a_calibration_takes_out_lens_distortion():
    rgb, ir = drawn_pair(1)
    camera, distortion = np.array([[330, 0, 159.5], [0, 330, 119.5], [0, 0, 1]]), np.array([-0.3, 0.1, 0, 0, 0])
    pixels = np.indices((240, 320))[::-1].reshape(2, -1).T.astype(float)
    truth = cv2.undistortPoints(pixels[:, None], camera, distortion, P=camera)[:, 0] * 1.6 + (60, 50)
    bent = cv2.remap(cv2.blur(ir, (3, 3)), truth.reshape(240, 320, 2).astype(np.float32), None, cv2.INTER_LINEAR)
    rig = register(rgb, bent, ir_lens=Lens(camera, distortion)).rig
    assert np.linalg.norm(rig.map_points(pixels, "rgb") - truth, axis=1).mean() < 0.5


def test_the_real_unaligned_pair():
    scene = shared("data/unaligned/cloudy/scene_7")
    rig = register(scene / "visible", scene / "thermal").rig
    assert (rig.rgb_size, rig.ir_size) == ((1080, 1920), (512, 640))
    # Model-labelled: the roof's right tip, the box on a post, the lamp's head, the tip of the tree behind the roof.
    thermal = np.array([(499, 244), (144, 344), (79, 301), (322, 168)], float)
    visible = np.array([(1349, 540), (632, 738), (492, 653), (990, 387)])
    assert np.linalg.norm(rig.map_points(thermal, "rgb") - visible, axis=1).max() < 10


def test_unrelated_real_frames_are_refused():
    pairs = aligned_pairs("msrs/images/visible/val", step=16)
    with pytest.raises(RegistrationError, match="--points"):
        register([rgb for rgb, _ in pairs[:-1]], [ir for _, ir in pairs[1:]])


def stripes(_):
    return np.tile(np.random.RandomState(0).randint(0, 256, (40, 1), np.uint8).repeat(12, 0), 640)


@pytest.mark.parametrize("spoil", [np.zeros_like, np.fliplr, stripes], ids=["blank", "mirrored", "stripes"])
def test_frames_that_cannot_settle_it_are_refused(spoil):
    rgb, ir = drawn_pair(0)
    if spoil is stripes:  # alike in both, but free to slide sideways
        rgb = cv2.cvtColor(stripes(ir), cv2.COLOR_GRAY2BGR)
    with pytest.raises(RegistrationError):
        register(rgb, spoil(ir))


def test_wrong_frames():
    rgb, ir = drawn_pair(0, (96, 128))
    for arguments, message in [
        (([rgb, rgb], [ir]), "2 frames and ir has 1"),
        (([rgb, rgb], [ir, ir[:90]]), "90x128"),
        ((rgb, ir[:20, :30]), "at least 48"),
        ((rgb, None), "needs both"),
    ]:
        with pytest.raises(InputError, match=message):
            register(*arguments)
