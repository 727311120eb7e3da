"""Generated videos for tracking: objects that cross, hide each other and pass behind walls, and a flawed detector."""

from typing import NamedTuple

import cv2
import numpy as np

from rgbt_deploy import Detections, Tracker
from rgbt_deploy.frames.geometry import place

HEIGHT, WIDTH = 480, 640
MARGIN = 160  # of background around the view
WALLS = (200, 430)  # the middles of upright walls, 36 pixels wide


class Step(NamedTuple):
    time: float
    camera: np.ndarray  # 2x3, from the world to the frame
    truth: dict  # the boxes that can be seen, by object
    found: Detections


def detections(boxes, scores, class_ids=0, rgb_size=(HEIGHT, WIDTH), ir_size=(HEIGHT, WIDTH)):
    rows = np.zeros((len(boxes), 6), np.float32)
    rows[:, :4] = np.reshape(boxes, (-1, 4))
    rows[:, 4] = scores
    rows[:, 5] = class_ids
    return Detections.from_rows(rows, place(640, rgb_size, ir_size), ("person", "car"))


def overlaps(first, second):
    """The areas that boxes share, and their IoU."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second)]
    return shared, shared / (areas[0][:, None] + areas[1] - shared)


class Walk:
    def __init__(self, seed, objects=12, rate=30, seconds=10, size=1.0, speed=1.0, shake=0):
        self.rate = rate
        self._random = random = np.random.default_rng(seed)
        noise = random.normal(0, 1, (HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN))
        self._background = (128 + 400 * cv2.GaussianBlur(noise, (0, 0), 3)).clip(0, 255).astype(np.uint8)
        sizes = (
            size
            * random.uniform(30, 80, (objects, 1))
            * np.column_stack([random.uniform(0.35, 0.6, objects), np.ones(objects)])
        )
        places = random.uniform(60, (WIDTH - 60, HEIGHT - 60), (objects, 2))
        paces = speed * random.uniform(0.3, 1.5, objects) * sizes[:, 1]
        headings = random.uniform(0, 2 * np.pi, objects)
        phases = random.uniform(0, 2 * np.pi, 4)

        self.steps = []
        for time in np.arange(0, seconds, 1 / rate):
            to_middle = np.arctan2(HEIGHT / 2 - places[:, 1], WIDTH / 2 - places[:, 0])
            near_edge = (np.abs(places / (WIDTH, HEIGHT) - 0.5) > 0.36).any(1)
            headings += random.normal(0, 0.5 / rate**0.5, objects) + near_edge * 3 * np.sin(to_middle - headings) / rate
            places += paces[:, None] * np.column_stack([np.cos(headings), np.sin(headings)]) / rate
            waves = shake * np.sin(time * np.array([1.3, 1.9, 7, 0.9]) + phases)
            camera = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 4 * waves[3], 1)
            camera[:, 2] += random.normal((70 * waves[0] + 15 * waves[2], 40 * waves[1]), 3 * shake)
            centres = places @ camera[:, :2].T + camera[:, 2]
            boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
            covered = np.triu(overlaps(boxes, boxes)[0], 1).max(1) / sizes.prod(1)
            seen = (covered < 0.7) & (np.abs(places[:, :1] - WALLS) > 18).all(1)
            seen &= ((centres > 0) & (centres < (WIDTH, HEIGHT))).all(1)
            truth = dict(zip(np.flatnonzero(seen).tolist(), boxes[seen]))
            self.steps.append(Step(time, camera, truth, self._detect(boxes[seen], covered[seen], size)))

    def _detect(self, boxes, covered, size):
        random = self._random
        scores = (random.normal(0.8, 0.1, len(boxes)) - 0.7 * covered).clip(0.1, 0.99)
        boxes = boxes + random.normal(0, 0.04, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        kept = random.random(len(boxes)) > 0.07
        false = random.uniform(0, (WIDTH - 40, HEIGHT - 60), (random.poisson(0.5), 2))
        boxes = np.vstack([boxes[kept], np.hstack([false, false + np.multiply(size, (25, 55))])])
        return detections(boxes, np.concatenate([scores[kept], random.uniform(0.1, 0.5, len(false))]))

    def picture(self, step):
        to_frame = step.camera.copy()
        to_frame[:, 2] -= to_frame[:, :2] @ (MARGIN, MARGIN)
        picture = cv2.warpAffine(self._background, to_frame, (WIDTH, HEIGHT))
        for number, box in step.truth.items():
            x1, y1, x2, y2 = box.astype(int).tolist()
            cv2.rectangle(picture, (x1, y1), (x2, y2), 37 * number % 256, -1)
        return picture


def our_ids(walk, with_frames=True):
    tracker = Tracker()
    frames = (walk.picture(step) if with_frames else None for step in walk.steps)
    results = [tracker.update(step.found, step.time, frame) for step, frame in zip(walk.steps, frames)]
    return [(found.boxes, found.track_ids) for found in results]


def byte_track_ids(walk):
    import supervision as sv
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=walk.rate, lost_track_buffer=60)  # two seconds, like ours
    given = (sv.Detections(step.found.boxes, confidence=step.found.scores) for step in walk.steps)
    return [(tracked.xyxy, tracked.tracker_id) for tracked in map(tracker.update, given)]


def idf1(walk, results):
    """Ristani et al., 2016: the F1 of boxes, under the best assignment of whole tracks to objects."""
    from scipy.optimize import linear_sum_assignment

    together = np.zeros((1000, 1 + max(ids.max(initial=0) for _, ids in results)))
    total = 0
    for step, (boxes, ids) in zip(walk.steps, results):
        truth = np.reshape(list(step.truth.values()), (-1, 4))
        together[np.ix_(list(step.truth), ids[ids >= 0])] += overlaps(truth, boxes[ids >= 0])[1] >= 0.5
        total += len(truth) + (ids >= 0).sum()
    return 2 * together[linear_sum_assignment(together, maximize=True)].sum() / total
