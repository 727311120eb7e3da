"""Pictures of what a network's streams hold at one stage."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from rgbt_deploy.errors import InputError
from rgbt_deploy.frames.pair import make_pair, network_inputs
from rgbt_deploy.nn.build import folded
from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.spec.model import ModelSpec

STAGES = {"p3": 8, "p4": 16, "p5": 32}
_SENSORS = {"rgb": "visible", "ir": "thermal"}


class FeatureMaps:
    """Each sensor's stream at a stage, or at its last if it ends sooner, and the fused map that the head reads."""

    def __init__(self, model: Detector, stage: str) -> None:
        known = [name for name, stride in STAGES.items() if stride in model.head.strides]
        if (stage := str(stage).lower()) not in known:
            raise InputError(f"features is {stage!r}, which {model.spec.model} lacks. Choose from: {', '.join(known)}.")
        self._model = folded(model)
        self._stage = stage
        self._seen: dict[str, Tensor] = {}
        main = model.config.main
        streams = {"rgb": "rgb", "ir": "ir", "main": main, "aux": "rgb" if main == "ir" else "ir", "shared": "both"}
        for part, sensor in streams.items():
            if stages := list(getattr(getattr(self._model, part, None), "stages", torch.nn.Module()).children()):
                index = min(list(STAGES).index(stage), len(stages) - 1)
                stages[index].register_forward_hook(self._keeper(sensor, list(STAGES)[index]))

    def _keeper(self, sensor: str, stage: str) -> Any:
        def keep(_module: Any, _inputs: Any, output: Tensor) -> None:
            for name, image in zip(_SENSORS if sensor == "both" else [sensor], output):
                self._seen[f"{_SENSORS[name]} {stage.upper()}"] = image

        return keep

    def maps(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """By title, the mean magnitude over channels, (H, W), for the inputs of one pair."""
        self._seen = {}
        model = self._model
        with torch.inference_mode():
            rgb, ir = (torch.from_numpy(inputs[name]) if name in inputs else None for name in _SENSORS)
            levels = zip(model.features(rgb, ir), model.head.strides)  # type: ignore[arg-type]
            read = torch.cat([x[0] for x, stride in levels if stride == STAGES[self._stage]])
        found = dict(sorted(self._seen.items(), reverse=True))
        found[f"{'fused' if len(inputs) > 1 else _SENSORS[next(iter(inputs))]} {self._stage.upper()}"] = read
        return {title: x.abs().mean(0).numpy() for title, x in found.items()}

    def pictures(self, spec: ModelSpec, rgb: Any, ir: Any) -> list[np.ndarray]:
        """Each map in B, G, R with its title: without the input's padding, and scaled from its least to its most."""
        pair = make_pair(spec, rgb, ir)
        pictures = []
        left, top, width, height = pair.placement.inner
        window = pair.placement.window
        for title, values in self.maps(network_inputs(spec, pair)).items():
            whole = cv2.resize(values, pair.placement.size[::-1], interpolation=cv2.INTER_NEAREST)
            shown = cv2.normalize(whole[top : top + height, left : left + width], None, 0, 255, cv2.NORM_MINMAX)
            shown = cv2.resize(shown.astype(np.uint8), window[2:], interpolation=cv2.INTER_NEAREST)
            picture = cv2.applyColorMap(shown, cv2.COLORMAP_INFERNO)
            scale = max(window.height / 600, 0.4)
            cv2.putText(
                picture, title, (4, int(32 * scale)), cv2.FONT_HERSHEY_SIMPLEX, scale, (255,) * 3, 1, cv2.LINE_AA
            )
            pictures.append(picture)
        return pictures
