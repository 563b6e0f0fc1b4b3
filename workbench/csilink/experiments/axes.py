"""The declared options of the link, and the parser for their values on a command line or in a recipe."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from functools import cached_property
from itertools import product
from math import prod
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from csilink.codecs import ReportConfig
from csilink.common.options import OptionInfo, declare_option, list_options
from csilink.common.validation import ValidatedModel
from csilink.csi.errors import InputError
from csilink.link.conditions import Conditions
from csilink.phy.config import UplinkConfig

MAX_POINTS = 10_000
_BOOLEAN, _INTEGERS, _NAMES, _MAP = "true|false", "AxBx...", "A,B,...", "KEY=VALUE"
_SEPARATORS = {_INTEGERS: "[x,]", _NAMES: ","}


class Comparison(ValidatedModel):
    """The options that only a sweep reads."""

    side_channel: Literal["charged", "free"] | None = declare_option(
        None,
        "Whether SemCSINet's side bits take the channel uses that they would need on the coded uplink.",
        legend="side bits {}",
        default_text="both",
        applies=lambda options: "snr_db" in options,
    )


@dataclass(frozen=True)
class Axis:
    """One declared option.

    Attributes:
        name: Its keyword in Python and in a recipe.
        field: Its type, range and default.
        info: Its help text and labels.
    """

    name: str
    field: FieldInfo
    info: OptionInfo

    @property
    def flag(self) -> str:
        """Its spelling on the command line."""
        return "--" + self.name.replace("_", "-")

    @cached_property
    def syntax(self) -> str:
        """The form of one value, such as "int|auto"."""
        return "|".join(_list_syntaxes(self.field.annotation))

    @property
    def default_text(self) -> str:
        """What applies when it is unset; empty if nothing does."""
        default = self.field.default
        return self.info.default_text or ("" if default is None else format_value(default))

    def parse_value(self, value: Any) -> Any:
        """Validate one value, which may be text. "none" gives None, which selects the default."""
        if value is None or (isinstance(value, str) and value.lower() == "none"):
            return None
        if isinstance(value, bool) and self.syntax != _BOOLEAN:
            raise InputError(f"{self.name} cannot be true or false; expected {self.syntax}")
        entries = value
        if self.syntax in _SEPARATORS and not isinstance(value, list | tuple):
            entries = re.split(_SEPARATORS[self.syntax], str(value))
        if self.name == "layout" and len(entries) == 2:
            entries = [*entries, 1]  # One polarisation.
        try:
            return self._adapter.validate_python(entries)
        except ValidationError as error:
            reason = " or ".join(dict.fromkeys(problem["msg"] for problem in error.errors()))
        if self.syntax == _INTEGERS:
            reason = f"{self.info.help} {reason}"
        raise InputError(f"{self.name}: invalid value {format_value(value)!r:.60}. {reason}")

    def parse_arguments(self, arguments: list[str]) -> Any:
        """Return the one value that repeated command-line arguments give: the last, or a map's union."""
        is_map = self.syntax == _MAP
        return self.parse_value(dict(map(self._split_entry, arguments)) if is_map else arguments[-1])

    def parse_values(self, values: Any) -> list[Any]:
        """Return the distinct values in one value, a list of them, or text such as "none,-10:10:5,20"."""
        if self.syntax == _INTEGERS and isinstance(values, list) and all(isinstance(n, int) for n in values):
            with suppress(InputError):  # A layout is itself a list.
                return [self.parse_value(values)]
        parts = values if isinstance(values, list) else [values]
        if not parts:
            raise InputError(f"{self.name} has no values; give at least one")
        if self.syntax == _MAP and not isinstance(parts[0], tuple):
            return [self.parse_value(entries) for entries in self._expand_maps(parts)]
        return list(dict.fromkeys(map(self.parse_value, split_values(self.name, parts))))

    def _expand_maps(self, parts: list[Any]) -> Iterator[dict[str, str]]:
        """Yield each combination of the values of each key, from tables or from "key=a,b" texts."""
        values_by_key: dict[str, list[str]] = {}
        for part in parts:
            for key, values in part.items() if isinstance(part, dict) else [self._split_entry(str(part))]:
                values = values if isinstance(values, list) else str(values).split(",")
                values_by_key.setdefault(key, []).extend(map(format_value, values))
        if not 0 < prod(map(len, values_by_key.values())) <= MAX_POINTS:
            raise InputError(f"{self.name} must have from 1 to {MAX_POINTS:,} combinations of values")
        for values in product(*values_by_key.values()):
            yield dict(zip(values_by_key, values, strict=True))

    def _split_entry(self, text: str) -> tuple[str, str]:
        key, separator, value = text.partition("=")
        if not (key and separator):
            raise InputError(f"{self.name}: expected KEY=VALUE, not {text!r:.60}")
        return key, value

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        annotation: Any = Annotated[self.field.annotation, *self.field.metadata, None]
        return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def collect_axes(*config_types: type[BaseModel]) -> dict[str, Axis]:
    """Return the declared options of `config_types` by name. The last declaration of a name wins."""
    return {
        name: Axis(name, config_type.model_fields[name], info)
        for config_type in config_types
        for name, info in list_options(config_type).items()
    }


