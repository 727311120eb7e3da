"""How far each patch of the shared view is from lining up, and the correction that most patches agree on."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from rgbt_deploy.registration.edges import edge_field, rescale, shift

PATCHES = 10  # along the mean side of the shared view
AGREEMENT = 1.5  # pixels of the working picture

# The motions that each kind of correction allows, as changes to a matrix's first eight entries.
_FREE = np.eye(8)
SIMILARITY = np.array([_FREE[0] + _FREE[4], _FREE[1] - _FREE[3], _FREE[2], _FREE[5]]).T
AFFINE = _FREE[:, :6]
PROJECTIVE = _FREE


@dataclass(frozen=True)
class Patches:
    """Positions and lengths are in the pixels of a working picture, to which `to_working` takes visible ones."""

    centres: np.ndarray  # (N, 2)
    offsets: np.ndarray  # (N, 2): how far the thermal patch must move
    stiffness: np.ndarray  # (N, 2, 2): a patch on one straight edge holds only across it
    to_working: np.ndarray
    side: float
    count: int  # with those that found no match

    def _normalising(self) -> np.ndarray:
        return np.diag([1 / self.side, 1 / self.side, 1]) @ shift(*-self.centres.mean(0))

    def motions(self, kind: np.ndarray) -> np.ndarray:
        """(N, 2, parameters): how each patch moves with each parameter of a small correction."""
        x, y = ((self.centres - self.centres.mean(0)) / self.side).T
        zero = np.zeros_like(x)
        one = np.ones_like(x)
        rows = [[x, y, one, zero, zero, zero, -x * x, -x * y], [zero, zero, zero, x, y, one, -x * y, -y * y]]
        return self.side * np.transpose(rows, (2, 0, 1)) @ kind

    def fit(self, kind: np.ndarray, weights: np.ndarray | float = 1) -> np.ndarray:
        """The parameters of a correction, by least squares with ever less weight on the patches that disagree."""
        motions = self.motions(kind)
        parameters = np.zeros(kind.shape[1])
        for reach in (4, 3, 2, 1.5, 1, 1, 1, 1):
            trust = weights / (1 + self.misses(motions @ parameters) / reach**2) ** 2
            pull = (motions.transpose(0, 2, 1) @ self.stiffness) * trust[:, None, None]
            normal = (pull @ motions).sum(0)
            target = (pull @ self.offsets[..., None]).sum(0)[:, 0]
            parameters = np.linalg.lstsq(normal, target, rcond=None)[0]
        return parameters

    def misses(self, moves: np.ndarray) -> np.ndarray:
        """Squared distances left after moving each patch, counted only in the directions that it holds."""
        left = self.offsets - moves
        return np.einsum("ni,nij,nj->n", left, self.stiffness, left) / np.linalg.eigvalsh(self.stiffness)[:, 1]

    def simplest_kind(self) -> np.ndarray:
        """A freer correction follows noise and parallax too, so it has to fit clearly better."""
        kinds = (SIMILARITY, AFFINE, PROJECTIVE)
        costs = [np.log1p(self.misses(self.motions(kind) @ self.fit(kind))).mean() for kind in kinds]
        return kinds[int(np.argmin(np.multiply(costs, (1, 1.12, 1.2))))]

    def agreement(self) -> float:
        """The share of patches that already line up."""
        return float((np.linalg.norm(self.offsets, axis=1) < AGREEMENT).sum() / self.count)

    def uncertainty(self, kind: np.ndarray) -> float:
        """How far the fit moves, on average, when patches are drawn again at random."""
        draws = np.random.RandomState(0).exponential(size=(30, len(self.centres)))
        moves = self.motions(kind) @ (np.array([self.fit(kind, weights) for weights in draws]) - self.fit(kind)).T
        return float(np.linalg.norm(moves, axis=1).mean())

    def correction(self, kind: np.ndarray) -> np.ndarray:
        """The fitted correction as a matrix on visible pixels."""
        change = np.append(kind @ self.fit(kind), 0).reshape(3, 3)
        there = self._normalising() @ self.to_working
        return np.linalg.inv(there) @ (np.eye(3) + change) @ there


def shared_view(matrix: np.ndarray, rgb: np.ndarray, ir: np.ndarray) -> np.ndarray:
    """A mask of the visible pixels that the thermal camera sees."""
    return cv2.warpPerspective(np.ones(ir.shape, np.uint8), matrix, rgb.shape[::-1], flags=cv2.INTER_NEAREST)


def _surfaces(fixed: np.ndarray, moving: np.ndarray, grid: tuple[int, int], radius: int) -> np.ndarray:
    """(patches, shifts down, shifts across): how well edges agree, over all pairs, as the thermal patch moves."""
    height, width = fixed.shape[:2]
    padded = np.pad(fixed, ((radius, radius), (radius, radius), (0, 0)))
    span = range(2 * radius + 1)
    surfaces = np.empty((grid[0] * grid[1], len(span), len(span)), np.float32)
    for y, x in itertools.product(span, span):
        product = np.einsum("ijk,ijk->ij", padded[y : y + height, x : x + width], moving)
        surfaces[:, y, x] = cv2.resize(product, grid, interpolation=cv2.INTER_AREA).ravel()
    return surfaces


def _peak(surface: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The top of a surface to a fraction of a pixel, and its curvature; None if it has no top inside."""
    x, y = cv2.minMaxLoc(surface)[3]
    if not (0 < x < len(surface) - 1 and 0 < y < len(surface) - 1):
        return None
    near = surface[y - 1 : y + 2, x - 1 : x + 2].astype(float)
    slope = np.array([near[1, 2] - near[1, 0], near[2, 1] - near[0, 1]]) / 2
    skew = (near[0, 2] + near[2, 0] - near[0, 0] - near[2, 2]) / 4
    curvature = np.array([[-np.diff(near[1], 2)[0], skew], [skew, -np.diff(near[:, 1], 2)[0]]])
    if np.linalg.eigvalsh(curvature)[0] <= 1e-9:
        return None
    return np.array([x, y]) - len(surface) // 2 + np.linalg.solve(curvature, slope).clip(-1, 1), curvature


