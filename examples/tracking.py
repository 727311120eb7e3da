"""Hand results to supervision, and follow each object from frame to frame with ByteTrack.

pip install supervision
pip install --no-deps trackers    # with its dependencies, it would replace your OpenCV
python examples/tracking.py best.engine visible.mp4 thermal.mp4
"""

import argparse

import numpy as np
import supervision as sv

from rgbt_deploy import Detections, RGBTEngine, detect, source_for


def to_supervision(found: Detections) -> sv.Detections:
    names = np.array(found.labels, str)
    return sv.Detections(found.boxes, confidence=found.scores, class_id=found.class_ids, data={"class_name": names})


def main() -> None:
    from trackers import ByteTrackTracker

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "rgb", "ir"):
        parser.add_argument(name)
    parser.add_argument("--rig")
    options = parser.parse_args()

    with RGBTEngine(options.weights, rig=options.rig) as engine, source_for(engine, options.rgb, options.ir) as source:
        tracker = ByteTrackTracker(frame_rate=source.rate or 30)
        # ByteTrack keeps a track alive with weak detections, so the threshold is low.
        for result in detect(engine, source, conf=0.1):
            tracked = tracker.update(to_supervision(result.found))
            pairs = zip(tracked.data.get("class_name", ()), tracked.tracker_id)
            print(result.index, *(f"{name}#{number}" for name, number in pairs if number >= 0))


if __name__ == "__main__":
    main()
