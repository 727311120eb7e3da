"""The generated scenes, labelled for segmentation, pose or classification, and scenes of turned vehicles."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rgbt_deploy.data.synthetic import CLASS_NAMES, Scene, make_scene, silhouette, write_dataset, yolo_text
from rgbt_deploy.files import PathLike
from rgbt_deploy.spec.sizes import Size

# On each class's silhouette: the top, then the picture's left and right at the middle, then at the ground.
_LANDMARKS = (
    ((50, 5), (4, 52), (95, 52), (26, 97), (74, 97)),
    ((49, 3), (3, 50), (96, 52), (22, 90), (78, 90)),
    ((70, 4), (38, 20), (68, 20), (22, 66), (77, 66)),
)
FLIP = (0, 2, 1, 4, 3)
_VEHICLE_SIDES = (0.14, 0.07), (0.27, 0.06), (0.15, 0.14)  # as shares of the long side


def _outline(class_id: int) -> np.ndarray:
    rings, _ = cv2.findContours((silhouette(class_id) > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.approxPolyDP(max(rings, key=len), 0.7, True)[:, 0]


def _rows(scene: Scene, task: str) -> list[list[float]]:
    rows = []
    for box, class_id, mirrored in zip(scene.boxes / (scene.ir.shape[::-1] * 2), scene.class_ids, scene.mirrored):
        points = (np.array(_LANDMARKS[class_id] if task == "pose" else _outline(class_id)) + 0.5) / 100
        if mirrored:
            points = (points[list(FLIP)] if task == "pose" else points) * (-1, 1) + (1, 0)
        points = box[:2] + points * (box[2:] - box[:2])
        if task == "pose":
            rows.append([class_id, *(box[:2] + box[2:]) / 2, *box[2:] - box[:2], *np.insert(points, 2, 2, 1).flat])
        else:
            rows.append([class_id, *points.flat])
    return rows


def _close_up(scene: Scene, size: Size) -> list[np.ndarray]:
    """Both frames, cut to the first object."""
    start, end = scene.boxes[0].reshape(2, 2)
    zoom = float(np.min(0.8 * np.array(size[::-1]) / (end - start)))
    view = np.column_stack([np.eye(2) * zoom, np.array(size[::-1]) / 2 - zoom * (start + end) / 2])
    return [cv2.warpAffine(frame, view, size[::-1], borderMode=cv2.BORDER_REPLICATE) for frame in scene[:2]]


def _vehicles(seed: int, size: Size) -> tuple[np.ndarray, np.ndarray, list[list[float]]]:
    """Three kinds of vehicle from above, turned every way, over ground of random blotches."""
    random = np.random.default_rng(seed)
    ground = cv2.resize(random.integers(50, 130, (6, 8, 4), np.uint8), size[::-1], interpolation=cv2.INTER_CUBIC)
    rgb = ground[..., :3].copy()
    ir = ground[..., 3].copy()
    rows = []
    taken = np.zeros(size, np.uint8)
    for _ in range(12):
        class_id = int(random.integers(3))
        sides = np.array(_VEHICLE_SIDES[class_id]) * random.uniform(0.85, 1.15) * max(size)
        centre = random.uniform(sides[0] / 2, np.array(size[::-1]) - sides[0] / 2)
        corners = cv2.boxPoints((centre.tolist(), sides.tolist(), random.uniform(0, 180)))
        outline = np.rint((corners - 0.5) * 16).astype(np.int32)
        area = cv2.fillConvexPoly(np.zeros(size, np.uint8), outline, 1, shift=4)
        if not (area & taken).any():
            taken |= cv2.dilate(area, np.ones((7, 7), np.uint8))
            cv2.fillConvexPoly(rgb, outline, random.integers(0, 256, 3).tolist(), cv2.LINE_AA, 4)
            cv2.fillConvexPoly(ir, outline, int(random.integers(160, 256)), cv2.LINE_AA, 4)
            rows.append([class_id, *(corners / size[::-1]).flat])
    return rgb, ir, rows


def write_task_scenes(folder: PathLike, task: str, train: int = 320, val: int = 64, size: Size = (256, 320)) -> Path:
    """As `write_scenes`, for "segment", "pose", "obb" or "classify"."""

    def pair(seed: int) -> tuple[Any, Any, str, bytes | None]:
        if task == "obb":
            rgb, ir, rows = _vehicles(seed, size)
            return rgb, ir, f"{seed:05}", yolo_text(rows)
        scene = make_scene(seed, size)
        if task == "classify":
            rgb, ir = _close_up(scene, size)
            return rgb, ir, f"{CLASS_NAMES[scene.class_ids[0]]}/{seed:05}", None
        return scene.rgb, scene.ir, f"{seed:05}", yolo_text(_rows(scene, task))

    keys = {"kpt_shape": [len(FLIP), 3], "flip_idx": list(FLIP)} if task == "pose" else {}
    return write_dataset(folder, map(pair, range(train + val)), train, **keys)
