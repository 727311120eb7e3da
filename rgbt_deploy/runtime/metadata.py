"""What every export carries: its spec, and its source's output on a generated scene to be checked against."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rgbt_deploy.errors import ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.spec import ModelSpec

ONNX_KEY = "rgbt_deploy"

# The largest and the root-mean-square error allowed, by precision. A box's error is a fraction of its size. Scores are
# compared as logits, because on a generated scene all of them are close to 0.
_BOX_LIMITS = {"float32": (2e-3, 2e-4), "float16": (0.15, 0.008)}
_LOGIT_LIMITS = {"float32": (0.03, 0.005), "float16": (0.6, 0.06)}


def _spread(total: int, count: int) -> np.ndarray:
    """`count` distinct, well-spread indices below `total`. A shorter list is the start of a longer one."""
    return np.arange(count, dtype=np.int64) * 2_654_435_761 % total  # a prime, so the steps visit every index


def _logits(scores: np.ndarray) -> np.ndarray:
    clipped = scores.astype(float).clip(1e-4, 1 - 1e-4)  # runtimes approximate the sigmoid's tails differently
    return np.log(clipped / (1 - clipped))


@dataclass(frozen=True, eq=False)
class Reference:
    seed: int
    boxes: np.ndarray  # (sampled anchors, 4)
    scores: np.ndarray  # (sampled scores,)

    @classmethod
    def of(cls, predictions: np.ndarray, seed: int) -> "Reference":
        """All of one image's (4 + classes, anchors) predictions."""
        boxes, scores = predictions[:4].T, predictions[4:].ravel()
        return cls(seed, boxes[_spread(len(boxes), len(boxes))], scores[_spread(len(scores), len(scores))])

    def sample(self, boxes: int, scores: int) -> "Reference":
        return Reference(self.seed, self.boxes[:boxes], self.scores[:scores])

    def errors(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each sampled box, as a fraction of its size; and of each sampled score's logit."""
        boxes, scores = predictions[:4].T, predictions[4:].ravel()
        shifts = np.abs(boxes[_spread(len(boxes), len(self.boxes))] - self.boxes).max(1)
        logits = _logits(scores[_spread(len(scores), len(self.scores))])
        return shifts / np.maximum(self.boxes[:, 2:].max(1), 8), np.abs(logits - _logits(self.scores))

    def mismatch(self, predictions: np.ndarray, precision: str) -> str | None:
        """How the predictions differ, if by more than rounding explains."""
        limits = _BOX_LIMITS[precision], _LOGIT_LIMITS[precision]
        for what, errors, (largest, typical) in zip(("boxes", "score logits"), self.errors(predictions), limits):
            worst, rms = errors.max(), np.sqrt(np.square(errors).mean())
            if not (worst <= largest and rms <= typical):  # written so that NaN fails
                return (
                    f"its {what} are off by {rms:.2g} on average and {worst:.2g} at worst, "
                    f"where {precision} explains {typical:g} and {largest:g}"
                )
        return None


@dataclass(frozen=True)
class Metadata:
    spec: ModelSpec
    reference: Reference
    built: dict[str, Any] = field(default_factory=dict)  # for which GPU, and by which tools

    def to_json(self) -> str:
        arrays = {"boxes": self.reference.boxes, "scores": self.reference.scores}
        encoded = {name: base64.b64encode(values.astype("<f4").tobytes()).decode() for name, values in arrays.items()}
        stored = {
            "spec": self.spec.to_dict(),
            "reference": {"seed": self.reference.seed, **encoded},
            "built": self.built,
        }
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes | None, path: PathLike) -> "Metadata":
        if not text:
            raise ModelFileError(
                f"{path} was not written by rgbt-export: it does not describe its inputs and classes. "
                "Export it from the checkpoint: rgbt-export --weights best.pt"
            )
        try:
            stored = json.loads(text)
            spec, reference = ModelSpec.from_dict(stored["spec"]), stored["reference"]
            boxes, scores = (np.frombuffer(base64.b64decode(reference[name]), "<f4") for name in ("boxes", "scores"))
            if not (spec.size and spec.anchors > 0 and len(boxes) and len(scores)):
                raise ValueError("it has no input size or no reference output")
            return cls(
                spec, Reference(int(reference["seed"]) % 2**32, boxes.reshape(-1, 4), scores), dict(stored["built"])
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ModelFileError(f"{path} has a description that cannot be read: {error}. Export it again.") from error
