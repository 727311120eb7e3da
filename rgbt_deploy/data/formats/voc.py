"""Pascal VOC's XML, with the forms that KAIST, DroneVehicle and CVAT give it."""

import re
from xml.etree import ElementTree

from rgbt_deploy.data.formats.base import Labels, kaist_box, stated_size, turned, upright_box
from rgbt_deploy.data.text import SMALL_FILE
from rgbt_deploy.errors import DataError
from rgbt_deploy.files import read_limited
from rgbt_deploy.spec.model import Keypoints
from rgbt_deploy.tasks.labels import Box, as_numbers

_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["']([\w-]+)""")
_WIDER_ENCODINGS = {"gb2312": "gb18030", "gbk": "gb18030"}  # Windows writes more than it declares
_DRONE_VEHICLE_NAMES = {
    "feright_car": "freight car",
    "feright car": "freight car",
    "feright": "freight car",
    "truvk": "truck",
}


def _root(file: str) -> ElementTree.Element:
    data = read_limited(file, SMALL_FILE)
    declared = _DECLARED_ENCODING.match(data)
    encoding = declared[1].decode().lower() if declared else "utf-8"
    try:
        # The parser itself knows no encoding of several bytes but Unicode's.
        text = data if encoding.startswith("utf") else data.decode(_WIDER_ENCODINGS.get(encoding, encoding))
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(
            f"{file} is not valid XML: {error}. Save it again from the labelling tool, as UTF-8."
        ) from error


def _polygon_box(polygon: ElementTree.Element, name: str, file: str, where: str) -> Box:
    xs, ys = ([part.text for part in polygon.iter() if re.fullmatch(rf"{axis}\d*", part.tag)] for axis in "xy")
    if len(xs) != len(ys) or len(xs) < 3:
        raise DataError(f"{file}, {where}: its <polygon> is not three or more pairs of x and y. Correct or remove it.")
    return upright_box(as_numbers([value for corner in zip(xs, ys) for value in corner], file, where), name, where)


def _object(item: ElementTree.Element, file: str, where: str) -> Box | None:
    """None if it is only a point, or has DroneVehicle's mark for no class."""
    name = (item.findtext("name") or "").strip()
    name = _DRONE_VEHICLE_NAMES.get(name, name)
    difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
    box = item.find("bndbox")
    polygon = item.find("polygon")
    if name == "*" or (box is None and polygon is None and item.find("point") is not None):
        return None
    if name and box is None and polygon is not None:
        return _polygon_box(polygon, name, file, where)._replace(ignored=difficult)
    if not name or box is None:
        raise DataError(f"{file}, {where}: it lacks a <name> or a <bndbox>. Add it, or remove the object.")

    if box.find("w") is not None:
        values = [*map(box.findtext, "xywh"), item.findtext("occlusion") or 0]
        return kaist_box(name, as_numbers(values, file, where), where, difficult)
    values = [box.findtext(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    values.append(item.findtext("attributes/attribute[name='rotation']/value") or 0)
    x1, y1, x2, y2, degrees = as_numbers(values, file, where)
    corners = () if polygon is None else _polygon_box(polygon, name, file, where).corners
    return turned(Box(x1, y1, x2, y2, name, where, difficult, corners=corners), degrees)


def read_voc(file: str, keypoints: Keypoints | None) -> Labels:
    root = _root(file)
    if root.tag != "annotation":
        raise DataError(f"{file} starts with <{root.tag}>, but Pascal VOC labels start with <annotation>.")
    objects = [_object(item, file, f"object {number}") for number, item in enumerate(root.findall("object"), 1)]
    boxes = [box for box in objects if box]
    size = stated_size(root.findtext("size/height"), root.findtext("size/width"), file, "size")
    return Labels(file, boxes, size=size, boxless=len(objects) - len(boxes))
