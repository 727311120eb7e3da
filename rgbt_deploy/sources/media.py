"""Video files and network streams, read with PyAV. OpenCV gives neither their true times nor their decoding errors."""

import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.pairing import Stamped
from rgbt_deploy.spec.sizes import MAX_PIXELS

OPEN_SECONDS = 15
READ_SECONDS = 5
# FFmpeg would watch some seconds of a stream to learn what the first frame tells anyway.
_LIVE_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}
# An AVI's frames have no times. Unless they are read by its index, those after a damaged stretch take the lost ones'.
_FILE_OPTIONS = {"fflags": "+sortdts"}
# Before version 19, PyAV refuses a file whose title is not UTF-8, unless told otherwise.
_ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_WAITED = 0.002  # seconds: a packet that takes longer to read was not already queued


class StreamClock:
    """Turns a live stream's timestamps into ours, without the delays of the network, of queues and of decoding.

    The packet that came soonest after its timestamp was delayed least, and sets the difference between the clocks.
    """

    def __init__(self) -> None:
        self.lead = float("inf")  # of our clock over the stream's
        self._unqueued: deque[float] = deque(maxlen=10)  # the leads of the latest packets, if none was queued

    def observe(self, stamp: float, arrived: float, queued: bool) -> None:
        self.lead = min(self.lead, arrived - stamp)
        if queued:
            self._unqueued.clear()
            return
        self._unqueued.append(arrived - stamp)
        if len(self._unqueued) == self._unqueued.maxlen:  # they are late because a clock drifts, or has jumped
            self.lead = min(self._unqueued)


class Media:
    """One open file or stream. `counts` is whether grey of more than 8 bits keeps them."""

    def __init__(self, address: Address, counts: bool) -> None:
        self.address = address
        self._counts = counts
        self.damaged = 0  # frames that were left out
        # Absolute, so that FFmpeg does not take a name like 12:30.mp4 for a protocol.
        target = str(Path(address.target).absolute()) if address.kind == "video" else address.target
        options = _LIVE_OPTIONS if address.live else _FILE_OPTIONS
        if target.lower().startswith("rtsp"):
            options = options | {"rtsp_flags": "prefer_tcp"}
        timeout = None if address.kind == "video" else (OPEN_SECONDS, READ_SECONDS)
        try:
            self._container = av.open(target, container_options=options, timeout=timeout, **_ANY_TITLE)
        except av.FFmpegError as error:  # its text has the whole URL, and so the password
            raise self._cannot_open(error.strerror) from None
        try:
            self._stream = self._video_stream()
        except SourceError:
            self.release()
            raise
        self._reformatter = VideoReformatter()
        self._frames = self._decoded()
        self._timed = av.format.Flags.no_timestamps not in av.format.Flags(self._container.format.flags)
        self._clock = StreamClock()

    def _cannot_open(self, cause: str | None) -> SourceError:
        remedy = "It is not an image or a video, or it is cut off."
        if self.address.kind == "url":
            remedy = "Check the address and password, and that the camera is reachable."
        return SourceError(f"Cannot open {self.address}: {cause}. {remedy}")

    def _video_stream(self) -> Any:
        stream: Any = self._container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise self._cannot_open("it has no video that can be decoded")
        decoder = stream.codec_context
        if decoder.width * decoder.height > MAX_PIXELS:
            raise SourceError(f"{self.address} has frames of more than {MAX_PIXELS:,} pixels. Shrink them.")
        decoder.options = {"max_pixels": str(MAX_PIXELS)}
        # A thread that works on a frame of its own holds that frame back.
        decoder.thread_type = "SLICE" if self.address.live else "AUTO"
        return stream

    @property
    def rate(self) -> float | None:
        """Frames per second. None for a bare stream of frames, of which FFmpeg only guesses it."""
        return float(self._stream.average_rate or self._stream.guessed_rate or 25) if self._timed else None

    @property
    def length(self) -> int:
        """The frames that a file promises; 0 if it does not say."""
        return self._stream.frames or round((self._container.duration or 0) / av.time_base * (self.rate or 0))

    def _held_back(self) -> int:
        """In these formats a frame is known to be whole only when the next begins; in MPEG-TS, twice over."""
        parsed = self._stream.codec_context.name != "mjpeg"
        return {"rtsp": parsed, "rtp": parsed, "sdp": parsed, "mpegts": parsed + 1}.get(self._container.format.name, 0)

    def _packets(self) -> Iterator[Any]:
        """Ends where the file does, or the connection. A live stream's packets set the clock."""
        held = self._held_back()
        last_stamps = deque[int](maxlen=10)
        asked = time.monotonic()
        try:
            for packet in self._container.demux(self._stream):
                if self.address.live and packet.pts is not None:
                    arrived = time.monotonic()
                    last_stamps.append(packet.pts if packet.dts is None else packet.dts)
                    period = float(np.median(np.diff(last_stamps))) if len(last_stamps) > 1 else 0
                    stamp = (packet.pts + held * period) * self._stream.time_base
                    self._clock.observe(stamp, arrived, queued=arrived - asked < _WAITED)
                yield packet
                asked = time.monotonic()
        except av.FFmpegError:
            yield None  # which asks the decoder for the frames that it still holds

    def _decoded(self) -> Iterator[Any]:
        for packet in self._packets():
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                self.damaged += packet is not None and packet.size > 0
                continue
            for frame in frames:
                if frame.is_corrupt:
                    self.damaged += 1
                else:
                    yield frame

    def _picture(self, frame: Any) -> np.ndarray:
        name = frame.format.name
        picture: np.ndarray
        if self._counts and name.startswith("gray") and 8 < frame.format.components[0].bits <= 16:
            plane = frame.planes[0]
            order = ">" if name.endswith("be") else "<"
            rows = np.frombuffer(plane, f"{order}u2").reshape(frame.height, -1)
            picture = rows[:, : frame.width].astype(np.uint16)  # converting the frame would rescale the counts
        else:
            picture = self._reformatter.reformat(frame, format="bgr24").to_ndarray()
        return np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)))

    def read(self) -> Stamped | None:
        """The next frame; None at the end, or if the connection is lost.

        A file's times are from its start, or NaN where it has none. A live stream's are those of time.monotonic.
        """
        if (frame := next(self._frames, None)) is None:
            return None
        arrived = time.monotonic()
        tick = float(self._stream.time_base)
        if not self._timed or frame.pts is None:
            stamp = arrived if self.address.live else float("nan")
        elif self.address.live:
            stamp = min(frame.pts * tick + self._clock.lead, arrived)
        else:
            stamp = (frame.pts - (self._stream.start_time or 0)) * tick
        return Stamped(self._picture(frame), stamp)

    def release(self) -> None:
        self._container.close()
