"""Small datasets for tests."""

import cv2
import numpy as np

BOX = "0 0.5 0.5 0.25 0.5\n"  # on a 48x64 frame: 24, 12, 40, 36
PIXELS = [24, 12, 40, 36]


def write(root, files):
    """`files` maps paths to text, bytes or pictures; None is a 48x64 frame."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = np.zeros((48, 64), np.uint8) if content is None else content
        if isinstance(content, np.ndarray):
            content = cv2.imencode(path.suffix.lower(), content)[1].tobytes()
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def one_pair(root, files):
    return write(root, {"rgb/1.png": None, "ir/1.png": None, **files})


def voc(*objects, size=(48, 64)):
    """Each object is a name, four corners and, optionally, its `difficult` flag."""
    tags = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    items = "".join(
        f"<object><name>{name}</name><difficult>{sum(rest[4:])}</difficult><bndbox>{tags.format(*rest)}</bndbox></object>"
        for name, *rest in objects
    )
    return f"<annotation><size><width>{size[1]}</width><height>{size[0]}</height></size>{items}</annotation>"
