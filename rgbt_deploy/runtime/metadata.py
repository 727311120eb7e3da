"""What every export carries: its spec, and its source's output on a generated scene to be checked against."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rgbt_deploy.errors import ModelFileError
from rgbt_deploy.files import PathLike
from rgbt_deploy.runtime.reference import Reference
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.tasks import task_of

ONNX_KEY = "rgbt_deploy"
END_TO_END_KEY = "end_to_end"  # all that such a file has under that key


class EndToEndFile(ModelFileError):
    pass


def _encoded(arrays: dict[str, np.ndarray]) -> dict[str, str]:
    return {name: base64.b64encode(values.astype("<f4").tobytes()).decode() for name, values in arrays.items()}


def _decoded(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4")


class HeadTensors(NamedTuple):
    """Names in an ONNX graph."""

    convolutions: list[str]  # the results of all the head's convolutions
    boxes: list[str]  # of those, each level's box logits; none unless the head has anchors
    scores: list[str]  # and its class logits
    extras: Sequence[str] = ()  # and those of a task's further rows
    dense: Sequence[str] = ()  # the last convolution's result, of an output that belongs to no anchor


@dataclass(frozen=True)
class Metadata:
    spec: ModelSpec
    reference: Reference
    built: dict[str, Any] = field(default_factory=dict)  # for which GPU, and by which tools
    head: HeadTensors | None = None  # only in an ONNX file

    def for_storage(self) -> "Metadata":
        """With the reference cut to about 2 MB. That is all of it unless there are very many anchors or classes."""
        return replace(self, reference=self.reference.sample(1 << 16, 1 << 18))

    def to_json(self) -> str:
        arrays = {"boxes": self.reference.boxes, "scores": self.reference.scores}
        encoded = {**_encoded(arrays), "extras": _encoded(self.reference.extras)}
        stored = {
            "spec": self.spec.to_dict(),
            "reference": {"seed": self.reference.seed, "noise": self.reference.noise, **encoded},
            "built": self.built,
        }
        if self.head:
            stored["head"] = self.head._asdict()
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
            if END_TO_END_KEY in stored:
                raise EndToEndFile(
                    f"{path} is an end-to-end export, which ONNX Runtime or TensorRT runs by itself. For RGBTEngine "
                    "and the commands, export without --end-to-end."
                )
            spec = ModelSpec.from_dict(stored["spec"])
            reference = stored["reference"]
            task_of(spec)
            boxes = _decoded(reference["boxes"])
            scores = _decoded(reference["scores"])
            extras = {name: _decoded(text) for name, text in dict(reference.get("extras", {})).items()}
            if not (spec.size and spec.anchors > 0 and len(boxes) and len(scores)):
                raise ValueError("it has no input size or no reference output")
            noise = {name: list(map(float, values)) for name, values in dict(reference["noise"]).items()}
            head = None
            if "head" in stored:
                head = HeadTensors(
                    *(list(map(str, dict(stored["head"]).get(name, ()))) for name in HeadTensors._fields)
                )
            return cls(
                spec,
                Reference(int(reference["seed"]) % 2**32, boxes.reshape(-1, 4), scores, noise, extras),
                dict(stored["built"]),
                head,
            )
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ModelFileError(f"{path} has a description that cannot be read: {error}. Export it again.") from error
