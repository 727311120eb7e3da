"""Asking a camera or a GStreamer pipeline for a pixel format, so that nothing converts it on the CPU."""

import re

from rgbt_deploy.frames.formats import PixelFormat

_CAPS = re.compile(r"""\s*["']?video/x-raw(?!\()""")  # in ordinary memory, and not video/x-raw(memory:NVMM)
_FORMAT = re.compile(r"(format\s*=\s*(?:\(string\))?\s*)\w+")
_PASSES_ANY = re.compile(r"\s*(videoconvert|queue)\b")


def fourcc(format: PixelFormat) -> int | None:
    """V4L2's code."""
    return int.from_bytes(format.layout.upper().encode(), "little") if format.is_yuv else None


def pipeline_giving(pipeline: str, format: PixelFormat) -> str:
    """The pipeline with that format in all its last caps. A videoconvert between them then has nothing to do."""
    name = {"four": "BGRx" if format.bgr else "RGBx", "yuyv": "YUY2"}.get(format.layout, format.layout.upper())
    *elements, sink = pipeline.split("!")
    stated = False
    for index in reversed(range(len(elements))):
        if _CAPS.match(elements[index]):
            elements[index], count = _FORMAT.subn(rf"\g<1>{name}", elements[index])
            stated = stated or count > 0
        elif not _PASSES_ANY.match(elements[index]):
            break
    if not stated:
        elements.append(f" video/x-raw,format={name} ")
    return "!".join([*elements, sink])
