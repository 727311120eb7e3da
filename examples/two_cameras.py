"""Detect objects on two live cameras, and carry on while one of them is down.

python examples/two_cameras.py best.engine /dev/video0 /dev/video2 --rig rig.json
"""

import argparse
import itertools
import time

from rgbt_deploy import RGBTEngine, detect, source_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "rgb", "ir"):
        parser.add_argument(name)
    parser.add_argument("--rig")
    parser.add_argument("--limit", type=int, help="Stop after this many pairs.")
    options = parser.parse_args()

    with RGBTEngine(options.weights, rig=options.rig) as engine, source_for(engine, options.rgb, options.ir) as source:
        for result in itertools.islice(detect(engine, source, conf=0.4), options.limit):
            age = f"{1000 * (time.time() - result.time):.0f} ms old" if source.live and result.time else "recorded"
            print(f"{len(result.found)} objects, {age}, visible {result.states['rgb']}, thermal {result.states['ir']}")
        print("Frames dropped:", source.dropped)


if __name__ == "__main__":
    main()
