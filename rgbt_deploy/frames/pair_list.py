"""A list of which frames pair: a CSV file, or a JSON map from visible to thermal names, as FLIR ADAS v2 has."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

from rgbt_deploy.errors import DataError
from rgbt_deploy.files import Limit, read_text
from rgbt_deploy.frames.images import IMAGE_SUFFIXES
from rgbt_deploy.frames.names import Words, suffix

ADAS_MAP = "rgb_to_thermal_vid_map.json"
_LIMIT = Limit(1 << 29, "a list of pairs", DataError)
_FORM = "Write one pair a line, like `visible/1.jpg,thermal/7.png`"


class Row(NamedTuple):
    rgb: str
    ir: str
    where: str  # in the file


def _from_map(text: str, path: Path) -> list[Row]:
    try:
        entries = json.loads(text, object_pairs_hook=tuple)  # which keeps a name that comes twice
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}. Save it again.") from error
    if not (isinstance(entries, tuple) and all(isinstance(ir, str) for _, ir in entries)):
        raise DataError(f'{path} is not a map from visible to thermal frames, like {{"1.jpg": "7.png"}}.')
    return [Row(rgb, ir, f"entry {number}") for number, (rgb, ir) in enumerate(entries, 1)]


def _columns(heading: list[str], path: Path) -> tuple[int, int]:
    named = [set(Words().sensors(cell)) for cell in heading]
    if named.count({"rgb"}) == 1 and named.count({"ir"}) == 1:
        return named.index({"rgb"}), named.index({"ir"})
    raise DataError(
        f"{path}: its first line, {', '.join(heading)[:80]!r}, is neither two images' names nor a heading with one "
        f"column named visible and one named thermal. {_FORM}."
    )


def _is_image(cell: str) -> bool:
    return suffix(cell) in IMAGE_SUFFIXES


def _from_table(text: str, path: Path) -> list[Row]:
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(",;\t ")]
    lines = [(number, line) for number, line in lines if not line.startswith("# ")]
    delimiter = max("\t;,", key=lines[0][1].strip().count) if lines else ","
    columns = None
    rows: list[Row] = []
    for number, line in lines:
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        except csv.Error as error:
            raise DataError(f"{path}, line {number}: {error}. {_FORM}.") from error
        if not (rows or columns or any(map(_is_image, cells))):
            is_title = sum(map(bool, cells)) == 1
            columns = None if is_title else _columns(cells, path)
            continue
        names = [cells[index] for index in columns if index < len(cells)] if columns else list(filter(None, cells))
        if len(names) != 2 or not all(map(_is_image, names)):
            raise DataError(f"{path}, line {number}: expected two images' names, but found {line[:80]!r}. {_FORM}.")
        rows.append(Row(names[0], names[1], f"line {number}"))
    return rows


def read_pair_list(path: Path) -> list[Row]:
    """Without a heading, the visible frame comes first."""
    text = read_text(path, _LIMIT)
    rows = _from_map(text, path) if path.suffix.lower() == ".json" else _from_table(text, path)
    if not rows:
        raise DataError(f"{path} lists no pairs. {_FORM}.")
    return rows
