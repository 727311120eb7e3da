"""Pairs of frames from images, folders, videos, cameras and streams."""

from rgbt_deploy.sources.address import SourceError
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions
from rgbt_deploy.sources.opening import open_source

__all__ = [
    "FramePair",
    "PairedSource",
    "SourceError",
    "SourceOptions",
    "open_source",
]
