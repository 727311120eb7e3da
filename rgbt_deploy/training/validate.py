"""Validation during training, through the pipeline that `RGBTEngine` runs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice

import torch

from rgbt_deploy.data.samples import Sample
from rgbt_deploy.evaluation.metrics import Scores
from rgbt_deploy.evaluation.scorer import Scorer
from rgbt_deploy.nn.build import folded
from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.runtime.backends.pytorch import host_network
from rgbt_deploy.runtime.host import HostPipeline
from rgbt_deploy.runtime.tiles import run_tiled
from rgbt_deploy.tasks import task_of
from rgbt_deploy.tasks.selection import Selection
from rgbt_deploy.threads import read_ahead


def validate(
    model: Detector, samples: Sequence[Sample], device: torch.device, batch: int, tile: bool = False
) -> Scores:
    batch = 1 if device.type == "cpu" else min(batch, 32)  # one frame stays in a CPU's cache
    spec = replace(model.spec, batch=batch, dynamic_batch=True)
    pipeline = HostPipeline(spec, host_network(folded(model), device))
    scorer = Scorer(spec, spec.class_names)
    selection = Selection(conf=0.001, multi_label=True)
    loaded = read_ahead(lambda sample: (sample, sample.pair(spec)), samples)
    for _, alike in groupby(loaded, lambda item: item[1].placement.size):
        while chunk := list(islice(alike, batch)):
            pairs = [pair for _, pair in chunk]
            results = (
                [run_tiled(pipeline, spec, pair, selection) for pair in pairs]
                if tile
                else pipeline.run(pairs, selection)
            )
            for (sample, pair), kept in zip(chunk, results):
                scorer.add(task_of(spec).result(spec, kept, pair.placement, selection), sample, pair.placement)
    return scorer.scores()
