"""BatchNorm's statistics, at the start of fine-tuning and before each validation."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


def _trainable_norms(model: nn.Module) -> list[nn.BatchNorm2d]:
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d) and layer.weight.requires_grad]


@torch.no_grad()
def adopt_statistics(model: nn.Module, batches: Iterable[dict[str, Tensor]]) -> None:
    """Give each trainable BatchNorm the statistics of these batches, without changing what the model computes.

    In training mode BatchNorm forgets its stored statistics. On new data, or in a checkpoint whose BatchNorm was once
    folded, that alone would undo much of the transfer before the first step.
    """
    norms = _trainable_norms(model)
    seen: dict[nn.Module, list[Tensor]] = {norm: [] for norm in norms}

    def record(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        x = inputs[0].float()
        mean = x.mean((0, 2, 3), keepdim=True)
        seen[norm].append(torch.stack([(x - mean).square_().mean((0, 2, 3)), mean.flatten()]))

    hooks = [norm.register_forward_pre_hook(record) for norm in norms]
    model.eval()
    for inputs in batches:
        model(**inputs)
    for hook in hooks:
        hook.remove()
    for norm in filter(seen.get, norms):
        variance, mean = torch.stack(seen[norm]).mean(0)
        old_mean = norm.get_buffer("running_mean")
        old_variance = norm.get_buffer("running_var")
        gain = norm.weight * (old_variance + norm.eps).rsqrt()
        norm.bias.add_(gain * (mean - old_mean))
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        old_mean.copy_(mean)
        old_variance.copy_(variance)


@torch.no_grad()
def measure_statistics(model: nn.Module, batches: Iterable[dict[str, Tensor]]) -> None:
    """Replace each trainable BatchNorm's statistics with those of these batches.

    Running statistics trail the weights by dozens of steps, and were never those of the averaged weights. In a short
    run that can cost a third of the AP.
    """
    momenta = {norm: norm.momentum for norm in _trainable_norms(model.eval())}
    for count, inputs in enumerate(batches, 1):
        for norm in momenta:
            norm.train().momentum = 1 / count
        model(**inputs)
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum
