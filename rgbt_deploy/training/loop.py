"""The epochs of a run. Every random choice follows from the seed, the epoch and the rank, so a run can resume."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from rich.progress import Progress
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from rgbt_deploy.data.samples import Dataset
from rgbt_deploy.errors import InputError, RGBTError
from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.tasks import task_of
from rgbt_deploy.training import runs
from rgbt_deploy.training.augment import fixed_slots, plan_batch
from rgbt_deploy.training.devices import Worker, spare_cores
from rgbt_deploy.training.feed import DeviceFeed, HostFeed
from rgbt_deploy.training.frames import Frames
from rgbt_deploy.training.losses import loss_for
from rgbt_deploy.training.norms import adopt_statistics, measure_statistics
from rgbt_deploy.training.pictures import draw_batch, draw_curves
from rgbt_deploy.training.settings import Settings
from rgbt_deploy.training.start import freeze_main, freeze_up_to
from rgbt_deploy.training.step import Learner
from rgbt_deploy.training.validate import validate
from rgbt_deploy.weights.checkpoint import save_model

_BATCHES_AT_START, _BATCHES_AT_VALIDATION = 2, 10  # that BatchNorm's statistics are taken from
_CHECK_EVERY = 50  # steps between looks at the loss, each of which waits for a GPU
_SAVE_EVERY = 10  # seconds at least, on a GPU: a small dataset's epoch is quicker than writing a checkpoint


class DivergedError(RGBTError):
    """The loss or the weights are no longer finite."""


@dataclass
class Loop:
    model: Detector
    dataset: Dataset
    settings: Settings
    worker: Worker
    frozen: bool
    history: list[runs.Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        settings = self.settings
        device, _, workers = self.worker
        spec = self.model.spec
        samples = self.dataset.splits["train"]
        size = self.dataset.input_size(self.model.spec)
        if self.settings.tile:
            samples, size = self.dataset.in_tiles(self.model.spec)
        if settings.batch % workers:
            raise InputError(f"batch is {settings.batch}, which {workers} processes cannot share. Pass a multiple.")
        if self.frozen:
            freeze_main(self.model)
        if settings.freeze:
            freeze_up_to(self.model, settings.freeze)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.steps = math.ceil(len(samples) / settings.batch)
        self.frames = Frames(samples, spec, size, settings.batch // workers, settings.cache_gb * 1e9)
        self.feed: HostFeed | DeviceFeed = HostFeed(spec.inputs)
        self._slots = None
        if device.type == "cpu":
            spare_cores(self.frames.batch * math.prod(self.frames.size))
        else:
            graph = (
                settings.cuda_graph
                and workers == 1
                and getattr(loss_for(self.model.head, spec.task), "capturable", True)
            )
            self.feed = DeviceFeed(spec.inputs, device, graph)
            self._slots = fixed_slots([len(sample.labels) for sample in samples], bool(spec.rig))

    def load_batches(self, epoch: int) -> Iterator[None]:
        """Load each batch of an epoch into the feed. The last is filled up with the epoch's first pairs."""
        settings = self.settings
        _, rank, workers = self.worker
        order = np.random.default_rng([settings.seed, epoch]).permutation(len(self.frames.samples))
        rng = np.random.default_rng([settings.seed, epoch, rank + 1])
        mosaic = epoch < round(settings.mosaic * settings.epochs)
        for shard, chosen in self.frames.batches(np.resize(order, self.steps * settings.batch)[rank::workers]):
            self.feed.load(shard, plan_batch(rng, settings, self.model.spec, shard, chosen, mosaic, self._slots))
            yield

    def _inputs(self, epoch: int, count: int) -> Iterator[dict[str, torch.Tensor]]:
        return (self.feed.render()[0] for _ in islice(self.load_batches(epoch), count))

    def begin(self, state: dict[str, Any] | None = None) -> None:
        """Make the learner, for a new run or from a checkpoint's state."""
        if state is None:
            for _ in islice(self.load_batches(0), 1):
                inputs, targets = self.feed.render()
                self._example = inputs, targets.clone()
            if self.settings.weights:
                adopt_statistics(self.model, self._inputs(0, _BATCHES_AT_START))
        self.learner = Learner(self.model, self.settings, self.worker.device, self.steps)
        if state is not None:
            self.learner.restore(state)
        if self.worker.world > 1:
            self.learner.network = DistributedDataParallel(self.model, broadcast_buffers=False)

    def open_folder(self, folder: Path) -> None:
        draw_batch(folder / "batch.jpg", self._example, self.model.spec.class_names)
        del self._example
        self._save_last(folder)

    def _save_last(self, folder: Path) -> None:
        run = {"version": runs.RUN_VERSION, "settings": runs.plain_settings(self.settings), "history": self.history}
        run |= {"frozen": self.frozen}
        if len(self.history) < self.settings.epochs:
            run["state"] = self.learner.state()
        save_model(self.learner.average, folder / "last.pt", run=run)

    def _losses(self, folder: Path, steps: int) -> list[float]:
        """The mean of each term so far in this epoch. Stops every process if any has diverged."""
        weights = torch.stack(torch._foreach_norm(self.learner.averaged)).sum()
        totals = self.learner.totals + weights * 0
        if self.worker.world > 1:
            distributed.all_reduce(totals)
        losses = (totals / (steps * self.worker.world)).tolist()
        if not math.isfinite(sum(losses)):
            raise DivergedError(
                f"The loss is not finite in epoch {len(self.history) + 1}, so training stopped. The last good "
                f"checkpoint is {folder / 'last.pt'}. Start again from it as --weights, with a lower --lr than "
                f"{self.learner.peak:g} or with `amp: false` in a recipe."
            )
        return losses

    @contextmanager
    def _seeded(self, epoch: int) -> Iterator[None]:
        """For dropout and RT-DETR's hints, which draw from PyTorch's own generators."""
        seed = int(np.random.SeedSequence([self.settings.seed, epoch, self.worker.rank]).generate_state(1)[0])
        cuda = self.worker.device.type == "cuda"
        with torch.random.fork_rng([self.worker.device] if cuda else []):
            torch.default_generator.manual_seed(seed)
            if cuda:
                torch.cuda.manual_seed(seed)
            yield

    def _epoch(self, folder: Path, advance: Callable[[], None]) -> runs.Row:
        epoch = len(self.history)
        learner = self.learner
        started = perf_counter()
        learner.totals.zero_()
        for step, _ in enumerate(self.load_batches(epoch), 1):
            learner.schedule(epoch * self.steps + step - 1)
            self.feed.step(learner)
            advance()
            if step % _CHECK_EVERY == 0:
                self._losses(folder, step)
        losses = dict(zip(learner.loss.names, self._losses(folder, self.steps)))
        speed = self.steps * self.settings.batch / (perf_counter() - started)
        return {"epoch": epoch + 1, **losses, "lr": learner.rate, "pairs_per_second": speed}

    def _validate(self, folder: Path, row: runs.Row) -> None:
        with self.learner.autocast():
            measure_statistics(self.learner.average, self._inputs(len(self.history) - 1, _BATCHES_AT_VALIDATION))
        scores = validate(
            self.learner.average,
            self.dataset.splits["val"],
            self.worker.device,
            self.settings.batch,
            self.settings.tile,
        )
        row |= {"ap50": scores.ap50, "ap": scores.ap, **scores.more}
        goal = task_of(self.model.spec).goal
        if row[goal] >= max(earlier.get(goal, 0) for earlier in self.history):
            save_model(self.learner.average, folder / "best.pt")

    def run(self, folder: Path, progress: Progress, say: Callable[[str], None]) -> None:
        epochs = self.settings.epochs
        names = self.learner.loss.names
        saved = perf_counter()
        every = self.settings.val_every or min(math.ceil(epochs / 20), 5)
        bar = progress.add_task("Training", total=epochs * self.steps, completed=len(self.history) * self.steps)
        columns = dict.fromkeys([*names, "ap50", "ap", task_of(self.model.spec).goal])
        drawn = -math.inf
        for epoch in range(len(self.history) + 1, epochs + 1):
            with self._seeded(epoch):
                row = self._epoch(folder, lambda: progress.advance(bar))
            self.history.append(row)
            if self.worker.rank:
                continue
            if epoch % every == 0 or epoch == epochs:
                self._validate(folder, row)
            shown = "  ".join(f"{name} {row[name]:.3f}" for name in columns if name in row)
            if "ap" in row and any(sample.draft for sample in self.dataset.splits["val"]):
                shown += " (agreement)"
            say(f"epoch {epoch}/{epochs}  {row['pairs_per_second']:.1f} pairs/s  {shown}")
            if epoch == epochs or perf_counter() - drawn > 3 * _SAVE_EVERY:
                draw_curves(folder / "curves.png", self.history, names)
                drawn = perf_counter()
            runs.write_metrics(folder, self.history)
            if epoch == epochs or self.worker.device.type == "cpu" or perf_counter() - saved > _SAVE_EVERY:
                self._save_last(folder)
                saved = perf_counter()