REQUEST_AXES = collect_axes(ReportConfig, UplinkConfig)
"""The options that are sent to the services."""
LINK_AXES = collect_axes(ReportConfig, UplinkConfig, Conditions)
"""The keywords of `Link.run`."""
AXES = LINK_AXES | collect_axes(Comparison)
"""The axes of a sweep."""


def parse_axis(name: str, values: Any) -> list[Any]:
    """`Axis.parse_values` for the axis `name`, which may be misspelt."""
    if name not in AXES:
        matches = get_close_matches(name, AXES, 1)
        hint = f"try {matches[0]}" if matches else f"the options are {', '.join(AXES)}"
        raise InputError(f"unknown option '{name}'; {hint}")
    return AXES[name].parse_values(values)


def split_values(name: str, parts: list[Any]) -> list[Any]:
    """Split each string in `parts` at its commas and expand its ranges. `name` is for error messages."""
    values: list[Any] = []
    for part in parts:
        if isinstance(part, str):
            for token in part.split(","):
                values += _expand_range(name, token) if ":" in token else [token.strip()]
        else:
            values.append(part)
    return values


def format_value(value: Any) -> str:
    """Format an option's value as the command line spells it."""
    if isinstance(value, tuple | list):
        if value and isinstance(value[0], tuple | list):
            return " ".join("=".join(map(str, pair)) for pair in value)
        return "x".join(map(str, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _expand_range(name: str, text: str) -> list[Decimal]:
    """Use decimal arithmetic, so that 0:1:0.1 includes 0.3 and 1 exactly."""
    try:
        first, last, step = map(Decimal, text.split(":"))
        if not 0 <= (step_count := (last - first) / step) < MAX_POINTS:
            raise InvalidOperation
        return [first + step * index for index in range(int(step_count) + 1)]
    except ValueError, ArithmeticError:
        raise InputError(
            f"{name}: a range is FIRST:LAST:STEP, of up to {MAX_POINTS:,} values; not '{text}'"
        ) from None


def _list_syntaxes(annotation: Any) -> Iterator[str]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        yield from _list_syntaxes(annotation.__value__)
    elif origin is Annotated:
        yield from _list_syntaxes(arguments[0])
    elif origin is Union:
        for member in arguments:
            yield from _list_syntaxes(member)
    elif origin is Literal:
        yield from map(str, arguments)
    elif origin is tuple:
        yield {str: _NAMES, tuple[str, str]: _MAP}.get(arguments[0], _INTEGERS)
    elif annotation is not type(None):
        yield _BOOLEAN if annotation is bool else annotation.__name__.lower()
