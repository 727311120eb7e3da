"""The label formats, and the labelling tools' own, which we know only so as to name the export to choose."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rgbt_deploy.data.formats.base import Labels
from rgbt_deploy.data.formats.rows import read_rows
from rgbt_deploy.data.formats.voc import read_voc
from rgbt_deploy.frames.names import suffix
from rgbt_deploy.spec.model import Keypoints

# By suffix. A COCO file holds many frames' labels, and is read as the dataset is indexed.
OF_ONE_FRAME: dict[str, Callable[[str, Keypoints | None], Labels]] = {".txt": read_rows, ".xml": read_voc}

_FROM_CVAT = "Export it from CVAT as COCO 1.0, PASCAL VOC 1.1 or YOLO 1.1"
_FROM_ROBOFLOW = "Export it as YOLOv8, COCO or Pascal VOC"
_NOT_READ = (  # the suffix, what the file's start holds, its name, and what to do
    (".xml", rb"<annotations>", "CVAT's own XML", _FROM_CVAT),
    (".json", rb'"items"\s*:|"label"\s*:\s*\{\s*"labels"', "Datumaro's JSON", _FROM_CVAT),
    (".json", rb'"z_order"\s*:', "a CVAT backup", _FROM_CVAT),
    (".json", rb'"coordinates"\s*:\s*\{', "CreateML's JSON", _FROM_ROBOFLOW),
    (".json", rb'"shapes"\s*:', "LabelMe's JSON", "Convert it to COCO, Pascal VOC or YOLO"),
    (".json", rb'"from_name"|"rectanglelabels"', "Label Studio's own JSON", "Export it as YOLO, COCO or Pascal VOC"),
    (".csv", rb"rectanglelabels", "Label Studio's CSV", "Export it as YOLO, COCO or Pascal VOC"),
    (".csv", rb"^filename,width,height,class|^[^,]+\.\w+(,\d+){4},", "a CSV table of boxes", _FROM_ROBOFLOW),
    (".txt", rb"^\S+\.\w+ \d+(,\d+){4}", "a Keras list of boxes", _FROM_ROBOFLOW),
)
_LOOKED_AT = 200  # files
_START = 1 << 16  # bytes


def unread_format(files: Iterable[str]) -> str | None:
    """What to say of the first of the files that holds labels in a format that we do not read."""
    suffixes = {row[0] for row in _NOT_READ}
    for file in islice((file for file in files if suffix(file) in suffixes), _LOOKED_AT):
        with suppress(OSError), Path(file).open("rb") as opened:
            start = opened.read(_START)
            for ending, pattern, name, advice in _NOT_READ:
                if suffix(file) == ending and re.search(pattern, start):
                    return f"{file} is {name}, which is not read. {advice}."
    return None