def match_patches(
    visible: Sequence[np.ndarray], thermal: Sequence[np.ndarray], matrix: np.ndarray, side: float, radius: int
) -> Patches | None:
    """Match up to `radius` pixels each way, with the shared view scaled to a mean `side`. None if too little does."""
    area = cv2.countNonZero(shared_view(matrix, visible[0], thermal[0]))
    thermal_area = cv2.countNonZero(shared_view(np.linalg.inv(matrix), thermal[0], visible[0]))
    if min(area / visible[0].size, thermal_area / thermal[0].size) < 0.03:
        return None
    visible, to_working = rescale(visible, side / math.sqrt(area))
    thermal, to_small = rescale(thermal, min(side / math.sqrt(thermal_area), 1))
    matrix = to_working @ matrix @ np.linalg.inv(to_small)
    seen = shared_view(matrix, visible[0], thermal[0])
    left, top, width, height = cv2.boundingRect(seen)
    window = np.s_[top : top + height, left : left + width]
    crop = shift(-left, -top)
    warped = (
        cv2.warpPerspective(picture, crop @ matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        for picture in thermal
    )
    fixed = np.dstack([edge_field(picture[window]) for picture in visible])
    moving = np.dstack([edge_field(picture) for picture in warped]) * seen[window][..., None]

    grid = max(round(PATCHES * width / side), 1), max(round(PATCHES * height / side), 1)
    inside = cv2.resize(seen[window].astype(np.float32), grid, interpolation=cv2.INTER_AREA).ravel() > 0.7
    centres = (np.indices(grid[::-1]).reshape(2, -1).T[:, ::-1] + 0.5) * (width, height) / grid - 0.5
    peaks = zip(centres[inside], map(_peak, _surfaces(fixed, moving, grid, radius)[inside]))
    found = [(centre, *peak) for centre, peak in peaks if peak]
    if len(found) < 12:
        return None
    centres, offsets, stiffness = map(np.array, zip(*found))
    # Parallax and lens error do not shrink with contrast, so a few strong patches must not outvote the rest.
    strength = np.linalg.eigvalsh(stiffness)[:, 1]
    stiffness /= (strength + np.median(strength) / 2)[:, None, None]
    return Patches(centres, offsets, stiffness, crop @ to_working, side, int(inside.sum()))
