"""The single declaration of an option, from which the CLI, sweep labels and reference pages are derived."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field


@dataclass(frozen=True)
class OptionInfo:
    """What an option means, beyond its type and range.

    Attributes:
        help: One or more sentences, for `--help` and the reference.
        label: The quantity's name on a plot axis, without the unit. By default the option's name.
        unit: Such as "dB" or "bits"; empty for a dimensionless option.
        legend: A format string for one value in a legend, such as "uplink at {} dB".
        default_text: What applies when the option is unset, if the default value does not say so.
        applies: Whether the option has an effect, given the other options that are set. A sweep prunes it
            where it has none.
    """

    help: str
    label: str = ""
    unit: str = ""
    legend: str = ""
    default_text: str = ""
    applies: Callable[[Mapping[str, Any]], bool] = lambda options: True


def declare_option(
    default: Any,
    help: str,
    *,
    label: str = "",
    unit: str = "",
    legend: str = "",
    default_text: str = "",
    applies: Callable[[Mapping[str, Any]], bool] = OptionInfo.applies,
    **constraints: Any,
) -> Any:
    """Return a pydantic field with an `OptionInfo`. `constraints` are those of `pydantic.Field`."""
    field = Field(default, description=help, **constraints)
    field.metadata.append(OptionInfo(help, label, unit, legend, default_text, applies))
    return field


def list_options(config_type: type[BaseModel]) -> dict[str, OptionInfo]:
    """Return the `OptionInfo` of each field of `config_type` that has one, by field name."""
    return {
        name: item
        for name, field in config_type.model_fields.items()
        for item in field.metadata
        if isinstance(item, OptionInfo)
    }
