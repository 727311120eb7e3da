"""The tracker beside `trackers`' ByteTrack, on the same detections: python -m benchmarks.tracking"""

import argparse
import statistics
import time

from rgbt_deploy import Tracker
from rgbt_deploy.files import write_json
from tests.walks import Walk, byte_track_ids, idf1, our_ids

SCENES = {
    "12 objects": {},
    "40 objects": {"objects": 40},
    "9 pairs a second": {"rate": 9},
    "small and quick": {"size": 0.4, "speed": 2.5},
    "a moving camera": {"shake": 1},
    "a moving camera, 9 pairs a second": {"shake": 1, "rate": 9},
}
TARGET_MS = 0.3


def milliseconds(walk: Walk, with_frames: bool) -> float:
    tracker = Tracker()
    times = []
    for step in walk.steps:
        frame = walk.picture(step) if with_frames else None
        started = time.perf_counter()
        tracker.update(step.found, step.time, frame)
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json")
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13, 14, 15])
    given = parser.parse_args()

    results: dict = {}
    print(f"{'IDF1':36} ours  ByteTrack")
    for name, options in SCENES.items():
        walks = [Walk(seed, **options) for seed in given.seeds]
        ours = statistics.mean(idf1(walk, our_ids(walk)) for walk in walks)
        theirs = statistics.mean(idf1(walk, byte_track_ids(walk)) for walk in walks)
        results[name] = {"ours": ours, "bytetrack": theirs}
        print(f"{name:35} {ours:.3f}  {theirs:.3f}")

    crowd = Walk(0, objects=135, size=0.5)
    boxes = statistics.median(len(step.found) for step in crowd.steps)
    alone = milliseconds(crowd, with_frames=False)
    moving = milliseconds(crowd, with_frames=True)
    results["ms"] = {"boxes": boxes, "alone": alone, "with_camera_motion": moving}
    verdict = "met" if alone <= TARGET_MS else "missed"
    print(
        f"{boxes:.0f} boxes: {alone:.3f} ms (target {TARGET_MS}: {verdict}); with the camera's motion {moving:.2f} ms"
    )
    if given.json:
        write_json(given.json, results)


if __name__ == "__main__":
    main()
