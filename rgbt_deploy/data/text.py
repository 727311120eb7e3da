"""Reading a dataset's text files within a limit on their size."""

from typing import Any

import yaml

from rgbt_deploy.errors import DataError, RGBTError
from rgbt_deploy.files import Limit, PathLike, read_limited, read_text

SMALL_FILE = Limit(1 << 20, "settings or one frame's labels", DataError)
LARGE_FILE = Limit(1 << 29, "a COCO file or a list of frames", DataError)


def read_lines(path: PathLike, limit: Limit = SMALL_FILE, of_names: bool = False) -> list[tuple[int, str]]:
    """The lines that are neither blank nor # comments, stripped, with their numbers.

    Where the lines are names, one may start with #, like `#1 pump`.
    """
    lines = read_text(path, limit).splitlines()
    kept = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if of_names and line[:1] == "#" and line[1:2].isalpha():
            raise DataError(f"{path}, line {number}: {line!r} may be a name or a comment. Start a comment with '# '.")
        if line and (line[0] != "#" or (of_names and line[1:2].isdecimal())):
            kept.append((number, line))
    return kept


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that a class named `no` or `007` keeps its name, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def read_yaml(path: PathLike, error: type[RGBTError] = DataError) -> dict[str, Any]:
    """The keys that have a value, with text, or lists and maps of it."""
    try:
        content = yaml.load(read_limited(path, SMALL_FILE._replace(error=error)), _TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as cause:
        mark = getattr(cause, "problem_mark", None)
        raise error(
            f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {getattr(cause, 'problem', cause)}. "
            "Save it as UTF-8, indent with spaces, and put Windows paths in single quotes or none."
        ) from cause
    if not isinstance(content, dict):
        raise error(f"{path} holds no settings. Write one `key: value` on each line.")
    return {key: value for key, value in content.items() if value not in ("", "null", "~")}
