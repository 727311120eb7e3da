"""What the commands that read cameras and videos share."""

from typing import Annotated, Any

from typer import Option

_KINDS = "an image, a folder, a video, a camera's number or device, a URL, or a GStreamer pipeline."
RGB_HELP, IR_HELP = f"The visible source: {_KINDS}", "The thermal source, of the same kind."

Tolerance = Annotated[float, Option(help="The most seconds that a pair's frames may be apart.")]
Offset = Annotated[float, Option(help="Seconds to add to the thermal frames' times.")]
Bits = Annotated[int | None, Option(help="8 or 16. Default: 16 from a camera, else what the source holds.")]
Rate = Annotated[float | None, Option(help="Frames per second, of a video with no timestamps, like raw H.264.")]
CheckSwap = Annotated[bool, Option(help="Stop if the two sources are plainly the wrong way round.")]
CameraSize = Annotated[list[int] | None, Option(metavar="H W", help="The frame size to ask this camera for.")]


def camera_sizes(rgb: list[int] | None, ir: list[int] | None) -> dict[str, Any]:
    return {name: tuple(size) for name, size in (("rgb_size", rgb), ("ir_size", ir)) if size}
