"""Settings from a caller or, as text, from a recipe, turned by pydantic into the types that `Settings` gives them."""

import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from rgbt_deploy.errors import InputError
from rgbt_deploy.spec.rig import Rig
from rgbt_deploy.spec.thermal import ThermalMapping
from rgbt_deploy.training.settings import Settings, check_names

_CONFIG = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)
_FIELDS = {each.name: each for each in fields(Settings)}
_IN_ANY_CASE = ("optimizer", "canvas", "resize", "main", "modality", "freeze", "unlabelled")
_THERMAL_TYPES: dict[str, Any] = {each.name: each.type for each in fields(ThermalMapping)}


def _thermal(value: Any) -> dict[str, Any]:
    if isinstance(value, ThermalMapping):
        return asdict(value)
    try:
        return {key: TypeAdapter(_THERMAL_TYPES[key]).validate_python(item) for key, item in value.items()}
    except (AttributeError, KeyError, ValidationError):
        raise InputError(
            f"thermal must be a ThermalMapping, or a map with any of {', '.join(_THERMAL_TYPES)}."
        ) from None


def _value(name: str, value: Any) -> Any:
    if name == "thermal":
        return _thermal(value)
    if name == "pair_by":
        return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]
    if isinstance(value, list | tuple | dict):
        raise InputError(f"{name} is a {type(value).__name__}. Give one value.")
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name in _IN_ANY_CASE:
        value = str(value).lower()

    kind = _FIELDS[name].type
    limits = _FIELDS[name].metadata
    if isinstance(value, str) and kind in (str | None, str | Rig | None):
        return value  # pydantic refuses a path that is not UTF-8
    annotated: Any = Annotated[kind, Field(**limits)]
    try:
        return TypeAdapter(annotated, config=_CONFIG).validate_python(value)
    except ValidationError as error:
        remedy = error.errors()[0]["msg"]
        if limits:
            number = "whole number" if kind in (int, int | None) else "number"
            remedy = f"Give a {number} from {limits['ge']} to {limits['le']}"
        raise InputError(f"{name} is {value!r:.60}. {remedy}.") from None


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None."""
    check_names(given)
    return {name: _value(name, value) for name, value in given.items() if value is not None}
