"""Pairs of frames from images, folders, videos, cameras and streams, with NumPy and OpenCV alone."""

from rgbt_deploy.sources.address import SourceError
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions
from rgbt_deploy.sources.detection import StreamResult, detect, source_for
from rgbt_deploy.sources.opening import open_source

__all__ = [
    "FramePair",
    "PairedSource",
    "SourceError",
    "SourceOptions",
    "StreamResult",
    "detect",
    "open_source",
    "source_for",
]
