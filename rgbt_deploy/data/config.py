"""data.yaml: where a dataset's parts are, and what cannot be seen from its files."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rgbt_deploy.data.paths import base_of, existing_path, joined, not_found, project_folders
from rgbt_deploy.data.text import read_yaml
from rgbt_deploy.errors import DataError, InputError
from rgbt_deploy.frames.names import THERMAL, VISIBLE, Words
from rgbt_deploy.frames.pair_list import ADAS_MAP
from rgbt_deploy.frames.pairing import Pairing, pairing_by
from rgbt_deploy.spec.model import MAX_CLASSES, Keypoints
from rgbt_deploy.spec.rig import SAME_VIEW
from rgbt_deploy.typos import likely_meant

SPLITS = ("train", "val", "test")
CAMERAS = {"visible": "rgb", "rgb": "rgb", "thermal": "ir", "ir": "ir"}
_ALIASES = {"pairs_rgb_ir": "pairs", "pair_by": "pairs"}
_SPLIT_WORDS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_SPLIT_KEYS = (*SPLITS, *(f"{split}_ir" for split in SPLITS))
_KEYS = ("path", *_SPLIT_KEYS, "names", "nc", "pairs", "labels", "labels_on", "rig")
_KEYS += ("ignore", "skip", "kpt_shape", "flip_idx", "check_swap", "unlabelled", "model_labels")


@dataclass
class Config:
    file: Path  # the data.yaml, or the folder if there is none
    root: Path
    entries: dict[str, list[Path]] = field(default_factory=dict)  # folders and lists of frames, by split
    thermal: dict[str, list[Path]] = field(default_factory=dict)  # those that go with them, if they are stated
    absent: dict[str, DataError] = field(default_factory=dict)  # splits whose paths lead nowhere
    pairing: Pairing = field(default_factory=Pairing)
    names: list[str] | None = None
    labels: list[Path] = field(default_factory=list)
    labels_on: str | None = None
    rig: str | None = None
    ignore: list[str] = field(default_factory=list)  # classes whose boxes are ignore regions
    skip: list[str] = field(default_factory=list)  # classes that are background
    unlabelled: str | None = None  # what becomes of a pair with no label file; None leaves it to the format
    model_labels: Path | None = None  # a folder with the labels as a model drafted them
    keypoints: Keypoints | None = None
    check_swap: bool = True
    other_keys: list[str] = field(default_factory=list)

    @property
    def words(self) -> Words:
        return self.pairing.words


def as_camera(value: object) -> str:
    if str(value).lower() not in CAMERAS:
        raise DataError(f"labels_on is {value!r}. Say visible or thermal: the camera that the labels were drawn on.")
    return CAMERAS[str(value).lower()]


def as_fate(value: object) -> str:
    if str(value).lower() not in ("skip", "background"):
        raise DataError(f"unlabelled is {value!r}. Say skip or background: what becomes of a pair with no label file.")
    return str(value).lower()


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


def _own_key(written: str) -> str:
    """Ours for another project's key. They put a split and a sensor in either order, or number the thermal one."""
    key = written.lower()
    words = re.split(r"[-_]|(?=2$)", key)
    splits = [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]
    others = [word for word in words if word not in _SPLIT_WORDS]
    if len(splits) == 1 and len(others) <= 1:
        if not others or others[0] in VISIBLE:
            return splits[0]
        if others[0] in (*THERMAL, "2"):
            return f"{splits[0]}_ir"
    return _ALIASES.get(key, key)


def _content(file: Path) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for written, value in read_yaml(file).items():
        key = _own_key(written)
        if content.setdefault(key, value) != value:
            raise DataError(f"{file}: {written} is another name for {key}, which is given too. Keep one.")
    for key in content.keys() - _KEYS:  # other tools add keys of their own, so only a likely typo is an error
        if meant := likely_meant(key, _KEYS):
            raise DataError(f"{file}: there is no key {key}. Write {meant}, or remove it.")
    return content


def _root_and_splits(content: dict[str, Any], file: Path) -> tuple[Path, dict[str, list[str]]]:
    """The dataset's folder, and each split key's paths from there."""
    given = {key: _texts(content, key, file) for key in _SPLIT_KEYS}
    if stated := _texts(content, "path", file):
        return existing_path(stated[0], [file.parent, Path()], f"{file}: path", project_folders(file)), given

    def base(paths: dict[str, list[str]], projects: list[Path]) -> Path | None:
        texts = [text for texts in paths.values() for text in texts]
        return base_of(texts, [file.parent], projects, f"{file}: a split's path")

    # Roboflow writes ../train for ./train
    as_roboflow_means = {key: [text.removeprefix("../") for text in texts] for key, texts in given.items()}
    if ("roboflow" in content or not base(given, [])) and base(as_roboflow_means, []):
        return file.parent, as_roboflow_means
    return base(given, project_folders(file)) or file.parent, given


def _add_split(config: Config, split: str, visible: list[str], thermal: list[str]) -> None:
    if thermal and len(thermal) != len(visible):
        raise DataError(f"{config.file}: {split}_ir must name one folder or list for each of {split}.")
    for key, texts in ((split, visible), (f"{split}_ir", thermal)):
        for text in texts:
            if not base_of([text], [config.root], (), key):
                config.absent[split] = not_found(text, config.root, f"{config.file}: {key}")
                return
    if visible:
        config.entries[split] = [joined(config.root, text) for text in visible]
        config.thermal[split] = [joined(config.root, text) for text in thermal]


def _from_yaml(file: Path) -> Config:
    content = _content(file)
    root, splits = _root_and_splits(content, file)

    def paths(key: str, bases: list[Path]) -> list[Path]:
        return [existing_path(text, bases, f"{file}: {key}") for text in _texts(content, key, file)]

    config = Config(file, root, names=_names(content, file), labels=paths("labels", [root, file.parent]))
    config.ignore = _texts(content, "ignore", file)
    config.skip = _texts(content, "skip", file)
    config.keypoints = _keypoints(content, file)
    config.other_keys = sorted(content.keys() - _KEYS)
    config.check_swap = str(content.get("check_swap")).lower() not in ("false", "no", "off")
    for split in SPLITS:
        _add_split(config, split, splits[split], splits[f"{split}_ir"])
    if config.absent and not config.entries:
        raise next(iter(config.absent.values()))

    pairs = _texts(content, "pairs", file)
    try:
        config.pairing = pairing_by(paths("pairs", [root, file.parent]) if len(pairs) == 1 else pairs)
    except DataError as error:
        raise DataError(f"{file}: pairs needs two different words, or a file that lists them. {error}") from error
    if "labels_on" in content:
        config.labels_on = as_camera(" ".join(_texts(content, "labels_on", file)))
    if "unlabelled" in content:
        config.unlabelled = as_fate(" ".join(_texts(content, "unlabelled", file)))
    if folder := _texts(content, "model_labels", file):
        config.model_labels = joined(root, folder[0])  # it is removed once every pair has been checked
    if content.get("rig") == SAME_VIEW:
        config.rig = SAME_VIEW
    elif "rig" in content:
        config.rig = "".join(map(str, paths("rig", [file.parent, root])))
    return config


def read_config(data: Path) -> Config:
    """From a data.yaml, or a folder that may hold one."""
    files = sorted(data.glob("[Dd][Aa][Tt][Aa].[Yy]*[Ll]")) if data.is_dir() else [data]  # .yaml or .yml, in any case
    config = _from_yaml(files[0]) if files else Config(data, data)
    if not config.pairing.file and (config.root / ADAS_MAP).is_file():
        config.pairing = pairing_by(config.root / ADAS_MAP)
    return config
