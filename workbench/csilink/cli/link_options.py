"""Command-line options generated from the link's `declare_option` fields."""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Option

from csilink.experiments.axes import Axis

type Command = Callable[..., None]


def add_link_options(axes: Mapping[str, Axis], *, lists: bool = False) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's parameter `settings` with one option for each axis.

    The command receives the validated options that the user set, by name, as `settings`. An axis is left out
    if the command has a parameter of the same name.

    Args:
        axes: Such as `LINK_AXES`.
        lists: Each option takes a list, and `settings` holds lists. Otherwise it holds single values.
    """

    def decorate_command(command: Command) -> Command:
        declared = signature(command).parameters
        generated = [axis for name, axis in axes.items() if name not in declared]

        @wraps(command)
        def invoke_command(**arguments: Any) -> None:
            settings = {
                axis.name: axis.parse_values(texts) if lists else axis.parse_arguments(texts)
                for axis in generated
                if (texts := arguments.pop(axis.name))
            }
            command(**arguments, settings={name: v for name, v in settings.items() if v is not None})

        parameters = [
            parameter.replace(kind=Parameter.KEYWORD_ONLY)
            for name, original in declared.items()
            for parameter in (map(_build_parameter, generated) if name == "settings" else [original])
        ]
        invoke_command.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
        return invoke_command

    return decorate_command


def _build_parameter(axis: Axis) -> Parameter:
    option = Option(
        axis.flag, help=axis.info.help, metavar=axis.syntax, show_default=axis.default_text or False
    )
    return Parameter(
        axis.name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[list[str] | None, option]
    )
