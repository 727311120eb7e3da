"""Training frames, prepared as inference prepares them: decoded once if they fit the cache, else a shard at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from rgbt_deploy.data.samples import Sample, refuse
from rgbt_deploy.errors import DataError
from rgbt_deploy.frames.pair import aligned_picture
from rgbt_deploy.frames.shapes import points_to_network
from rgbt_deploy.spec.model import ModelSpec, Port
from rgbt_deploy.spec.sizes import Size
from rgbt_deploy.spec.thermal import FULL_CONTRAST
from rgbt_deploy.tasks.labels import Shape
from rgbt_deploy.tasks.rows import BOX
from rgbt_deploy.threads import read_ahead

MAX_SHARD = 512  # pairs: plenty of partners for a mosaic, and an epoch's first shard is soon decoded


@dataclass(frozen=True, eq=False)
class Shard:
    pixels: np.ndarray  # (N, H, W, C) uint8: R, G, B, then thermal
    inner: np.ndarray  # (N, 4): left, top, right, bottom of the frame within its padding
    labels: list[np.ndarray]  # in those pixels
    levels: np.ndarray  # (N, 2): the thermal values that a stretch would make black and white
    shapes: Sequence[Sequence[Shape | None]] = ()  # of the labels, for segmentation and pose

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[2]


def channel_slices(ports: Sequence[Port]) -> list[slice]:
    """Where each input's channels are among a shard's."""
    ends = accumulate(port.channels for port in ports)
    return [slice(end - port.channels, end) for port, end in zip(ports, ends)]


def load_shard(samples: Sequence[Sample], spec: ModelSpec, size: Size) -> Shard:
    spec = replace(spec, size=size)
    channels = sum(port.channels for port in spec.inputs)
    pixels = np.zeros((len(samples), *size, channels), np.uint8)
    inner = np.zeros((len(samples), 4), int)
    labels = [sample.labels for sample in samples]
    levels = np.zeros((len(samples), 2))
    shapes: list[list[Shape | None]] = [[] for _ in samples]

    def load(index: int) -> str | None:
        try:
            pair = samples[index].pair(spec)
        except DataError as error:
            return str(error)
        left, top, width, height = pair.placement.inner
        inner[index] = left, top, left + width, top + height
        for port, own in zip(spec.inputs, channel_slices(spec.inputs)):
            picture = np.atleast_3d(aligned_picture(spec, pair, port.name))[..., ::-1]
            pixels[index, top : top + height, left : left + width, own] = picture
            if port.name == "ir":
                levels[index] = FULL_CONTRAST.bounds(picture[::3, ::3])
        labels[index] = samples[index].labels_on(pair.placement)
        labels[index][:, BOX] = pair.placement.to_network(labels[index][:, BOX])
        for shape in samples[index].shapes_on(pair.placement):
            shapes[index].append(shape and shape.at(points_to_network(pair.placement, shape.points[:, :2])))
        return None

    refuse("The dataset", list(filter(None, read_ahead(load, range(len(samples))))))
    return Shard(pixels, inner, labels, levels, shapes)


class Frames:
    """Holds at most `cache` bytes of frames, or two batches if that is more."""

    def __init__(self, samples: Sequence[Sample], spec: ModelSpec, size: Size, batch: int, cache: float) -> None:
        self.samples = samples
        self.spec = spec
        self.size = size
        self.batch = batch
        room = int(cache // (size[0] * size[1] * sum(port.channels for port in spec.inputs)))
        self.whole = load_shard(samples, spec, size) if len(samples) <= room else None
        # One in use, one being decoded, and for a moment the one before.
        self._shard = max(min(room // 3, MAX_SHARD) // batch, 1) * batch

    def batches(self, order: np.ndarray) -> Iterator[tuple[Shard, np.ndarray]]:
        """Each batch of `order`, as a shard and places in it."""
        if self.whole:
            yield from ((self.whole, chosen) for chosen in order.reshape(-1, self.batch))
            return
        parts = [[self.samples[i] for i in order[at : at + self._shard]] for at in range(0, len(order), self._shard)]
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(load_shard, parts[0], self.spec, self.size)
            for following in [*parts[1:], []]:
                shard = coming.result()
                coming = pool.submit(load_shard, following, self.spec, self.size)
                yield from ((shard, chosen) for chosen in np.arange(len(shard.labels)).reshape(-1, self.batch))
