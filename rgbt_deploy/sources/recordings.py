"""Video files. Every frame is read, and they pair by their timestamps."""

import heapq
import itertools
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import cv2
import numpy as np

from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions, log, read_ahead, steady_states
from rgbt_deploy.sources.capture import Capture
from rgbt_deploy.sources.pairing import Pairer

Event = tuple[float, str, np.ndarray | None]  # a time, a sensor, and its frame or None for its end


class _Video:
    def __init__(self, address: Address, bits: int | None) -> None:
        self.address, self.capture = address, Capture(address, bits)
        rate = self.capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= 1000 else 25
        self.promised = max(int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self.count, self.time = 0, 0.0

    def _next(self) -> tuple[np.ndarray | None, float]:
        return self.capture.read(), self.capture.get(cv2.CAP_PROP_POS_MSEC) / 1000

    def events(self, offset: float) -> Generator[Event, None, None]:
        with closing(read_ahead(itertools.repeat(self._next), workers=1)) as frames:
            for image, stamp in frames:
                if image is None:
                    break
                # Some files have no timestamps, and OpenCV 4 reports 0 for the last few frames of others.
                self.time = stamp if stamp > self.time or not self.count else self.time + 1 / self.rate
                self.count += 1
                yield self.time + offset, self.address.sensor, image
        if not self.count:
            raise SourceError(f"{self.address} holds no frame that this OpenCV decodes. Convert it to H.264.")
        # Its last frame may still be the partner of one that comes a little later.
        yield self.time + offset + 1 / self.rate, self.address.sensor, None


class Recordings(PairedSource):
    def __init__(self, addresses: Mapping[str, Address], options: SourceOptions) -> None:
        super().__init__()
        files = [Path(address.target) for address in addresses.values() if address.kind == "video"]
        if len(files) == 2 and files[0].samefile(files[1]):
            raise SourceError(f"rgb and ir are both {files[0]}. Pass each camera's own video.")
        self._videos = {sensor: _Video(address, options.ir_bits) for sensor, address in addresses.items()}
        self.options, self._pairer = options, Pairer(options.tolerance)
        self.rate = min(video.rate for video in self._videos.values())
        self.length = round(min(video.promised / video.rate for video in self._videos.values()) * self.rate) or None

    @property
    def dropped(self) -> dict[str, int]:
        return self._pairer.dropped

    def _release(self) -> None:
        for video in self._videos.values():
            video.capture.release()

    def _note(self, text: str) -> None:
        self.notes.append(text)
        log.warning(text)

    def _report_end(self, ended: _Video, rest: Iterator[Event]) -> None:
        if ended.promised > ended.count + 2 and ended.promised / ended.rate > ended.time + 1:
            self._note(f"{ended.address} ended after {ended.count} of its {ended.promised} frames: it is cut off.")
        # One more frame of the other is no news: two cameras never stop at the same instant.
        if len([image for _, _, image in itertools.islice(rest, 2) if image is not None]) == 2:
            self._note(f"{ended.address} ended at {ended.time:.2f} s. The rest of the other video was not read.")

    def _read(self) -> Generator[FramePair, None, None]:
        pairer, states, paired = self._pairer, steady_states(self._videos), False
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(video.events(self.options.offset if sensor == "ir" else 0)))
                for sensor, video in self._videos.items()
            ]
            events = heapq.merge(*streams, key=lambda event: event[0])
            for time, sensor, image in events:
                if self.stopped:
                    return
                if image is not None:
                    pairer.add(sensor, image, time)
                if frames := pairer.take(final=image is None) if len(streams) == 2 else pairer.take_alone(sensor):
                    paired = True
                    yield FramePair.of(frames, states)
                if image is None:
                    break
            pairer.drop_waiting()
            if not paired:
                raise SourceError(
                    f"No frames of the two videos are within {pairer.tolerance} s of each other. Check the offset "
                    "(--offset), or raise the tolerance (--tolerance)."
                )
            self._report_end(self._videos[sensor], events)
