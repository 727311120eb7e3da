"""The options of `infer`."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.typos import refuse_unknown

MAX_DETECTIONS = 10_000
_REAL, _WHOLE = (float, Real), (int, Integral)  # the built-in type first, which is far quicker to test


Classes = Iterable[int | str] | int | str | None


class Selection(NamedTuple):
    """Which predictions become detections."""

    conf: float = 0.25
    iou: float = 0.7
    max_det: int = 300
    classes: tuple[int, ...] | None = None
    agnostic: bool = False  # boxes of different classes suppress each other
    multi_label: bool = False  # an anchor may give every class above `conf`, not only its best
    tile: bool = False  # a large frame is also seen in windows, at full resolution


def checked_selection(
    spec: ModelSpec,
    conf: float,
    iou: float,
    max_det: int,
    classes: Classes,
    agnostic: bool,
    multi_label: bool,
    tile: bool,
    unknown: Mapping[str, Any],
) -> Selection:
    """From a caller's keywords. `classes` has ids or names, one or several. `unknown` has any other keywords."""
    if unknown:
        refuse_unknown(unknown, Selection._fields)
    for name, value in (("conf", conf), ("iou", iou)):
        if not (isinstance(value, _REAL) and 0 <= value <= 1):
            raise InputError(f"{name} is {value!r}. Pass a fraction from 0 to 1.")
    if not (isinstance(max_det, _WHOLE) and 1 <= max_det <= MAX_DETECTIONS):
        raise InputError(f"max_det is {max_det!r}. Pass a whole number from 1 to {MAX_DETECTIONS}.")
    if tile and spec.task in ("segment", "classify"):
        raise InputError(f"Tiles are for boxes and keypoints, and this is a {spec.model}. Leave out tile.")
    if spec.postprocess == "top-k":
        iou = 1.0  # no overlap is greater, so nothing is suppressed
    ids = None
    if classes is not None:
        wanted = classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
        items = [part for item in wanted for part in _split_at_commas(item, spec.class_names)]
        ids = tuple(_class_id(item, spec.class_names) for item in items)
    return Selection(conf, iou, max_det, ids, agnostic, multi_label, tile)


def _split_at_commas(item: Any, class_names: Sequence[str]) -> list[Any]:
    """As in `--classes person,car`."""
    return item.split(",") if isinstance(item, str) and item not in class_names else [item]


def _class_id(item: Any, class_names: Sequence[str]) -> int:
    if isinstance(item, str) and item in class_names:
        return class_names.index(item)
    if isinstance(item, str) and item.isdecimal():
        item = int(item)
    if isinstance(item, Integral) and 0 <= int(item) < len(class_names):
        return int(item)
    known = ", ".join(f"{index} {name}" for index, name in enumerate(class_names[:100]))
    raise InputError(f"classes has {item!r}, which this model lacks. Pass ids or names from: {known}.")
