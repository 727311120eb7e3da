"""One step of training: loss, gradients, optimiser and moving average. Nothing in it waits for the device."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from rgbt_deploy.nn.fusion import Detector
from rgbt_deploy.training.losses import loss_for
from rgbt_deploy.training.settings import Settings

MAX_GRADIENT = 10.0
NOMINAL_BATCH = 16


def _precision(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        return torch.float16  # every card has it, and cuDNN's kernels for it are the most complete
    # Emulated bfloat16 is far slower than float32, and PyTorch has no public way to ask.
    return torch.bfloat16 if getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() else None


def _optimizer(parameters: list[nn.Parameter], settings: Settings, device: torch.device) -> torch.optim.Optimizer:
    decay = settings.weight_decay
    if decay is None:
        decay = 0.05 if settings.optimizer == "adamw" else 0.0005
    # Rates are tensors, since a CUDA graph would keep a Python number's first value for good.
    groups = [
        {"params": chosen, "weight_decay": rate, "lr": torch.zeros((), device=device)}
        for chosen, rate in (([p for p in parameters if p.ndim > 1], decay), ([p for p in parameters if p.ndim < 2], 0))
    ]
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=settings.momentum, nesterov=True, fused=True)
        for parameter in parameters:  # fused SGD leaves these uninitialised if the loss scaler skips the first step
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, betas=(settings.momentum, 0.999), fused=True, capturable=device.type == "cuda")


def _moving(model: nn.Module) -> list[Tensor]:
    """All that training changes, which leaves out frozen layers."""
    layers = [layer for layer in model.modules() if any(p.requires_grad for p in layer.parameters(recurse=False))]
    tensors = [tensor for layer in layers for tensor in (*layer.parameters(False), *layer.buffers(False))]
    return [tensor for tensor in tensors if tensor.is_floating_point()]


def _on_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in tensors.items()}


class Learner:
    def __init__(self, model: Detector, settings: Settings, device: torch.device, epoch_steps: int) -> None:
        self.model = model.train()
        self.settings = settings
        self.device = device
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()  # or a frozen layer's statistics would go on moving
        self.average = copy.deepcopy(model).eval()
        self.network: nn.Module = model  # or its distributed wrapper
        self.loss = loss_for(model.head, model.spec.task)
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = _optimizer(self._parameters, settings, device)
        self._precision = _precision(device) if settings.amp else None
        self.scaler = torch.amp.GradScaler(device.type, init_scale=256.0, enabled=self._precision == torch.float16)
        self._current = _moving(model)
        self.averaged = _moving(self.average)
        self._pull = torch.zeros((), device=device)
        self.totals = torch.zeros(len(self.loss.names), device=device)  # of the terms, since the caller zeroed it
        self._steps = settings.epochs * epoch_steps
        self._warmup = min(settings.warmup_epochs * epoch_steps, self._steps / 4)
        self.peak = settings.peak_lr * (getattr(self.loss, "pace", 1) if settings.lr is None else 1)
        self.rate = 0.0
        self.steady = True

    def schedule(self, step: int) -> None:
        """Set the rates of a step. `steady` is false while a number that a CUDA graph would freeze still changes."""
        settings = self.settings
        warm = min((step + 1) / (self._warmup + 1), 1)
        cosine = (1 + math.cos(math.pi * step / self._steps)) / 2
        self.rate = self.peak * (settings.final_lr + (1 - settings.final_lr) * cosine) * warm
        for group, start in zip(self.optimizer.param_groups, (0, settings.warmup_bias_lr)):
            group["lr"].fill_(self.rate + start * (1 - warm))
            if "momentum" in group:
                group["momentum"] = settings.momentum * warm + settings.warmup_momentum * (1 - warm)
                self.steady = warm == 1
        # The average spans a share of the steps so far, so it suits a run of any length.
        self._pull.fill_(max((1 - settings.average) / (1 + settings.average * step), 1e-4))

    def autocast(self) -> torch.autocast:
        enabled = self._precision is not None
        return torch.autocast(self.device.type, self._precision, enabled=enabled, cache_enabled=False)

    def step(self, inputs: dict[str, Tensor], targets: Tensor) -> None:
        with self.autocast():
            outputs = self.network(**inputs)
        terms = self.loss(outputs, targets)
        self.scaler.scale(terms.sum() * NOMINAL_BATCH).backward()  # SGD's usual rates assume a sum over the batch
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        with torch.no_grad():
            self.totals += terms
            moves = torch._foreach_sub(self._current, self.averaged)
            torch._foreach_mul_(moves, self._pull)
            torch._foreach_add_(self.averaged, moves)

    def state(self) -> dict[str, Any]:
        """What a resumed run needs besides the averaged weights."""
        return {
            "weights": _on_host(self.model.state_dict()),
            "optimizer": {key: _on_host(state) for key, state in self.optimizer.state_dict()["state"].items()},
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        rates = [group["lr"] for group in self.optimizer.param_groups]
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["optimizer"]})
        for group, rate in zip(self.optimizer.param_groups, rates):
            group["lr"] = rate
            for parameter in group["params"]:  # fused optimisers walk a parameter and its moments in memory order
                moments = self.optimizer.state[parameter]
                for name in [name for name, moment in moments.items() if moment.ndim == 4]:
                    moments[name] = torch.empty_like(parameter).copy_(moments[name])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
