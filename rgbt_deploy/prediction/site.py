"""The YAML file that names each of a site's rigs, with its sources and options."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rgbt_deploy.data.text import read_yaml
from rgbt_deploy.errors import InputError
from rgbt_deploy.files import check_version
from rgbt_deploy.typos import advice

SITE_VERSION = 1
MAX_CAMERAS = 256
_NAME = re.compile(r"\w([\w .-]{0,62}\w)?")  # it names a folder too
_FORM = "Write `cameras:`, and below it lines like `  north: {rgb: 'rtsp://host/1', ir: 'rtsp://host/2'}`"


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _flag(value: Any) -> bool:
    return {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}[_text(value).lower()]


def _number(value: Any) -> float:
    return float(_text(value).replace(".inf", "inf"))


def _whole(value: Any) -> int:
    return int(_text(value).removesuffix(".0"))


def _several(read: Callable[[Any], Any]) -> Callable[[Any], tuple]:
    return lambda value: tuple(map(read, value.replace(",", " ").split() if isinstance(value, str) else list(value)))


_KEYS: dict[str, tuple[Callable[[Any], Any], str]] = {  # how each is read, and what it should be
    **dict.fromkeys(("rgb", "ir", "rig"), (_text, "one text")),
    **dict.fromkeys(("tolerance", "offset", "timeout", "rgb_rate", "ir_rate"), (_number, "a number, like 0.5")),
    **dict.fromkeys(("check_frozen", "check_swap", "allow_missing", "invert"), (_flag, "true or false")),
    **dict.fromkeys(("rgb_size", "ir_size", "rgb_crop", "ir_crop"), (_several(_whole), "whole numbers in brackets")),
    "ir_bits": (_whole, "8 or 16"),
    "thermal_range": (_several(_number), "two numbers in brackets"),
    "pair_by": (lambda value: [value] if isinstance(value, str) else list(map(_text, value)), "two words, or a path"),
}


def _beside(file: Path, text: str) -> str:
    """A path is from the file's folder. Anything else stays as it is."""
    path = os.path.join(file.parent, text if "!" in text else text.replace("\\", "/"))  # noqa: PTH118
    return path if os.path.exists(path) and not text.isdecimal() else text  # noqa: PTH110 (Path raises on a pipeline)


def _camera(file: Path, name: str, given: Any) -> dict[str, Any]:
    if not _NAME.fullmatch(name):
        raise InputError(f"{file}: {name[:70]!r} cannot name a rig. Use up to 64 letters, digits, spaces and dashes.")
    if not (isinstance(given, dict) and {"rgb", "ir"} & {key.lower() for key in given}):
        raise InputError(f"{file}: {name} has no rgb or ir. {_FORM}.")
    options = {}
    for written, value in given.items():
        key = written.lower().replace("-", "_")
        if key not in _KEYS:
            raise InputError(f"{file}: {name} has the unknown key {written!r}. {advice(key, list(_KEYS))}")
        read, form = _KEYS[key]
        try:
            if value not in ("", "null", "~"):
                options[key] = read(value)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{file}: {written} of {name} must be {form}.") from None

    for key in options.keys() & {"rgb", "ir", "rig"}:
        options[key] = _beside(file, options[key])
    if len(options.get("pair_by", ())) == 1:
        options["pair_by"] = [_beside(file, options["pair_by"][0])]
    thermal = {key: options.pop(key) for key in ("invert", "ir_bits") if key in options}
    if "thermal_range" in options:
        if len(options["thermal_range"]) != 2:
            raise InputError(f"{file}: thermal_range of {name} must be two numbers in brackets.")
        low, high = options.pop("thermal_range")
        thermal |= {"mode": "fixed", "low": low, "high": high}
    return {"rgb": None, "ir": None, **options, "thermal": thermal or None}


def read_site(file: Path) -> dict[str, dict[str, Any]]:
    """The arguments of `source_for`, by each rig's name."""
    content = read_yaml(file, InputError)
    version = str(content.pop("version", SITE_VERSION)).removesuffix(".0")
    try:
        check_version("site", int(version) if version.isdecimal() else version, SITE_VERSION)
    except ValueError as error:
        raise InputError(f"{file}: {error}") from error
    cameras = content["cameras"] if content.keys() == {"cameras"} else content
    if not (isinstance(cameras, dict) and 0 < len(cameras) <= MAX_CAMERAS) or (
        cameras is content and "cameras" in content
    ):
        raise InputError(f"{file} does not hold just a map of 1 to {MAX_CAMERAS} rigs. {_FORM}.")
    if len({name.casefold() for name in cameras}) < len(cameras):
        raise InputError(f"{file}: two rigs' names differ only in case. Rename one.")
    return {name: _camera(file, name, given) for name, given in cameras.items()}
