"""rgbt-predict --features: results whose pictures have feature maps beside the frames."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.draw import side_by_side
from rgbt_deploy.prediction.results import StreamResult
from rgbt_deploy.runtime.backends import BACKENDS
from rgbt_deploy.runtime.engine import RGBTEngine


def with_features(
    engine: RGBTEngine, stage: str, output: Path | None, modality: str | None
) -> Callable[[StreamResult], StreamResult]:
    if not BACKENDS[engine.backend].reads_checkpoints:
        raise InputError(
            f"--features reads a network's layers, which {engine.path} does not expose. Pass its .pt file."
        )
    if output is None:
        raise InputError("--features draws pictures, but has nowhere to write them. Pass --output with a folder.")
    from rgbt_deploy.prediction.features import FeatureMaps
    from rgbt_deploy.weights.checkpoint import load_model

    maps = FeatureMaps(load_model(engine.path, modality=modality), stage)

    class WithMaps(StreamResult):
        def picture(self, labels: bool = True) -> np.ndarray:
            return side_by_side([super().picture(labels), *maps.pictures(engine.spec, self.pair.bgr, self.pair.ir)])

    return lambda result: WithMaps(**vars(result))
