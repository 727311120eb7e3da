"""Classes are matched by name: conversions of one dataset disagree on their ids."""

from collections.abc import Sequence

_SYNONYMS = {"people": "person", "pedestrian": "person", "bike": "bicycle", "motorbike": "motorcycle"}


def _meaning(name: str) -> str:
    return _SYNONYMS.get(name.casefold(), name.casefold())


def match_classes(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Where each name stands among `known`: as it is written, or else in another case or by a common synonym."""
    exact = {name: index for index, name in enumerate(known)}
    taken = set(names)
    loose = {_meaning(name): index for index, name in enumerate(known) if name not in taken}
    return [exact[name] if name in exact else loose.pop(_meaning(name), None) for name in names]
