"""The dataset that `label` writes. A label file is a draft for as long as it equals its copy in drafts/."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from rgbt_deploy.data.classes import match_classes
from rgbt_deploy.data.config import read_config
from rgbt_deploy.errors import InputError
from rgbt_deploy.files import write_bytes
from rgbt_deploy.frames.names import natural_order
from rgbt_deploy.spec.model import ModelSpec
from rgbt_deploy.spec.rig import Rig, as_rig
from rgbt_deploy.tasks.rows import BOX, LABEL_CLASS, is_region

UNSURE = "unsure"  # the class of a doubtful box, which data.yaml makes an ignore region
Encoded = tuple[bytes, str]  # a frame's file, and its suffix


class DraftFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.data = root / "data.yaml"
        self.visible = root / "images/visible"
        self.thermal = root / "images/infrared"
        self.labels = root / "labels/visible"
        self.drafts = root / "drafts"
        self.review_order: list[str] = []
        self._config = read_config(self.data) if self.data.is_file() else None
        self.names = list(self._config.names or ()) if self._config else []  # empty until the dataset is made

        is_ours = self._config and self._config.model_labels and UNSURE in self.names
        files = (path for path in root.rglob("*") if path.is_file() and not path.name.startswith("."))
        if not is_ours and (root.is_file() or any(files)):
            raise InputError(f"{root} holds files that rgbt-label did not write. Pass a new or empty folder as output.")

    def check(self, spec: ModelSpec, class_names: Sequence[str]) -> None:
        """Refuse to add what would not fit the pairs that are there."""
        if self._config is None:
            return
        if as_rig(self._config.rig) != spec.rig:
            raise InputError(f"{self.root} was made with another rig, and a dataset has one. Pass another output.")
        if None in match_classes(class_names, self.names) or len(class_names) != len(self.names) - 1:
            theirs = ", ".join(name for name in self.names if name != UNSURE)
            raise InputError(
                f"{self.root} has the classes {theirs}, but these drafts would have {', '.join(class_names)}. "
                "Pass the same classes, or another output."
            )

    def create(self, spec: ModelSpec, class_names: Sequence[str], model: str) -> None:
        """Write the settings, unless they are there: someone may have edited them."""
        if self.names:
            return
        self.names = [*class_names, UNSURE]
        settings = {
            "train": "images/visible",
            "train_ir": "images/infrared",
            "labels": "labels",
            "labels_on": "visible",
            "names": dict(enumerate(self.names)),
            "ignore": [UNSURE],
            "unlabelled": "skip",
            "model_labels": "drafts",
            "check_swap": False,  # the source has checked, or was told not to
        }
        if spec.rig:
            settings["rig"] = "rig.json" if isinstance(spec.rig, Rig) else spec.rig
        for folder in (self.visible, self.thermal, self.labels, self.drafts):
            folder.mkdir(parents=True, exist_ok=True)
        heading = f"# Model-labelled by {model!a}, licence {spec.origin.licence!a}.\n"
        if isinstance(spec.rig, Rig):
            spec.rig.save(self.root / "rig.json")
        write_bytes(self.labels / "classes.txt", "".join(f"{name}\n" for name in self.names).encode())
        write_bytes(self.data, (heading + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)).encode())

    def store(self, stem: str, rgb: Encoded, ir: Encoded) -> str:
        """The pair's name here. Recordings often share names, so other frames of that name get a number before it."""
        for number in itertools.count(1):
            name = stem if number == 1 else f"{number}-{stem}"
            files = {self.visible / f"{name}{rgb[1]}": rgb[0], self.thermal / f"{name}{ir[1]}": ir[0]}
            same = [file.read_bytes() == data for file, data in files.items() if file.exists()]
            known = (self.drafts / f"{name}.txt").exists() or (self.labels / f"{name}.txt").exists()
            if name != "classes" and all(same) and (len(same) == 2 or not known):
                break
        for file, data in files.items():
            if not file.exists():
                write_bytes(file, data)
        return name

    def _draft(self, name: str) -> bytes | None:
        """The pair's labels, if they are still a draft."""
        labels, draft = (folder / f"{name}.txt" for folder in (self.labels, self.drafts))
        if labels.is_file() and draft.is_file() and (text := labels.read_bytes()) == draft.read_bytes():
            return text
        return None

    def is_edited(self, name: str) -> bool:
        """Removing the label file is an edit too: some tools do so with its last box."""
        known = any((folder / f"{name}.txt").exists() for folder in (self.labels, self.drafts))
        return known and self._draft(name) is None

    def write_draft(self, name: str, labels: np.ndarray, class_names: Sequence[str], size: Sequence[int]) -> list[str]:
        """Returns each box's class. `labels` are rows with ids of `class_names`, in a visible frame of this size."""
        names = [UNSURE if is_region(row) else class_names[int(row[LABEL_CLASS])] for row in labels]
        numbers = dict(zip(dict.fromkeys(names), match_classes(list(dict.fromkeys(names)), self.names)))
        height, width = size
        lines = []
        for own, (x1, y1, x2, y2) in zip(names, labels[:, BOX] / (width, height, width, height)):
            lines.append(f"{numbers[own]} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n")
        for folder in (self.drafts, self.labels):
            write_bytes(folder / f"{name}.txt", "".join(lines).encode())
        return names

    def write_review(self) -> None:
        """List the pairs that are still drafts, those with the most doubtful boxes first."""
        if not self.names:
            return
        unsure = f"{self.names.index(UNSURE)} ".encode()
        worth = {}
        for file in sorted(self.drafts.glob("*.txt"), key=lambda file: natural_order(file.name)):
            if (text := self._draft(file.stem)) is not None:
                lines = text.splitlines()
                worth[file.stem] = sum(line.startswith(unsure) for line in lines), len(lines)
        self.review_order = sorted(worth, key=lambda name: worth[name], reverse=True)
        listed = "".join(f"{name}\n" for name in self.review_order)
        write_bytes(self.root / "review.txt", listed.encode(errors="surrogateescape"))
