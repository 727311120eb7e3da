"""Captions in any script, with the fonts that this machine has. OpenCV's own have little but Latin."""

import logging
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

log = logging.getLogger("rgbt_deploy")


@lru_cache(maxsize=1024)
def _font_file(letters: frozenset[str]) -> str | None:
    """A font that has all of these. Plain ones have the shortest names."""
    from matplotlib import font_manager, ft2font

    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Sans" not in path, len(path), path)):
        with suppress(OSError, RuntimeError):  # one that FreeType cannot read
            font = ft2font.FT2Font(path)
            if font.scalable and all(font.get_char_index(ord(letter)) for letter in letters):
                return path
    log.warning(
        "No installed font has the letters %s, so that class is drawn by its number. Install one, for example with: "
        "apt install fonts-noto-core fonts-noto-cjk",
        "".join(sorted(letters)),
    )
    return None


@lru_cache(maxsize=64)
def _font(path: str | None, size: int) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)


@lru_cache(maxsize=4096)
def lettering(caption: str, class_id: int, size: int) -> np.ndarray:
    """How much ink each pixel of a caption has, from 0 to 255. A caption is a class's name, and perhaps a score."""
    from PIL import Image, ImageDraw

    ascent, descent = _font(None, size).getmetrics()
    runs = []  # a font for one script seldom has Latin letters or digits
    for text in re.findall(r"[ -~]+|[^ -~]+", caption[:100]):
        path = None if text.isascii() else _font_file(frozenset(text))
        if not (path or text.isascii()):
            return lettering(f"class {class_id}" + "".join(re.findall(r" \d\.\d+$", caption)), class_id, size)
        runs.append((text.replace("\n", " "), _font(path, size)))
    widths = [round(font.getlength(text)) for text, font in runs]
    image = Image.new("L", (sum(widths) + 2, ascent + descent))
    for (text, font), left in zip(runs, np.cumsum([1, *widths])):
        ImageDraw.Draw(image).text((left, ascent), text, 255, font, anchor="ls")
    return np.asarray(image)
