"""Seeded frames and predictions."""

import cv2
import numpy as np

from rgbt_deploy.frames.probe import probe_frames


def frames(height=64, width=96, seed=1):
    return probe_frames((height, width), seed)


def as_counts(ir, seed=0, low=7000, gain=4):
    """An 8-bit frame as a camera's raw counts, with a hot and a dead pixel."""
    counts = (low + gain * ir.astype(int) + np.random.default_rng(seed).integers(0, gain, ir.shape)).astype(np.uint16)
    counts.flat[[3, -5]] = 65535, 0
    return counts


def smooth(frame):
    """OpenCV 4 rounds a warp's coordinates to 1/32 px, which shows on hard edges."""
    return cv2.GaussianBlur(frame, (0, 0), 1.5)


def random_predictions(random, anchors, classes, size=(64, 96), largest=30, levels=None):
    """(4 + classes, anchors). With `levels`, scores take only that many values, so that many tie."""
    centres = random.uniform(0, 1, (2, anchors)) * np.array(size[::-1])[:, None]
    scores = random.uniform(0, 1, (classes, anchors))
    scores = np.ceil(scores * levels) / levels if levels else scores
    return np.vstack([centres, random.uniform(0, largest, (2, anchors)), scores]).astype(np.float32)


def assert_same(found, expected):
    assert len(expected) > 0, "two empty results always agree"
    for name in ("boxes", "scores", "class_ids"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def iou_matrix(a, b):
    overlap = np.clip(np.minimum(a[:, None, 2:4], b[:, 2:4]) - np.maximum(a[:, None, :2], b[:, :2]), 0, None).prod(2)
    return overlap / ((a[:, 2:4] - a[:, :2]).prod(1)[:, None] + (b[:, 2:4] - b[:, :2]).prod(1) - overlap)


def matched_boxes(results, expected):
    """How many of the paper's boxes, and of ours, the other has at an IoU of 0.95; and how many each has in all.

    `expected` has rows of x1, y1, x2, y2, score, class for each pair.
    """
    matched, totals = np.zeros((2, 2), int)
    for found, rows in zip(results, expected, strict=True):
        rows = np.array(rows).reshape(-1, 6)
        same = (iou_matrix(found.boxes, rows) >= 0.95) & (found.class_ids[:, None] == rows[:, 5])
        matched += same.any(0).sum(), same.any(1).sum()
        totals += same.shape[::-1]
    return matched, totals


def assert_matched(results, expected, fp16):
    """Against the paper's rows: closely in float32, and by overlap in float16."""
    results, expected = list(results), list(expected)
    for found, rows in [] if fp16 else zip(results, expected, strict=True):
        rows = np.array(rows).reshape(-1, 6)
        np.testing.assert_allclose(found.boxes, rows[:, :4], atol=0.1)
        np.testing.assert_allclose(found.scores, rows[:, 4], atol=0.001)
    matched, totals = matched_boxes(results, expected)
    assert (matched >= 0.98 * totals).all() and totals.min() > 0, (matched, totals)


def camera_frame(order, height, width, padding=0, smoothed=False):
    """Any bytes in the shape of a camera's format, as a view of rows that are `padding` pixels longer."""
    layout = order.removesuffix("-709")
    channels = {"nv12": (), "yuyv": (2,), "uyvy": (2,)}.get(layout, (4,))
    rows = height * 3 // 2 if layout == "nv12" else height
    whole = np.random.default_rng(0).integers(0, 256, (rows, width + padding, *channels), np.uint8)
    return (cv2.GaussianBlur(whole, (0, 0), 1) if smoothed else whole)[:, :width]
