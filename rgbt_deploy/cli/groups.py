"""Making a command of a function whose parameters may be whole groups of options (see flags.py)."""

import inspect
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import typer
from typer.core import TyperCommand

from rgbt_deploy.cli.flags import Flags


def _is_group(parameter: Parameter) -> bool:
    return type(parameter.annotation) is type and issubclass(parameter.annotation, Flags)


def make_app(command: Callable[..., Any]) -> typer.Typer:
    parameters: list[Parameter] = []
    groups = {}  # by the command's parameter
    titles: dict[str, str] = {}  # by option
    for parameter in signature(command).parameters.values():
        if _is_group(parameter):
            group = groups[parameter.name] = parameter.annotation
            parameters += signature(group).parameters.values()
            titles |= dict.fromkeys(signature(group).parameters, group.title)
        else:
            parameters.append(parameter)

    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{option: values.pop(option) for option in signature(group).parameters})
        command(**values)

    class GroupedHelp(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            sections: dict[str, list[Any]] = {"Options": []}
            for option in self.get_params(ctx):
                if record := option.get_help_record(ctx):
                    sections.setdefault(titles.get(option.name, "Options"), []).append(record)
            for title, records in sections.items():
                with formatter.section(title):
                    formatter.write_dl(records)

    # Typer reads the options from the signature.
    call.__signature__ = inspect.Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(cls=GroupedHelp, help=command.__doc__)(call)
    return app
