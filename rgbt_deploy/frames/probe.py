"""The generated scene on which exports are checked.

Exported files store only its seed, so it must never change. It uses whole numbers and NumPy's frozen legacy generator
alone, which give the same pixels on every platform.
"""

import numpy as np

from rgbt_deploy.frames.geometry import place
from rgbt_deploy.frames.pair import Pair
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import ThermalMapping


def probe_frames(size: Size, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping blocks of many sizes under light noise: a B, G, R frame and a thermal one."""
    random = np.random.RandomState(seed)
    height, width = size
    scene = np.full((height, width, 4), 100, np.int32)
    for block in range(60):
        limit = 2 + block // 8
        top, left, tall, wide = (int(random.randint(side, dtype=np.int32)) for side in (height, width, height, width))
        scene[top : top + 1 + tall // limit, left : left + 1 + wide // limit] = random.randint(30, 220, 4, np.int32)
    pixels = (scene + random.randint(-6, 7, scene.shape, np.int32)).astype(np.uint8)
    return pixels[..., :3].copy(), pixels[..., 3].copy()


def probe_pair(spec: ModelSpec, seed: int) -> Pair:
    """The scene at the model's own size, whatever rig or thermal mapping the model has."""
    assert spec.size is not None
    rgb, ir = probe_frames(spec.size, seed)
    placement = place(spec.size, spec.size, spec.size)
    return Pair(
        rgb if spec.channels("rgb") else None, ir if spec.channels("ir") else None, placement, ThermalMapping(), True
    )
