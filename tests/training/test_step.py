import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from rgbt_deploy import build_model
from rgbt_deploy.data.dataset import open_dataset
from rgbt_deploy.training.augment import plan_batch
from rgbt_deploy.training.feed import DeviceFeed
from rgbt_deploy.training.frames import load_shard
from rgbt_deploy.training.norms import adopt_statistics, measure_statistics
from rgbt_deploy.training.settings import Settings
from rgbt_deploy.training.step import Learner
from tests.models import lively_model

CPU = torch.device("cpu")


class Recorder(TorchDispatchMode):
    """Every operation with its tensors' shapes and its other arguments: what a CUDA graph would freeze."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "aten":
            self.calls.append((function, tree_map(lambda x: x.shape if torch.is_tensor(x) else x, (args, kwargs))))
        return function(*args, **(kwargs or {}))


def prepared(scenes, optimizer="adamw"):
    model = build_model("yolo11n-mid-p3", 3).to(memory_format=torch.channels_last)
    settings = Settings(optimizer=optimizer, warmup_epochs=0, epochs=2)
    learner, feed = Learner(model, settings, CPU, 4), DeviceFeed(model.spec.inputs, CPU, graph=False)
    shard = load_shard(open_dataset(scenes).splits["train"], model.spec, (64, 64))

    def load(step):
        rng = np.random.default_rng(step)
        feed.load(shard, plan_batch(rng, settings, model.spec, shard, np.arange(2) + step, step % 2 == 0, 32))
        learner.schedule(step)

    return learner, feed, load


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_every_step_is_the_same_operations_and_none_reads_a_value_on_the_host(scenes, optimizer, monkeypatch):
    monkeypatch.setattr("rgbt_deploy.training.step._precision", lambda _: torch.float16)  # with its scaler, as on a GPU
    learner, feed, load = prepared(scenes, optimizer)
    steps = []
    for step in range(3):
        load(step)
        with Recorder() as recorder:
            feed.step(learner)
        steps.append(recorder.calls)
    assert len(steps[1]) > 1000 and steps[1] == steps[2]  # the first makes the optimiser's state
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert not {function for function, _ in steps[1] if waits & set(function.tags) or "lift_fresh" in str(function)}


def test_the_average_follows_the_weights_and_their_statistics(scenes):
    learner, feed, load = prepared(scenes)
    expected = {name: tensor.clone() for name, tensor in learner.model.state_dict().items() if tensor.ndim}
    for step in range(3):
        load(step)
        feed.step(learner)
        current = learner.model.state_dict()
        for name, tensor in expected.items():
            tensor.lerp_(current[name], 9 / (step + 10))
    found = learner.average.state_dict()
    torch.testing.assert_close({name: found[name] for name in expected}, expected)


@torch.no_grad()
def test_after_adopting_statistics_training_mode_computes_what_the_source_did():
    model, inputs = lively_model(), {"rgb": torch.rand(4, 3, 64, 64) / 4, "ir": torch.rand(4, 1, 64, 64) ** 3}
    expected = model(**inputs)
    adopt_statistics(model, [inputs])
    torch.testing.assert_close(model(**inputs), expected, atol=1e-2, rtol=1e-4)
    torch.testing.assert_close(model.head.decode(model.train()(**inputs)), expected, atol=1e-2, rtol=1e-4)


def test_measured_statistics_are_the_mean_over_the_batches():
    model, batches = torch.nn.BatchNorm2d(2), torch.rand(3, 4, 2, 8, 8) + torch.arange(3.0).view(3, 1, 1, 1, 1)
    measure_statistics(model, [{"input": batch} for batch in batches])
    torch.testing.assert_close(model.running_mean, batches.mean((0, 1, 3, 4)))
    torch.testing.assert_close(model.running_var, batches.var((1, 3, 4)).mean(0))
    assert not model.training and model.momentum == 0.1
