"""Rigs with a known answer, made from aligned pairs."""

import cv2
import numpy as np

from tests.shared import shared


def random_rig(random, rgb_size=(480, 640), ir_size=(240, 320)):
    """The matrix from thermal to visible pixels: rolled up to 5 degrees, zoomed 0.7 to 1.4, shifted up to a tenth."""
    zoom = np.exp(random.uniform(np.log(0.7), np.log(1.4))) * rgb_size[1] / ir_size[1]
    centre, target = (np.array(size[::-1]) / 2 - 0.5 for size in (ir_size, rgb_size))
    matrix = np.vstack([cv2.getRotationMatrix2D(tuple(centre), random.uniform(-5, 5), zoom), [0, 0, 1]])
    matrix[:2, 2] += target - centre + random.uniform(-0.1, 0.1, 2) * rgb_size[::-1]
    return matrix


def through_rig(aligned, matrix, ir_size=(240, 320)):
    """What that rig's thermal camera would see of a frame that is aligned with the visible one. The rest is black."""
    smooth = cv2.GaussianBlur(aligned, (0, 0), 0.35 * np.sqrt(abs(np.linalg.det(matrix[:2, :2]))))
    return cv2.warpPerspective(smooth, matrix, ir_size[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def mean_error(rig, matrix):
    """Visible pixels between where the rig and the true matrix put thermal points, over the overlap."""
    points = np.indices(rig.ir_size)[::-1, ::4, ::4].reshape(2, -1).T.astype(float)
    truth = cv2.perspectiveTransform(points[None], matrix)[0]
    inside = ((truth >= 0) & (truth < rig.rgb_size[::-1])).all(1)
    return float(np.linalg.norm(rig.map_points(points, "rgb") - truth, axis=1)[inside].mean())


def aligned_pairs(visible_folder, step=1):
    """(B, G, R frame, grey thermal frame) for the real pairs in a folder of the test data."""
    visible, thermal = (shared(f"data/{visible_folder.replace('visible', name)}") for name in ("visible", "infrared"))
    return [
        (cv2.imread(str(path)), cv2.imread(str(thermal / path.name), cv2.IMREAD_GRAYSCALE))
        for path in sorted(visible.iterdir())[::step]
    ]


def drawn_pair(seed, size=(480, 640)):
    """An exactly aligned pair: the same shapes, with unrelated brightness in each camera, and some in only one."""
    random = np.random.RandomState(seed)
    rgb, ir = np.full((*size, 3), 120, np.uint8), np.full(size, 90, np.uint8)
    for index in range(150):
        corners = (random.rand(2) * size[::-1] + random.randn(4, 2) * size[0] / 14).astype(np.int32)
        if index % 5 != 0:
            cv2.fillPoly(rgb, [corners], random.randint(0, 256, 3).tolist(), cv2.LINE_AA)
        if index % 5 != 1:
            cv2.fillPoly(ir, [corners], int(random.randint(256)), cv2.LINE_AA)
    return rgb, ir
