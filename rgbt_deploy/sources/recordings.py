"""Video files. Every frame is read, and they pair by their timestamps."""

import heapq
import itertools
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from rgbt_deploy.sources.address import Address, SourceError
from rgbt_deploy.sources.base import FramePair, PairedSource, SourceOptions, log, steady_states
from rgbt_deploy.sources.capture import Capture
from rgbt_deploy.sources.pairing import Pairer, Stamped
from rgbt_deploy.threads import read_ahead

USUAL_RATE = 25
Event = tuple[float, str, np.ndarray | None]  # a time, a sensor, and its frame or None for its end


class _Video:
    def __init__(self, address: Address, options: SourceOptions, paired: bool) -> None:
        self.address = address
        self.capture = Capture(address, options.ir_bits, format=options.format)
        self._given_rate = getattr(options, f"{address.sensor}_rate")
        self.rate = self._given_rate or self.capture.reader.rate or USUAL_RATE
        if not (self._given_rate or self.capture.reader.rate):
            ask = f"{address} has no timestamps. Pass its frame rate as {address.sensor}_rate (--{address.sensor}-rate)"
            if paired:
                self.capture.close()
                raise SourceError(f"{ask}, so that its frames can be paired.")
            log.warning("%s; until then, times assume %s frames a second.", ask, USUAL_RATE)
        self.promised = self.capture.reader.length
        self.count = 0
        self.time = 0.0

    def _next(self, _number: int) -> tuple[Stamped | None, int]:
        return self.capture.read(), self.capture.reader.damaged

    def _time_of(self, stamp: float, damaged: int) -> float:
        own_rate = self.capture.reader.rate
        if own_rate is None:
            return (self.count + damaged) / self.rate
        stamp *= own_rate / self.rate
        if stamp > self.time or (stamp >= 0 and not self.count):
            return stamp
        return self.time + 1 / self.rate  # some files lack a stamp here and there, or repeat one

    def events(self, offset: float) -> Generator[Event, None, None]:
        with closing(read_ahead(self._next, itertools.count(), workers=1)) as frames:
            for frame, damaged in frames:
                if frame is None:
                    break
                self.time = self._time_of(frame.time, damaged)
                self.count += 1
                yield self.time + offset, self.address.sensor, frame.image
        if not self.count:
            raise SourceError(f"{self.address} holds no frame that can be decoded. Copy it again, or convert it.")
        # Its last frame may still be the partner of one that comes a little later.
        yield self.time + offset + 1 / self.rate, self.address.sensor, None


class Recordings(PairedSource):
    def __init__(self, addresses: Mapping[str, Address], options: SourceOptions) -> None:
        super().__init__(addresses, options)
        files = [Path(address.target) for address in addresses.values() if address.kind == "video"]
        if len(files) == 2 and files[0].samefile(files[1]):
            raise SourceError(f"rgb and ir are both {files[0]}. Pass each camera's own video.")
        self._videos = {sensor: _Video(address, options, len(addresses) == 2) for sensor, address in addresses.items()}
        self._pairer = Pairer(options.tolerance)
        self.rate = min(video.rate for video in self._videos.values())
        self.length = round(min(video.promised / video.rate for video in self._videos.values()) * self.rate) or None

    @property
    def dropped(self) -> dict[str, int]:
        return self._pairer.dropped

    def _release(self) -> None:
        for video in self._videos.values():
            video.capture.close()

    def _note(self, text: str) -> None:
        self.notes.append(text)
        log.warning(text)

    def _report_end(self, ended: _Video, rest: Iterator[Event]) -> None:
        for video in self._videos.values():
            if damaged := video.capture.reader.damaged:
                self._note(f"{damaged} frames of {video.address} are damaged, and were left out.")
        if ended.promised > ended.count + 2 and ended.promised / ended.rate > ended.time + 1:
            self._note(
                f"{ended.address} ended after {ended.count} of its {ended.promised} frames: it is cut off or damaged."
            )
        # One more frame of the other is no news: two cameras never stop at the same instant.
        if len([image for _, _, image in itertools.islice(rest, 2) if image is not None]) == 2:
            self._note(f"{ended.address} ended at {ended.time:.2f} s. The rest of the other video was not read.")

    def _read(self) -> Generator[FramePair, None, None]:
        pairer = self._pairer
        states = steady_states(self._videos)
        paired = False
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
