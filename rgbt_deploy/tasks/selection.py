"""The options of `infer`."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.model import NMS_IOU, ModelSpec
from rgbt_deploy.typos import refuse_unknown

MAX_DETECTIONS = 10_000
_ROOM = 1000
_REAL, _WHOLE = (float, Real), (int, Integral)  # the built-in type first, which is far quicker to test
CONF = 0.25
KEYWORDS = ("conf", "iou", "max_det", "classes", "agnostic", "multi_label", "tile")

Classes = Iterable[int | str] | int | str | None
Conf = float | Mapping[Any, float]  # for all classes, or by name or id; the others then have CONF


class Selection(NamedTuple):
    """Which predictions become detections."""

    conf: float = CONF  # the lowest of `class_conf`, if there is one
    iou: float = NMS_IOU
    max_det: int = 300
    classes: tuple[int, ...] | None = None
    agnostic: bool = False  # boxes of different classes suppress each other
    multi_label: bool = False  # an anchor may give every class above `conf`, not only its best
    tile: bool = False  # a large frame is also seen in windows, at full resolution
    class_conf: tuple[float, ...] = ()  # for each class; it applies after NMS

    def keywords(self) -> dict[str, Any]:
        """As `infer` takes them."""
        return dict(zip(KEYWORDS, self)) | {"conf": dict(enumerate(self.class_conf)) or self.conf}

    def before_class_conf(self) -> "Selection":
        """For a pipeline: boxes that will fall short of their class's `conf` must not use up a small `max_det`."""
        return self._replace(max_det=max(self.max_det, _ROOM)) if self.class_conf else self


def checked_selection(
    spec: ModelSpec,
    conf: Conf,
    iou: float | None,
    max_det: int,
    classes: Classes,
    agnostic: bool,
    multi_label: bool,
    tile: bool,
    unknown: Mapping[str, Any],
) -> Selection:
    """From a caller's keywords. `classes` has ids or names, one or several. `unknown` has any other keywords."""
    if unknown:
        refuse_unknown(unknown, KEYWORDS)
    class_conf: tuple[float, ...] = ()
    if not isinstance(conf, float) and isinstance(conf, Mapping):
        class_conf = _conf_by_class(conf, spec.class_names)
        conf = min(class_conf)
    _check_fraction("conf", conf)
    iou = spec.iou if iou is None else iou
    _check_fraction("iou", iou)
    if not (isinstance(max_det, _WHOLE) and 1 <= max_det <= MAX_DETECTIONS):
        raise InputError(f"max_det is {max_det!r}. Pass a whole number from 1 to {MAX_DETECTIONS}.")
    if tile and spec.task in ("segment", "classify"):
        raise InputError(f"Tiles are for boxes and keypoints, and this is a {spec.model}. Leave out tile.")
    if spec.postprocess == "top-k":
        iou = 1.0  # no overlap is greater, so nothing is suppressed
    ids = None if classes is None else class_ids(classes, spec.class_names)
    return Selection(conf, iou, max_det, ids, agnostic, multi_label, tile, class_conf)


def _check_fraction(name: str, value: Any) -> None:
    if not (isinstance(value, _REAL) and 0 <= float(value) <= 1):
        raise InputError(f"{name} is {value!r}. Pass a fraction from 0 to 1.")


def _conf_by_class(given: Mapping[Any, float], class_names: Sequence[str]) -> tuple[float, ...]:
    confs = [CONF] * len(class_names)
    for item, value in given.items():
        _check_fraction(f"conf of {item}", value)
        confs[_class_id(item, class_names, "conf")] = float(value)
    return tuple(confs)


def class_ids(classes: Iterable[int | str] | int | str, class_names: Sequence[str]) -> tuple[int, ...]:
    wanted = classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    items = [part for item in wanted for part in _split_at_commas(item, class_names)]
    return tuple(_class_id(item, class_names, "classes") for item in items)


def _split_at_commas(item: Any, class_names: Sequence[str]) -> list[Any]:
    """As in `--classes person,car`."""
    return item.split(",") if isinstance(item, str) and item not in class_names else [item]


def _class_id(item: Any, class_names: Sequence[str], option: str) -> int:
    if isinstance(item, str) and item in class_names:
        return class_names.index(item)
    if isinstance(item, str) and item.isdecimal():
        item = int(item)
    if isinstance(item, Integral) and 0 <= int(item) < len(class_names):
        return int(item)
    known = ", ".join(f"{index} {name}" for index, name in enumerate(class_names[:100]))
    raise InputError(f"{option} has {item!r}, which this model lacks. Pass ids or names from: {known}.")
