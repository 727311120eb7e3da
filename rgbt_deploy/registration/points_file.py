"""The table of matched points, as an editor or a spreadsheet saves it."""

import csv
import re
from dataclasses import dataclass

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import Limit, PathLike, read_limited
from rgbt_deploy.spec.rig import MAX_TEXT_BYTES

COLUMNS = ("rgb_x", "rgb_y", "ir_x", "ir_y")
_HEADING = {"rgb": r"rgb|vis|visible|colou?r", "ir": r"ir|thermal|infrared|lwir"}
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A and #REF! are faults, not comments
_FORM = f"Write one point a line as {', '.join(COLUMNS)}, in a UTF-8 text or CSV file."


@dataclass(frozen=True)
class Points:
    table: np.ndarray  # (N, 4), in the order of COLUMNS
    names: list[str]  # what to call each in a message
    source: str


def _cells(line: str) -> list[str]:
    """A comma is a decimal mark where something else divides the line."""
    delimiter = next((mark for mark in ";\t|" if mark in line.strip()), ",")
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    spaced = all(_NUMBER.fullmatch(word) and word[-1] != "," for word in line.split())
    return line.split() if len(cells) == 1 or (delimiter == "," and spaced and len(line.split()) >= 4) else cells


def _column(cell: str) -> str | None:
    name = re.sub(r"\(.*\)|[^a-z]", "", cell.lower())
    for sensor, words in _HEADING.items():
        if found := re.fullmatch(rf"(?:{words})([xy])|([xy])(?:{words})", name):
            return f"{sensor}_{found[1] or found[2]}"
    return None


def read_points(path: PathLike) -> Points:
    """A heading, if there is one, gives the order of the columns, and other columns are then ignored."""
    text = read_limited(path, Limit(MAX_TEXT_BYTES, "a points file")).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. {_FORM}")
    order: list[int] | None = None
    rows: list[list[float]] = []
    names = []
    for number, line in enumerate(text.splitlines(), 1):
        where = f"{path}, line {number}"
        comment = _COMMENT.match(line)
        try:
            cells = _cells(line.lstrip(" #") if comment else re.sub(r"\s#\s.*", "", line))
        except csv.Error as error:
            raise InputError(f"{where}: {error}. {_FORM}") from error
        columns = [_column(cell) for cell in cells]
        filled = [cell for cell in cells if cell]
        if all(columns.count(name) == 1 for name in COLUMNS):
            order = [columns.index(name) for name in COLUMNS]
            continue
        if comment or not filled:
            continue
        if not (rows or order) and sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) < 3:
            if any(columns) or sum(bool(re.search(r"(?i)(\b|_)[xyuv](\b|[_0-9])", cell)) for cell in filled) >= 4:
                raise InputError(f"{where}: the heading {line.strip()[:80]!r} does not name the four columns. {_FORM}")
            continue  # a title
        values = [cells[index] for index in order if index < len(cells)] if order else filled
        if len(values) != 4 or not all(map(_NUMBER.fullmatch, values)):
            raise InputError(f"{where}: expected four numbers, found {line.strip()[:80]!r}. {_FORM}")
        rows.append([float(value.replace(",", ".")) for value in values])
        names.append(f"line {number}")
    return Points(np.array(rows).reshape(-1, 4), names, str(path))
