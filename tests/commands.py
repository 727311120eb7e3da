"""Running a command in this process, as its script would."""

from importlib import import_module

import pytest

from rgbt_deploy.cli.common import run


def run_command(name, *arguments):
    """The exit status."""
    with pytest.raises(SystemExit) as exit:
        run(import_module(f"rgbt_deploy.cli.{name}").command, [str(argument) for argument in arguments])
    return exit.value.code or 0
