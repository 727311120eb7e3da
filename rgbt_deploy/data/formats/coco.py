"""COCO's JSON, with the forms that KAIST's benchmark, Roboflow and CVAT give it."""

import json
from typing import Any, NamedTuple

from rgbt_deploy.data.formats.base import KAIST_REGIONS, Labels, kaist_box, stated_size, turned
from rgbt_deploy.data.text import LARGE_FILE
from rgbt_deploy.errors import DataError
from rgbt_deploy.files import read_limited
from rgbt_deploy.tasks.labels import Box, as_numbers


class Coco(NamedTuple):
    class_names: list[str]  # in the order of their ids
    by_image: dict[str, Labels]  # by its file's name


def _content(file: str) -> dict[str, Any] | None:
    data = read_limited(file, LARGE_FILE)
    if b'"images"' not in data and b'"annotations"' not in data:
        return None
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {error}. Export it again, or move it away.") from error
    return content if isinstance(content, dict) and "images" in content and "annotations" in content else None


def _name(category: dict[str, Any], file: str) -> str:
    if category["name"] in (None, ""):
        raise DataError(f"{file}: a category has no name. Classes are matched by name, so give it one.")
    return str(category["name"]).strip()


def _class_names(content: dict[str, Any], file: str, kaist: bool) -> list[str]:
    """Without the heading that Roboflow puts above the classes, as a category of its own that no object has."""
    categories = sorted(content["categories"], key=lambda category: category["id"])
    if categories and categories[0].get("supercategory") == "none":
        first, *others = categories
        is_heading = others and all(other.get("supercategory") == first["name"] for other in others)
        if is_heading and all(item.get("category_id") != first["id"] for item in content["annotations"]):
            categories = others
    names = [_name(category, file) for category in categories]
    return [name for name in names if not (kaist and name in KAIST_REGIONS)]


def _box(item: dict[str, Any], category: dict[str, Any], file: str, where: str, kaist: bool) -> Box:
    x, y, width, height = as_numbers(item["bbox"], file, where)
    attributes = item.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else 0
    extras = [item.get("iscrowd"), item.get("ignore"), rotation, kaist and item.get("occlusion")]
    crowd, ignore, degrees, occlusion = as_numbers([value or 0 for value in extras], file, where)
    name = _name(category, file)
    if kaist:
        return kaist_box(name, [x, y, width, height, occlusion], where, bool(ignore))._replace(record=(item, category))
    return turned(
        Box(x, y, x + width, y + height, name, where, bool(crowd or ignore), record=(item, category)), degrees
    )


def read_coco(file: str) -> Coco | None:
    """None if it is other JSON."""
    content = _content(file)
    if content is None:
        return None
    where = "images"
    try:
        kaist = any("im_name" in image for image in content["images"][:1])
        by_id = {}
        by_name = {}
        for image in content["images"]:
            name = (f"{image['im_name']}.jpg" if kaist else image["file_name"]).replace("\\", "/")
            if image["id"] in by_id or name in by_name:
                raise DataError(f"{file}: the image {name} or its id {image['id']} comes twice. List each once.")
            size = stated_size(image.get("height"), image.get("width"), file, f"image {name}")
            by_id[image["id"]] = by_name[name] = Labels(file, [], size=size)

        where = "categories"
        categories = {category["id"]: category for category in content["categories"]}
        class_names = _class_names(content, file, kaist)
        for number, item in enumerate(content["annotations"], 1):
            where = f"annotation {number}"
            by_id[item["image_id"]].boxes.append(_box(item, categories[item["category_id"]], file, where, kaist))
        return Coco(class_names, by_name)
    except KeyError as error:
        raise DataError(f"{file}, {where}: the key or id {error} is missing. Export it again as COCO.") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{file}, {where}: it is not in COCO's form ({error}). Export it again as COCO.") from error
