"""What a task changes in a family's network."""

from pkgutil import resolve_name

from rgbt_deploy.nn.config import ModelConfig
from rgbt_deploy.nn.family import Family
from rgbt_deploy.nn.wiring import Layer
from rgbt_deploy.tasks import task_named


class TaskNetwork:
    """As it stands, it changes nothing. A task names its subclass in `Task.network`."""

    has_neck = True

    def conflict(self, family: Family, config: ModelConfig) -> str | None:
        """Why the task does not suit the rest of the network, if so."""
        return None

    def head(self, family: Family, config: ModelConfig, streams: int) -> Layer:
        return family.head(config.num_classes, streams)


def network_of(config: ModelConfig) -> TaskNetwork:
    return resolve_name(task_named(config.task).network)()
