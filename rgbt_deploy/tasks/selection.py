"""The options of `infer`."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.model import ModelSpec

MAX_DETECTIONS = 10_000
_REAL, _WHOLE = (float, Real), (int, Integral)  # the built-in type first, which is far quicker to test


class Selection(NamedTuple):
    """Which predictions become detections."""

    conf: float = 0.25
    iou: float = 0.7
    max_det: int = 300
    classes: tuple[int, ...] | None = None
    agnostic: bool = False  # boxes of different classes suppress each other
    multi_label: bool = False  # an anchor may give every class above `conf`, not only its best

    def checked(self, spec: ModelSpec) -> "Selection":
        """With the values validated, and `classes` (ids or names, one or several) turned into ids."""
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not (isinstance(value, _REAL) and 0 <= value <= 1):
                raise InputError(f"{name} is {value!r}. Pass a fraction from 0 to 1.")
        if not (isinstance(self.max_det, _WHOLE) and 1 <= self.max_det <= MAX_DETECTIONS):
            raise InputError(f"max_det is {self.max_det!r}. Pass a whole number from 1 to {MAX_DETECTIONS}.")
        selection = self._replace(iou=math.inf) if spec.postprocess == "top-k" else self  # nothing is suppressed
        given: Any = self.classes
        if given is None:
            return selection
        wanted = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return selection._replace(classes=tuple(_class_id(item, spec.class_names) for item in wanted))


def _class_id(item: Any, class_names: Sequence[str]) -> int:
    if isinstance(item, str) and item in class_names:
        return class_names.index(item)
    if isinstance(item, str) and item.isdecimal():
        item = int(item)
    if isinstance(item, Integral) and 0 <= int(item) < len(class_names):
        return int(item)
    known = ", ".join(f"{index} {name}" for index, name in enumerate(class_names[:100]))
    raise InputError(f"classes has {item!r}, which this model lacks. Pass ids or names from: {known}.")
