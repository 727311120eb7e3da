"""A source model's raw output on the generated scene, and how far an export may stray from it.

Networks differ a hundredfold in how much they amplify rounding, so no fixed tolerance suits them all. A reference
records the errors that rounding alone causes in its own model, and an export may err a few times as much.

A head that keeps its best tokens gives them in an order that rounding changes, and near the cut it keeps other ones.
Its columns are therefore paired by distance, and the few that pair worst are left out.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from rgbt_deploy.tasks.base import Extras

QUANTILES = (0.5, 0.9, 0.98, 0.995, 1.0)
_MARGINS = (3, 3, 3, 3, 10)  # the largest error is the least repeatable
_INT8_MARGINS = (1.6, 2, 3, 3, 10)  # its noise is far larger, and nearly the same in every runtime
_CHANCE = 4  # samples that may pass a quantile's limit by chance, which matters in a small sample
_FLOAT32_SHARE = 1 / 32  # of float16's noise: float32 has 13 more bits, but its sums run in any order
_FLOORS = {"boxes": 1e-3, "scores": 0.03}
_EXTRAS_FLOOR = 0.01
_SIGMOID_ERROR = 2e-5  # runtimes approximate its tails
UNORDERED = {"swapped": [0.05]}  # the noise of such a head: the share of its columns that may have no partner
OVERFLOWS: dict[str, list[float]] = {"overflows": []}  # marks a model that float16 cannot hold


def _spread(total: int, count: int) -> np.ndarray:
    """`count` distinct, well-spread indices below `total`. A shorter list is the start of a longer one."""
    return np.arange(count, dtype=np.int64) * 2_654_435_761 % total  # a prime, so the steps visit every index


def _logits(scores: np.ndarray) -> np.ndarray:
    clipped = scores.astype(float).clip(_SIGMOID_ERROR, 1 - _SIGMOID_ERROR)
    return np.log(clipped / (1 - clipped))


def _finite(predictions: np.ndarray, extras: Extras | None) -> bool:
    return all(np.isfinite(values).all() for values in (predictions, *(extras or {}).values()))


@dataclass(frozen=True, eq=False)
class Reference:
    seed: int
    boxes: np.ndarray  # (sampled anchors, 4)
    scores: np.ndarray  # (sampled scores,)
    noise: dict[str, list[float]]  # the QUANTILES of `errors` at reduced precision
    extras: Extras = field(default_factory=dict)  # a sample of each

    @classmethod
    def of(cls, predictions: np.ndarray, seed: int, noise: dict[str, list[float]] | None = None) -> "Reference":
        """All of one image's (4 + classes, anchors) predictions."""
        boxes = predictions[:4].T
        scores = predictions[4:].ravel()
        return cls(seed, boxes[_spread(len(boxes), len(boxes))], scores[_spread(len(scores), len(scores))], noise or {})

    def with_extras(self, extras: Extras) -> "Reference":
        return replace(
            self, extras={name: part.ravel()[_spread(part.size, part.size)] for name, part in extras.items()}
        )

    def with_noise(self, rounded: np.ndarray, extras: Extras | None = None) -> "Reference":
        """`rounded` is the same model's output at reduced precision. If it overflowed, no noise is allowed."""
        errors = self.errors(rounded, extras) if _finite(rounded, extras) else {}
        noise = {name: np.quantile(values, QUANTILES).tolist() for name, values in errors.items()}
        kept = {name: values for name, values in self.noise.items() if name in (*UNORDERED, *OVERFLOWS)}
        return replace(self, noise=noise | kept | ({} if errors else OVERFLOWS))

    @property
    def overflows_float16(self) -> bool:
        return "boxes" not in self.noise or OVERFLOWS.keys() <= self.noise.keys()

    def widened(self, factor: float) -> "Reference":
        """For a runtime that rounds so many times as much."""
        scaled = {name: [factor * value for value in values] for name, values in self.noise.items()}
        return replace(self, noise=scaled | {name: self.noise[name] for name in UNORDERED if name in self.noise})

    def sample(self, boxes: int, scores: int) -> "Reference":
        extras = {name: values[:boxes] for name, values in self.extras.items()}
        return replace(self, boxes=self.boxes[:boxes], scores=self.scores[:scores], extras=extras)

    def errors(self, predictions: np.ndarray, extras: Extras | None = None) -> dict[str, np.ndarray]:
        """Of boxes, as a fraction of their size. Of scores, in logits: on a generated scene all are close to 0."""
        anchors = predictions.shape[1]
        expected = self.scores
        columns = _spread(anchors, len(self.boxes))
        classes, scored = np.divmod(_spread(predictions[4:].size, len(expected)), anchors)
        if "swapped" in self.noise:
            columns = np.abs(self.boxes[:, :, None] - predictions[:4]).max(1).argmin(1)
            box = np.arange(len(expected)) % anchors  # the sampled box that each sampled score belongs to
            known = box < len(columns)
            classes = classes[known]
            scored = columns[box[known]]
            expected = expected[known]
        scores = predictions[4 + classes, scored]
        errors = {
            "boxes": np.abs(predictions[:4, columns].T - self.boxes).max(1) / np.maximum(self.boxes[:, 2:].max(1), 8),
            "scores": np.abs(_logits(scores) - _logits(expected)) * ~(np.abs(scores - expected) <= _SIGMOID_ERROR),
        }
        for share in self.noise.get("swapped", ()):
            errors = {name: np.sort(each)[: len(each) - int(share * len(each))] for name, each in errors.items()}
        for name, values in (extras or {}).items():
            errors[name] = np.abs(values.ravel()[_spread(values.size, len(self.extras[name]))] - self.extras[name])
        return errors

    def mismatch(self, predictions: np.ndarray, precision: str, extras: Extras | None = None) -> str | None:
        """How the predictions differ, if by more than rounding explains."""
        if not _finite(predictions, extras):
            return "it gives NaN or infinity"
        if set(extras or ()) != set(self.extras):
            return "its outputs are those of another task"
        share = _FLOAT32_SHARE if precision == "float32" else 1
        margins = _INT8_MARGINS if precision == "int8" else _MARGINS
        for name, errors in self.errors(predictions, extras).items():
            for quantile, margin, noise in zip(QUANTILES, margins, self.noise.get(name, [0] * len(QUANTILES))):
                limit = max(share * margin * noise, _FLOORS.get(name, _EXTRAS_FLOOR))
                beyond = int((errors > limit).sum())
                if beyond > (0 if quantile == 1 else (1 - quantile) * len(errors) + _CHANCE):
                    unit = {"boxes": " of their size", "scores": " in logits", "keypoints": " x 8 pixels"}.get(name, "")
                    excess = f"{beyond} of {len(errors)} {name} are off by over {limit:.2g}{unit}"
                    return f"{excess}, more than {precision} explains"
        return None
