"""A source model's raw output on the generated scene, and how far an export may stray from it.

Networks differ a hundredfold in how much they amplify rounding, so no fixed tolerance suits them all. A reference
records the errors that rounding alone causes in its own model, and an export may err a few times as much.
"""

from dataclasses import dataclass, replace

import numpy as np

QUANTILES = (0.5, 0.9, 0.98, 0.995, 1.0)
_MARGINS = (3, 3, 3, 3, 10)  # the largest error is the least repeatable
_CHANCE = 4  # samples that may pass a quantile's limit by chance, which matters in a small sample
_FLOAT32_SHARE = 1 / 32  # of float16's noise: float32 has 13 more bits, but its sums run in any order
_FLOORS = {"boxes": 1e-3, "scores": 0.03}
_SIGMOID_ERROR = 2e-5  # runtimes approximate its tails


def _spread(total: int, count: int) -> np.ndarray:
    """`count` distinct, well-spread indices below `total`. A shorter list is the start of a longer one."""
    return np.arange(count, dtype=np.int64) * 2_654_435_761 % total  # a prime, so the steps visit every index


def _logits(scores: np.ndarray) -> np.ndarray:
    clipped = scores.astype(float).clip(_SIGMOID_ERROR, 1 - _SIGMOID_ERROR)
    return np.log(clipped / (1 - clipped))


@dataclass(frozen=True, eq=False)
class Reference:
    seed: int
    boxes: np.ndarray  # (sampled anchors, 4)
    scores: np.ndarray  # (sampled scores,)
    noise: dict[str, list[float]]  # the QUANTILES of `errors` at reduced precision

    @classmethod
    def of(cls, predictions: np.ndarray, seed: int, noise: dict[str, list[float]] | None = None) -> "Reference":
        """All of one image's (4 + classes, anchors) predictions."""
        boxes, scores = predictions[:4].T, predictions[4:].ravel()
        return cls(seed, boxes[_spread(len(boxes), len(boxes))], scores[_spread(len(scores), len(scores))], noise or {})

    def with_noise(self, rounded: np.ndarray) -> "Reference":
        """`rounded` is the same model's output at reduced precision. If it overflowed, no noise is allowed."""
        errors = self.errors(rounded) if np.isfinite(rounded).all() else {}
        return replace(self, noise={name: np.quantile(values, QUANTILES).tolist() for name, values in errors.items()})

    def sample(self, boxes: int, scores: int) -> "Reference":
        return replace(self, boxes=self.boxes[:boxes], scores=self.scores[:scores])

    def errors(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Of boxes, as a fraction of their size. Of scores, in logits: on a generated scene all are close to 0."""
        boxes, scores = predictions[:4].T, predictions[4:].ravel()
        boxes, scores = boxes[_spread(len(boxes), len(self.boxes))], scores[_spread(len(scores), len(self.scores))]
        resolved = ~(np.abs(scores - self.scores) <= _SIGMOID_ERROR)
        return {
            "boxes": np.abs(boxes - self.boxes).max(1) / np.maximum(self.boxes[:, 2:].max(1), 8),
            "scores": np.abs(_logits(scores) - _logits(self.scores)) * resolved,
        }

    def mismatch(self, predictions: np.ndarray, precision: str) -> str | None:
        """How the predictions differ, if by more than rounding explains."""
        if not np.isfinite(predictions).all():
            return "it gives NaN or infinity"
        share = _FLOAT32_SHARE if precision == "float32" else 1
        for name, errors in self.errors(predictions).items():
            for quantile, margin, noise in zip(QUANTILES, _MARGINS, self.noise.get(name, [0] * len(QUANTILES))):
                limit = max(share * margin * noise, _FLOORS[name])
                beyond = int((errors > limit).sum())
                if beyond > (0 if quantile == 1 else (1 - quantile) * len(errors) + _CHANCE):
                    unit = "of their size" if name == "boxes" else "in logits"
                    excess = f"{beyond} of {len(errors)} {name} are off by over {limit:.2g} {unit}"
                    return f"{excess}, more than {precision} explains"
        return None
