"""The label formats: YOLO text, Pascal VOC, COCO, and KAIST's and VEDAI's own."""

import json
from typing import Any, NamedTuple
from xml.etree import ElementTree

from rgbt_deploy.data.text import LARGE_FILE, SMALL_FILE, read_lines
from rgbt_deploy.errors import DataError
from rgbt_deploy.files import read_limited
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.tasks.labels import Box, as_numbers, yolo_box

MAX_BOXES = 1000  # in one frame
KAIST_REGIONS = {"people", "person?", "person?a", "cyclist"}  # its benchmark counts these neither way
VEDAI_CLASSES = {
    1: "car", 2: "truck", 4: "tractor", 5: "camper", 7: "motorcycle", 8: "bus", 9: "van", 10: "other", 11: "pickup",
    23: "boat", 31: "plane",
}  # fmt: skip


class Labels(NamedTuple):
    """What one file says of one frame."""

    file: str
    boxes: list[Box]
    relative: bool = False  # in fractions of the frame, not pixels
    size: Size | None = None  # of the frame, if the file states it


def _sized(x: float, y: float, width: float, height: float, *rest: Any) -> Box:
    return Box(x, y, x + width, y + height, *rest)


def _kaist(name: str, numbers: list[float], where: str, ignored: bool) -> Box:
    x, y, width, height, occlusion = numbers[:5]
    region = name in KAIST_REGIONS
    return _sized(x, y, width, height, None if region else name, where, ignored or region, occlusion > 1)


def _bbgt(fields: list[str], file: str, where: str) -> Box:
    numbers = as_numbers(fields[1:], file, where)
    return _kaist(fields[0], numbers, where, numbers[9] != 0)


def _vedai(fields: list[str], file: str, where: str) -> Box:
    numbers = as_numbers(fields, file, where)
    xs = numbers[6:10]
    ys = numbers[10:]
    return Box(min(xs), min(ys), max(xs), max(ys), VEDAI_CLASSES.get(int(numbers[3]), "other"), where)


def _read_text(file: str) -> Labels:
    lines = read_lines(file)
    if lines and lines[0][1].startswith("% bbGt"):
        lines = lines[1:]
        count = 12
        parse = _bbgt
        form = "KAIST's `label x y w h occlusion` and 6 more"
    elif lines and len(lines[0][1].split()) == 14 and file.rpartition("/")[2][:-4].isdecimal():
        count = 14
        parse = _vedai
        form = "VEDAI's centre, angle, class, two flags and four corners"
    else:
        count = 5
        parse = yolo_box
        form = "`class x y width height`, or for polygons and keypoints use a -seg or -pose model"
    boxes = []
    for number, line in lines[: MAX_BOXES + 1]:
        if len(fields := line.split()) != count:
            raise DataError(
                f"{file}, line {number}: expected {count} values separated by spaces, but found {len(fields)} in "
                f"{line[:60]!r}. Write {form}."
            )
        boxes.append(parse(fields, file, f"line {number}"))
    return Labels(file, boxes, relative=parse is yolo_box)


def _stated_size(height: Any, width: Any, file: str, where: str) -> Size | None:
    height, width = map(round, as_numbers([height or 0, width or 0], file, where))
    return (height, width) if height and width else None


def _read_xml(file: str) -> Labels:
    try:
        root = ElementTree.fromstring(read_limited(file, SMALL_FILE))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{file} is not valid XML: {error}. Save it again from the labelling tool.") from error
    if root.tag != "annotation":
        raise DataError(f"{file} starts with <{root.tag}>, but Pascal VOC labels start with <annotation>.")
    boxes = []
    for number, item in enumerate(root.findall("object"), 1):
        where = f"object {number}"
        name = (item.findtext("name") or "").strip()
        box = item.find("bndbox")
        if not name or box is None:
            raise DataError(f"{file}, {where}: it lacks a <name> or a <bndbox>. Add it, or remove the object.")
        difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
        if box.find("w") is None:
            x1, y1, x2, y2 = as_numbers([box.findtext(tag) for tag in ("xmin", "ymin", "xmax", "ymax")], file, where)
            boxes.append(Box(x1, y1, x2, y2, name, where, difficult))
        else:
            values = [*map(box.findtext, "xywh"), item.findtext("occlusion") or 0]
            boxes.append(_kaist(name, as_numbers(values, file, where), where, difficult))
    return Labels(
        file, boxes, size=_stated_size(root.findtext("size/height"), root.findtext("size/width"), file, "size")
    )


def read_labels(file: str) -> Labels:
    """One frame's .txt or .xml file."""
    return _read_xml(file) if file[-4:].lower() == ".xml" else _read_text(file)


def read_coco(file: str) -> tuple[list[str], dict[str, Labels]] | None:
    """The class names in the order of their ids, and the labels by image file name. None if it is other JSON."""
    data = read_limited(file, LARGE_FILE)
    if b'"images"' not in data and b'"annotations"' not in data:
        return None
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {error}. Export it again, or move it away.") from error
    if not (isinstance(content, dict) and "images" in content and "annotations" in content):
        return None
    where = "categories"
    try:
        names = {category["id"]: str(category["name"]).strip() for category in content["categories"]}
        if any(category["name"] in (None, "") for category in content["categories"]):
            raise DataError(f"{file}: a category has no name. Classes are matched by name, so give it one.")
        categories = {category["id"]: category for category in content["categories"]}
        where = "images"
        images = {}
        by_name = {}
        for image in content["images"]:
            name = image["file_name"].replace("\\", "/")
            if image["id"] in images or name in by_name:
                raise DataError(f"{file}: the image {name} or its id {image['id']} comes twice. List each once.")
            size = _stated_size(image.get("height"), image.get("width"), file, f"image {name}")
            images[image["id"]] = by_name[name] = Labels(file, [], size=size)
        for number, item in enumerate(content["annotations"], 1):
            where = f"annotation {number}"
            x, y, width, height = as_numbers(item["bbox"], file, where)
            ignored = any(as_numbers([item.get("iscrowd") or 0, item.get("ignore") or 0], file, where))
            name = names[item["category_id"]]
            record = (item, categories[item["category_id"]])
            images[item["image_id"]].boxes.append(Box(x, y, x + width, y + height, name, where, ignored, record=record))
        return [names[key] for key in sorted(names)], by_name
    except KeyError as error:
        raise DataError(f"{file}, {where}: the key or id {error} is missing. Export it again as COCO.") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{file}, {where}: it is not in COCO's form ({error}). Export it again as COCO.") from error
