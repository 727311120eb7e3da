"""A fused detector from a single-sensor one, with no training."""

from dataclasses import replace

import torch

from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.nn.query_head import QueryHead
from rgbt_deploy.tasks import task_of
from rgbt_deploy.weights.transfer import read_black_hot, transfer

_POOLED_IOU = 0.6  # two sensors' boxes of one object differ more than one sensor's


def for_both_sensors(source: Detector) -> Detector:
    """A copy of the network for each frame. Their boxes meet in NMS; a head without anchors reads their mean."""
    pools = task_of(source.spec).has_boxes and not isinstance(source.head, QueryHead)
    config = replace(source.config, fusion="score" if pools else "late", layers={})
    with torch.random.fork_rng(devices=[]):
        model, _ = transfer(source, config, source.spec.class_names)
    if source.config.fusion == "rgb":
        read_black_hot(model)
    model.spec = replace(
        source.spec,
        model=model.spec.model,
        inputs=model.spec.inputs,
        postprocess="nms" if pools else source.spec.postprocess,  # each copy gives an object once
        iou=_POOLED_IOU,
        missing_sensor=pools,
    )
    return model.eval()
