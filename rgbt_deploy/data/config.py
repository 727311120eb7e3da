"""data.yaml: where a dataset's parts are, and what cannot be seen from its files."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rgbt_deploy.data.text import read_yaml
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.frames.pairing import Words
from rgbt_deploy.spec.model import MAX_CLASSES, Keypoints
from rgbt_deploy.spec.rig import SAME_VIEW
from rgbt_deploy.typos import likely_meant

SPLITS = ("train", "val", "test")
CAMERAS = {"visible": "rgb", "rgb": "rgb", "thermal": "ir", "ir": "ir"}
_ALIASES = {"valid": "val", "validation": "val", "pairs_rgb_ir": "pairs"}
_KEYS = ("path", *SPLITS, *(f"{split}_ir" for split in SPLITS), "names", "nc", "pairs", "labels", "labels_on", "rig")
_KEYS += ("ignore", "skip", "kpt_shape", "flip_idx", "check_swap")


@dataclass
class Config:
    file: Path  # the data.yaml, or the folder if there is none
    root: Path
    entries: dict[str, list[Path]] = field(default_factory=dict)  # folders and lists of frames, by split
    thermal: dict[str, list[Path]] = field(default_factory=dict)  # the folders that go with those
    words: Words = field(default_factory=Words)
    names: list[str] | None = None
    labels: list[Path] = field(default_factory=list)
    labels_on: str | None = None
    rig: str | None = None
    ignore: list[str] = field(default_factory=list)  # classes whose boxes are ignore regions
    skip: list[str] = field(default_factory=list)  # classes that are background
    keypoints: Keypoints | None = None
    check_swap: bool = True
    other_keys: list[str] = field(default_factory=list)


def as_camera(value: object) -> str:
    if str(value).lower() not in CAMERAS:
        raise DataError(f"labels_on is {value!r}. Say visible or thermal: the camera that the labels were drawn on.")
    return CAMERAS[str(value).lower()]


def existing_path(text: str, bases: list[Path], what: str) -> Path:
    """An existing path, as it is written on any system, below the first base that has it."""
    tried = []
    try:
        given = Path(text.replace("\\", "/")).expanduser()
        for base in bases:
            path = Path(os.path.normpath(base.absolute() / given))
            tried.append(path)
            if path.exists():
                return path
    except (OSError, RuntimeError):
        pass
    raise DataError(f"{what} is {text!r}, but there is no {tried[0] if tried else 'such path'}. Correct the path.")


def _texts(content: dict[str, Any], key: str, file: Path) -> list[str]:
    values = content.get(key, [])
    values = values if isinstance(values, list) else [values]
    if not all(isinstance(value, str) and value.strip() for value in values):
        raise DataError(f"{file}: {key} must be a text or a list of texts. Write it like `{key}: [a, b]`.")
    return [value.strip() for value in values]


def _names(content: dict[str, Any], file: Path) -> list[str] | None:
    given = content.get("names")
    if isinstance(given, dict):
        by_id = {key.removesuffix(".0"): name for key, name in given.items()}
        if by_id.keys() != set(map(str, range(len(given)))):
            raise DataError(
                f"{file}: names has the ids {', '.join(list(given)[:20])}. Number them from 0, without gaps."
            )
        given = [by_id[str(index)] for index in range(len(given))]
    elif isinstance(given, str) and "," in given:
        raise DataError(f"{file}: names is one text with commas. Put it in brackets: `names: [{given}]`.")
    names = _texts({"names": given or []}, "names", file)
    if len(names) > MAX_CLASSES or len(set(names)) < len(names):
        raise DataError(f"{file}: names must be different from each other, and at most {MAX_CLASSES}.")
    if names and (count := _texts(content, "nc", file)) not in ([], [str(len(names))], [f"{len(names)}.0"]):
        raise DataError(f"{file}: nc is {count[0]}, but names has {len(names)}. Correct one, or leave out nc.")
    return names or None


def _keypoints(content: dict[str, Any], file: Path) -> Keypoints | None:
    shape, flip = (
        [text.removesuffix(".0") for text in _texts(content, key, file)] for key in ("kpt_shape", "flip_idx")
    )
    if not (shape or flip):
        return None
    if len(shape) != 2 or not all(text.isdecimal() and len(text) < 9 for text in shape + flip):
        raise DataError(f"{file}: write whole numbers in brackets, like `kpt_shape: [3, 3]` and `flip_idx: [0, 2, 1]`.")
    try:
        return Keypoints(int(shape[0]), int(shape[1]), tuple(map(int, flip)) or None)
    except InputError as error:
        raise DataError(f"{file}: {error}") from error


def read_config(data: Path) -> Config:
    if data.is_dir():
        if not (found := sorted(data.glob("[Dd][Aa][Tt][Aa].[Yy]*[Ll]"))):  # data.yaml or data.yml, in any case
            return Config(data, data)
        data = found[0]
    content: dict[str, Any] = {}
    for written, value in read_yaml(data).items():
        key = _ALIASES.get(written.lower(), written.lower())
        if content.setdefault(key, value) != value:
            raise DataError(f"{data}: {written} is another name for {key}, which is given too. Keep one.")
    for key in content.keys() - _KEYS:  # other tools add keys of their own, so only a likely typo is an error
        if meant := likely_meant(key, _KEYS):
            raise DataError(f"{data}: there is no key {key}. Write {meant}, or remove it.")

    def paths(key: str, bases: list[Path]) -> list[Path]:
        return [existing_path(text, bases, f"{data}: {key}") for text in _texts(content, key, data)]

    root = (paths("path", [data.parent, Path()]) or [data.parent])[0]
    config = Config(data, root, names=_names(content, data), labels=paths("labels", [root]))
    config.ignore = _texts(content, "ignore", data)
    config.skip = _texts(content, "skip", data)
    config.keypoints = _keypoints(content, data)
    config.other_keys = sorted(content.keys() - _KEYS)
    config.check_swap = str(content.get("check_swap")).lower() not in ("false", "no", "off")
    for split in SPLITS:
        entries = paths(split, [root])
        thermal = paths(f"{split}_ir", [root])
        if thermal and (len(thermal) != len(entries) or not all(map(Path.is_dir, entries + thermal))):
            raise DataError(f"{data}: {split}_ir must name one folder for each folder of {split}.")
        if entries:
            config.entries[split] = entries
            config.thermal[split] = thermal
    if words := _texts(content, "pairs", data):
        if len({word.lower() for word in words}) != 2 or len(words) != 2 or any(config.thermal.values()):
            raise DataError(f"{data}: pairs needs two different words, like [visible, infrared], and no *_ir keys.")
        config.words = Words([words[0].strip("-_/")], [words[1].strip("-_/")])
    if "labels_on" in content:
        config.labels_on = as_camera(" ".join(_texts(content, "labels_on", data)))
    if "rig" in content:
        config.rig = SAME_VIEW if content["rig"] == SAME_VIEW else "".join(map(str, paths("rig", [data.parent, root])))
    return config
