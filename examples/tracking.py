"""Follow each object from pair to pair, and hand the results to supervision to count those that cross a line.

pip install supervision
python examples/tracking.py best.engine visible.mp4 thermal.mp4
"""

import argparse

import numpy as np
import supervision as sv

from rgbt_deploy import Detections, RGBTEngine, detect, source_for


def to_supervision(found: Detections) -> sv.Detections:
    names = np.array(found.labels, str)
    return sv.Detections(
        found.boxes,
        confidence=found.scores,
        class_id=found.class_ids,
        tracker_id=found.track_ids,
        data={"class_name": names},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "rgb", "ir"):
        parser.add_argument(name)
    parser.add_argument("--rig")
    parser.add_argument("--line", type=int, default=320, help="the x of an upright line")
    options = parser.parse_args()

    line = sv.LineZone(sv.Point(options.line, 0), sv.Point(options.line, 10_000))
    with RGBTEngine(options.weights, rig=options.rig) as engine, source_for(engine, options.rgb, options.ir) as source:
        # Weak boxes start no track, but keep one alive, so the threshold is low.
        for result in detect(engine, source, conf=0.1, track=True):
            found = to_supervision(result.found)
            tracked = found[found.tracker_id >= 0]
            line.trigger(tracked)
            print(
                result.index, *(f"{name}#{number}" for name, number in zip(tracked["class_name"], tracked.tracker_id))
            )
    print(f"Crossed: {line.in_count} one way, {line.out_count} the other")


if __name__ == "__main__":
    main()
