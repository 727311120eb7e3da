"""Generated street scenes, by day and by night, in which some objects show in only one sensor."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import yaml

from rgbt_deploy.files import PathLike, write_bytes
from rgbt_deploy.spec.sizes import Size

CLASS_NAMES = ("person", "car", "bicycle")
_HEIGHTS = (0.2, 0.42), (0.13, 0.24), (0.15, 0.25)  # as shares of the frame's
_ASPECTS = 0.42, 2.1, 1.55  # width over height


class Scene(NamedTuple):
    rgb: np.ndarray  # B, G, R
    ir: np.ndarray
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2
    class_ids: np.ndarray
    shown: list[str]  # where each object can be seen: "both", "rgb" or "ir"
    mirrored: list[bool]


def silhouette(class_id: int) -> np.ndarray:
    """How much of each pixel the object covers, on a square that its box is stretched to."""
    mask = np.zeros((100, 100), np.uint8)
    if class_id == 0:
        cv2.ellipse(mask, (50, 9), (22, 9), 0, 0, 360, 255, -1)
        body = (0, 22), (50, 17), (99, 22), (99, 55), (78, 55), (88, 99), (60, 99), (50, 64), (40, 99), (12, 99)
        cv2.fillPoly(mask, [np.array([*body, (22, 55), (0, 55)], np.int32)], 255)
    elif class_id == 1:
        hull = (0, 45), (18, 38), (30, 0), (68, 0), (82, 38), (99, 48), (99, 82), (0, 82)
        cv2.fillPoly(mask, [np.array(hull, np.int32)], 255)
        cv2.rectangle(mask, (34, 10), (64, 36), 110, -1)
        for x in (22, 78):
            cv2.ellipse(mask, (x, 80), (10, 20), 0, 0, 360, 255, -1)
    else:
        for x in (22, 77):
            cv2.ellipse(mask, (x, 66), (18, 29), 0, 0, 360, 255, 8)
        frame = (22, 66), (38, 20), (68, 20), (48, 66), (22, 66), (38, 20), (68, 20), (77, 66), (65, 4), (76, 4)
        cv2.polylines(mask, [np.array(frame, np.int32)], False, 255, 8)
    return mask.astype(np.float32) / 255


def _street(rng: np.random.Generator, size: Size) -> np.ndarray:
    """B, G, R and thermal: sky, houses, trees and a road."""
    height, width = size
    street = np.empty((*size, 4), np.float32)
    horizon = int(height * rng.uniform(0.3, 0.45))
    street[:horizon] = rng.uniform((200, 170, 130, 15), (240, 210, 170, 35))
    street[horizon:] = (*(rng.uniform(90, 130) + rng.uniform(-8, 8, 3)), rng.uniform(55, 80))
    for _ in range(9):
        x = int(rng.integers(width))
        side = int(width * rng.uniform(0.04, 0.12))
        top = int(horizon * rng.uniform(0.1, 0.7))
        if rng.random() < 0.6:
            wall = rng.uniform((90, 100, 110, 45), (160, 170, 190, 110))
            cv2.rectangle(street, (x - side, top), (x + side, horizon), wall.tolist(), -1)
        else:
            cv2.circle(
                street,
                (x, horizon - side // 2),
                side // 2,
                rng.uniform((40, 90, 40, 40), (80, 140, 80, 70)).tolist(),
                -1,
            )
    for x in range(int(rng.integers(-width // 8, 0)), width, width // 5):
        cv2.line(
            street, (x, height * 3 // 4), (x + width // 10, height * 3 // 4), (200, 200, 200, 60), max(height // 100, 1)
        )
    return street


def make_scene(seed: int, size: Size = (256, 320)) -> Scene:
    """Odd seeds are by night. A cold object is lost on the thermal camera; one in fog or darkness, on the visible."""
    rng = np.random.default_rng(seed)
    night = seed % 2 == 1
    street = _street(rng, size)
    boxes = np.empty((0, 4), int)
    class_ids = []
    shown = []
    mirrored = []
    street[..., :3] *= 0.16 if night else 1
    for class_id in rng.integers(len(CLASS_NAMES), size=rng.integers(4, 9)).tolist():
        height = round(size[0] * rng.uniform(*_HEIGHTS[class_id]))
        width = min(round(height * _ASPECTS[class_id] * rng.uniform(0.9, 1.1)), size[1] - 1)
        left = rng.integers(size[1] - width)
        bottom = rng.integers(size[0] // 2, size[0])
        box = np.array([left, bottom - height, left + width, bottom])
        if (np.minimum(box[2:], boxes[:, 2:]) > np.maximum(box[:2], boxes[:, :2])).all(1).any():
            continue
        seen = str(rng.choice(("both", "rgb", "ir"), p=(0.25, 0.15, 0.6) if night else (0.5, 0.4, 0.1)))
        paint = rng.permutation([rng.uniform(190, 255), rng.uniform(0, 255), rng.uniform(0, 50)])
        colour = np.append(paint * (0.55 if night else 1), rng.uniform(160, 250))
        facing = int(rng.choice((1, -1)))
        cover = cv2.resize(silhouette(class_id), (width, height), interpolation=cv2.INTER_AREA)[:, ::facing]
        patch = street[box[1] : box[3], box[0] : box[2]]
        patch += (colour - patch) * cover[..., None] * ([seen != "ir"] * 3 + [seen != "rgb"])
        boxes = np.vstack([boxes, box])
        class_ids.append(class_id)
        shown.append(seen)
        mirrored.append(facing < 0)
    street[..., 3] = cv2.GaussianBlur(street[..., 3], (0, 0), size[0] / 300)
    pixels = (street + 3 * rng.standard_normal(street.shape, np.float32)).clip(0, 255).astype(np.uint8)
    rgb = pixels[..., :3].copy()
    ir = pixels[..., 3].copy()
    return Scene(rgb, ir, boxes.astype(np.float32), np.array(class_ids), shown, mirrored)


def yolo_text(rows: Iterable[Iterable[float]]) -> bytes:
    return "".join(" ".join(f"{number:.6g}" for number in row) + "\n" for row in rows).encode()


def write_dataset(
    folder: PathLike, pairs: Iterable[tuple[Any, Any, str, bytes | None]], train: int, **keys: Any
) -> Path:
    """From each pair's frames, name and labels. Returns the data.yaml, which is written last."""
    folder = Path(folder)
    for index, (rgb, ir, name, labels) in enumerate(pairs):
        split = "train" if index < train else "val"
        for sensor, frame in (("visible", rgb), ("thermal", ir)):
            write_bytes(folder / f"images/{sensor}/{split}/{name}.jpg", cv2.imencode(".jpg", frame)[1].tobytes())
        if labels is not None:
            write_bytes(folder / f"labels/{split}/{name}.txt", labels)
    settings = {"train": "images/visible/train", "val": "images/visible/val", "names": list(CLASS_NAMES), **keys}
    write_bytes(folder / "data.yaml", yaml.safe_dump(settings).encode())
    return folder / "data.yaml"


def write_scenes(folder: PathLike, train: int = 320, val: int = 64, size: Size = (256, 320)) -> Path:
    """Write a dataset of scenes with the seeds 0, 1, ..., and return its data.yaml."""

    def pair(seed: int) -> tuple[Any, Any, str, bytes]:
        scene = make_scene(seed, size)
        boxes = scene.boxes / (size[::-1] * 2)
        rows = np.column_stack([scene.class_ids, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        return scene.rgb, scene.ir, f"{seed:05}", yolo_text(rows)

    return write_dataset(folder, map(pair, range(train + val)), train)
