"""A first guess at the rig, by trying every zoom, roll and shift on thumbnails."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from rgbt_deploy.registration.edges import edge_field, rescale, shift

MAX_ZOOM = 3.2  # how much wider either camera's view may be than the other's
MAX_ROLL = 12  # degrees
THUMBNAIL = 72  # the mean side of the narrower view, in pixels
# Half of either step moves the edge of a thumbnail by about a pixel.
_ZOOM_STEP = 1.06
_ROLL_STEP = 3

Guess = tuple[float, np.ndarray]  # a score, and the matrix from thermal to visible pixels


def mean_side(picture: np.ndarray) -> float:
    return math.sqrt(picture.shape[0] * picture.shape[1])


def _thumbnails(pictures: Sequence[np.ndarray], side: float) -> tuple[list[np.ndarray], np.ndarray]:
    """Edges are found at twice the size, which keeps the thin ones."""
    larger, first = rescale(pictures, 2 * side / mean_side(pictures[0]))
    fields, second = rescale([edge_field(picture) for picture in larger], 0.5)
    return fields, second @ first


def _spectra(fields: Sequence[np.ndarray], matrix: np.ndarray, size: tuple[int, int]) -> Iterator[np.ndarray]:
    return (cv2.dft(cv2.warpAffine(field, matrix[:2], size)) for field in fields)


def _slide(narrow: Sequence[np.ndarray], wide: Sequence[np.ndarray]) -> Iterator[Guess]:
    """For each zoom, the best place for the narrow view inside the wide one."""
    templates, to_template = _thumbnails(narrow, THUMBNAIL)
    height, width = templates[0].shape[:2]
    centre = (width - 1) / 2, (height - 1) / 2
    wide, to_small = rescale(wide, min(2 * MAX_ZOOM * THUMBNAIL / mean_side(wide[0]), 1))
    for zoom in _ZOOM_STEP ** np.arange(math.ceil(math.log(MAX_ZOOM, _ZOOM_STEP)) + 1):
        scenes, to_scene = _thumbnails(wide, THUMBNAIL * zoom)
        rows, columns = scenes[0].shape[:2]
        # Room enough that nothing wraps around while the template's centre is inside the scene.
        size = (
            cv2.getOptimalDFTSize(max(columns + width // 2, width)),
            cv2.getOptimalDFTSize(max(rows + height // 2, height)),
        )
        spectra = list(_spectra(scenes, np.eye(3), size))
        # Or a small template would do best wherever the scene is busiest.
        energy = cv2.blur(np.square(scenes).mean((0, 3)), (width, height), borderType=cv2.BORDER_CONSTANT)
        norm = np.sqrt((energy + 0.2 * energy.max()) * np.mean(np.square(templates)) + 1e-12)
        guesses = []
        for roll in range(-MAX_ROLL, MAX_ROLL + 1, _ROLL_STEP):
            turn = np.vstack([cv2.getRotationMatrix2D(centre, roll, 1), [0, 0, 1]])
            product = sum(
                cv2.mulSpectrums(scene, template, 0, conjB=True)
                for scene, template in zip(spectra, _spectra(templates, turn, size))
            )
            both = cv2.idft(product, flags=cv2.DFT_SCALE)
            angle = math.radians(2 * roll)  # turning a picture turns its edges too
            match = both[..., 0] * math.cos(angle) - both[..., 1] * math.sin(angle)
            match = np.roll(match, (height // 2, width // 2), (0, 1))[:rows, :columns]
            _, score, _, (x, y) = cv2.minMaxLoc(match / norm)
            placed = shift(x - width // 2, y - height // 2) @ turn @ to_template
            guesses.append((score, np.linalg.inv(to_scene @ to_small) @ placed))
        yield max(guesses, key=lambda guess: guess[0])


def best_guess(visible: Sequence[np.ndarray], thermal: Sequence[np.ndarray]) -> np.ndarray:
    """The matrix from thermal to visible pixels under which the pairs' edges, taken together, agree best."""
    guesses = [*_slide(thermal, visible), *((score, np.linalg.inv(back)) for score, back in _slide(visible, thermal))]
    return max(guesses, key=lambda guess: guess[0])[1]
