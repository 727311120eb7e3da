import json

import cv2
import numpy as np
import pytest

from rgbt_deploy import InputError
from rgbt_deploy.registration.lens_file import read_lens
from rgbt_deploy.spec.rig import Lens

CAMERA, DISTORTION = np.array([[500, 0, 319.5], [0, 510, 255.5], [0, 0, 1]]), np.array([[-0.25, 0.125, 0, 1e-5, 0]])
LENS, SIZE = Lens(CAMERA, DISTORTION), (512, 640)
ROS = """image_width: 640
image_height: 512
camera_name: boson
camera_matrix:
  rows: 3
  cols: 3
  data: [500, 0, 319.5,
         0, 510, 255.5, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.25, 0.125, 0, 1e-5, 0]}
"""


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_what_opencv_writes(tmp_path, suffix):
    storage = cv2.FileStorage(str(path := tmp_path / f"lens.{suffix}"), cv2.FILE_STORAGE_WRITE)
    for name, value in {"image_width": 640, "camera_matrix": CAMERA, "distortion_coefficients": DISTORTION}.items():
        storage.write(name, value)
    storage.write("fisheye_model", 0)
    storage.release()
    assert read_lens(path, SIZE) == LENS
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_lens(path, SIZE) == LENS


def test_what_ros_numpy_and_json_write(tmp_path):
    (tmp_path / "ros.yaml").write_text(ROS)
    np.savez(tmp_path / "lens.npz", mtx=CAMERA, dist=DISTORTION, rvecs=np.zeros((100, 3)))
    (tmp_path / "lens.json").write_text(json.dumps({"K": CAMERA.tolist(), "D": DISTORTION.tolist()}))
    assert [read_lens(path, SIZE) for path in tmp_path.iterdir()] == [LENS] * 3


def test_a_calibration_at_another_resolution_is_scaled(tmp_path):
    (tmp_path / "ros.yaml").write_text(ROS)
    assert read_lens(tmp_path / "ros.yaml", (256, 320)).matrix == ((250, 0, 159.5), (0, 255, 127.5), (0, 0, 1))


@pytest.mark.parametrize(
    ("text", "size", "message"),
    [
        (ROS, (1080, 1920), "is for 512x640"),
        (ROS.replace("image_", "other_"), (1080, 1920), "its centre"),
        (ROS.replace("plumb_bob", "equidistant"), SIZE, "fisheye"),
        (ROS.replace("camera_matrix", "matrix"), SIZE, "lacks a 3x3"),
        (ROS.replace("0.125, 0, 1e-5, ", ""), SIZE, "4, 5, 8"),
        (ROS[:110], SIZE, r"line \d"),
        ("<opencv_storage><a>", SIZE, r"line \d"),
        ("PK", SIZE, ""),
        ("", SIZE, "lacks a 3x3"),
    ],
    ids=range(9),
)
def test_a_wrong_calibration_is_named_with_the_cause(tmp_path, text, size, message):
    (tmp_path / "lens.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"lens\.yaml is not a usable calibration: .*{message}"):
        read_lens(tmp_path / "lens.yaml", size)
