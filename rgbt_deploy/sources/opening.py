"""From two names to the source that reads them."""

from dataclasses import fields
from typing import Any

from rgbt_deploy.errors import UnknownOption
from rgbt_deploy.sources.address import Address, SourceError, SourceName, address_of
from rgbt_deploy.sources.base import SENSORS, PairedSource, SourceOptions
from rgbt_deploy.sources.live import Live
from rgbt_deploy.sources.recordings import Recordings
from rgbt_deploy.sources.stills import Stills
from rgbt_deploy.typos import refuse_unknown


class UnknownSourceOption(UnknownOption, SourceError):
    """Both, so that either handler catches it."""


def _family(address: Address) -> str:
    stills = {"image": "an image", "folder": "a folder"}
    return "live" if address.live else stills.get(address.kind, "a video")


def _addresses(rgb: SourceName | None, ir: SourceName | None, options: SourceOptions) -> dict[str, Address]:
    """One source that holds both views is opened once, as the visible one."""
    given = {sensor: source for sensor, source in (("rgb", rgb), ("ir", ir)) if source is not None}
    cropped = {sensor for sensor in SENSORS if getattr(options, f"{sensor}_crop") is not None}
    if len(cropped) == 2 and not options.pair_by and len(set(map(str, given.values()))) == 1:
        return {"rgb": address_of(next(iter(given.values())), "rgb")}
    if given and (lacking := cropped - given.keys()):
        sensor = lacking.pop()
        raise SourceError(
            f"There is an {sensor}_crop, but no {sensor} source. Pass that, or both crops of one that holds both views."
        )
    return {sensor: address_of(source, sensor) for sensor, source in given.items()}


def open_source(rgb: SourceName | None = None, ir: SourceName | None = None, **options: Any) -> PairedSource:
    """Pairs of frames from two images, two folders, two videos, or two live sources. See SourceOptions for `options`.

    A live source is a camera's number or device, a URL, a GStreamer pipeline, or a function that opens something with
    the `read` and `release` of cv2.VideoCapture. That function is called again to reconnect.
    """
    refuse_unknown(options, [option.name for option in fields(SourceOptions)], UnknownSourceOption)
    settings = SourceOptions(**options)
    addresses = _addresses(rgb, ir, settings)
    families = [_family(address) for address in addresses.values()]
    if not families:
        raise SourceError("There is nothing to read. Pass rgb and ir (--rgb, --ir).")
    if families[0] != families[-1]:
        raise SourceError(
            f"{addresses['rgb']} is {families[0]} and {addresses['ir']} is {families[1]}, so their frames cannot be "
            "paired. Pass two images, two folders, two videos or two live sources."
        )
    if settings.pair_by and families != ["a folder", "a folder"]:
        raise SourceError("pair_by says how the images of folders pair. Pass a folder as both rgb and ir, or drop it.")
    if families[0] == "live":
        return Live(addresses, settings)
    return Recordings(addresses, settings) if families[0] == "a video" else Stills(addresses, settings)
