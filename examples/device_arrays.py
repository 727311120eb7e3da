"""Detect objects in frames that are already on the GPU. They are read where they lie, with no copy.

python examples/device_arrays.py best.engine visible.jpg thermal.png

CuPy stands in here for a decoder or a camera SDK. torch's and pycuda's arrays work the same way.
"""

import argparse

import cupy

from rgbt_deploy import RGBTEngine
from rgbt_deploy.frames.images import read_image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "rgb", "ir"):
        parser.add_argument(name)
    options = parser.parse_args()

    rgb, ir = cupy.asarray(read_image(options.rgb)), cupy.asarray(read_image(options.ir))
    with RGBTEngine(options.weights, device="cuda") as engine:
        found = engine.infer(rgb, ir)
    for label, score, box in zip(found.labels, found.scores, found.boxes):
        print(label, f"{score:.2f}", *box.round())


if __name__ == "__main__":
    main()
