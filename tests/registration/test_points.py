import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rgbt_deploy import InputError, register
from rgbt_deploy.registration import RegistrationError
from rgbt_deploy.registration.points_file import read_points
from rgbt_deploy.spec.rig import Lens
from tests.rigs import mean_error, random_rig

FRAMES = np.zeros((480, 640, 3), np.uint8), np.zeros((240, 320), np.uint8)
MATRIX = np.array([[1.7, 0.05, 30], [-0.05, 1.7, 40], [1e-4, 0, 1]])
GRID = np.array([(x, y) for x in (20, 150, 300) for y in (15, 110, 220)], float)


def table(thermal, matrix=MATRIX):
    thermal = np.array(thermal, float)
    return np.c_[cv2.perspectiveTransform(thermal[None], matrix)[0], thermal]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**31), st.booleans())
def test_points_clicked_to_a_pixel_give_the_rig(seed, mirrored):
    random = np.random.RandomState(seed)
    matrix = random_rig(random) @ ([[-1, 0, 319], [0, 1, 0], [0, 0, 1]] if mirrored else np.eye(3))
    rows = table(np.indices((7, 7)).reshape(2, -1).T * (50, 37) + 10, matrix)
    rows = rows[((rows[:, :2] > 0) & (rows[:, :2] < (639, 479))).all(1)].round()
    assert mean_error(register(*FRAMES, rows).rig, matrix) < 0.5


def test_four_points_are_enough():
    found = register(*FRAMES, table(GRID[[0, 2, 6, 8]]))
    assert mean_error(found.rig, MATRIX) < 0.01
    assert "add more" in found.summary


def test_a_wrong_point_is_left_out_and_named():
    rows = table(GRID)
    rows[4, 0] += 60
    found = register(*FRAMES, rows)
    assert mean_error(found.rig, MATRIX) < 0.01
    assert "row 4" in found.summary


def test_points_are_undistorted_first():
    camera, distortion = np.array([[300.0, 0, 160], [0, 300, 120], [0, 0, 1]]), np.array([-0.3, 0.1, 0, 0])
    rows = table(GRID)
    rays = np.c_[(GRID - (160, 120)) / 300, np.ones(9)]
    rows[:, 2:] = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), camera, distortion)[0][:, 0]
    rig = register(*FRAMES, rows, ir_lens=Lens(camera, distortion)).rig
    np.testing.assert_allclose(rig.map_points(rows[:, 2:], "rgb"), rows[:, :2], atol=0.01)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table(GRID[[0, 1, 3, 3]]), "3 different points"),
        (table([(10 + 40 * step, 20 + 30 * step) for step in range(7)]), "near one line"),
        (table(GRID / 20 + 100), "close together"),
        (np.c_[table(GRID)[[0, 2, 8, 6], :2], GRID[[0, 2, 6, 8]]], "out of order"),
        (np.c_[table(GRID)[[3, 0, 7, 1, 8, 4, 2, 6, 5], :2], GRID], "do not agree"),
        (table(GRID)[:, [2, 3, 0, 1]], "outside the ir frame"),
        (table(GRID) / (640, 480, 320, 240), "in pixels"),
        (table(GRID) * np.nan, "outside"),
        ([[1, 2], [3]], "rows of rgb_x"),
    ],
)
def test_points_that_settle_nothing_are_refused(rows, message):
    with pytest.raises(RegistrationError, match=message):
        register(*FRAMES, rows)


@pytest.mark.parametrize(
    "text",
    [
        "10.5,20,30,40\n50,60,70,80.25",
        "\ufeffrgb_x,rgb_y,ir_x,ir_y\r\n10.5,20,30,40\r\n\r\n,,,\r\n50,60,70,80.25\r\n",
        "# ir_x ir_y rgb_x rgb_y\n  30  40  10.5  20  # door\n70 80.25 50 60\n",
        "10,5 20 30 40\n50 60 70 80,25\n",
        "10.5, 20, 30, 40,\n5.0e1, 60, 70, 80.25,\n",
        "Rig 2;;;;\nWhat;Thermal X;Thermal Y;Visible X (px);Visible Y (px)\na, b;30;40;10,5;20\n;70;80,25;50;60\n",
        'x_rgb\ty_rgb\tx_ir\ty_ir\n"10.5"\t20\t30\t40\n50\t60\t70\t80.25\n',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert read_points(tmp_path / "p.csv").table.tolist() == [[10.5, 20, 30, 40], [50, 60, 70, 80.25]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1,2,3,4\n5,6,7\n", "line 2: expected four numbers"),
        (b"1,2,3,4\n5,6,7,B\n", "line 2: expected four numbers"),
        (b"1,2,3,4\n#REF!,6,7,8\n", "line 2: expected four numbers"),
        (b"10,5,20,30,40\n", "line 1: expected four numbers"),
        (b"x1,y1,x2,y2\n1,2,3,4\n", "line 1: the heading"),
        ("1,2,3,4\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_file_is_named_with_its_line(tmp_path, data, message):
    (tmp_path / "p.csv").write_bytes(data)
    with pytest.raises(InputError, match=rf"p\.csv.*{message}"):
        read_points(tmp_path / "p.csv")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'0123456789,,,;\t .e-"#\n\n', "rgb_x", "1,2,3,4\n", "9e999", "٣"])))
def test_any_text_gives_a_rig_or_our_error(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_bytes("".join(pieces).encode())
    try:
        assert register(*FRAMES, path).rig.ir_size == (240, 320)
    except InputError as error:
        assert "fuzzed.csv" in str(error)
