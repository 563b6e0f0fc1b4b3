"""What to sweep: a TOML file, overridden by the command line's options."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from csilink.common.validation import ValidatedModel
from csilink.csi.arrays import Domain
from csilink.csi.errors import InputError
from csilink.experiments.axes import parse_axis
from csilink.experiments.sweep.labels import COORDINATES

type Grid = dict[str, list[Any]]
"""The values of `model` and of each axis. Every combination of them is a point."""


class PublishedCurve(ValidatedModel):
    """A curve from elsewhere, drawn in each plot for which it has both coordinates."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, list[float]]
    label: str

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if unknown := set(self.columns) - set(COORDINATES):
            raise ValueError(
                f"no plot shows {', '.join(sorted(unknown))}; plots show {', '.join(COORDINATES)}"
            )
        if len(self.columns) < 2 or len(set(map(len, self.columns.values()))) > 1:
            raise ValueError("give at least two lists of one length, such as payload_bits and nmse_db")
        return self

    @property
    def columns(self) -> dict[str, list[float]]:
        """The values of each coordinate."""
        return self.__pydantic_extra__


class Recipe(ValidatedModel):
    """Everything that determines a sweep's results.

    Attributes:
        file: One file of CSI, or several, each of which gets every point.
        max_trials: A point that can lose reports repeats them under fresh noise, up to this many in total.
        enough_losses: It stops repeating once it has lost this many.
    """

    format_version: Literal[1] = 1
    title: str | None = None
    file: Path | Annotated[tuple[Path, ...], Field(min_length=1)]
    domain: Domain | None = None
    key: str | None = None
    axes: str | None = None
    limit: int | None = Field(default=None, ge=1)
    max_trials: int = Field(default=1, ge=1, le=10**8)
    enough_losses: int = Field(default=100, ge=1)
    device: str = "cpu"
    llm: str | None = None
    published: tuple[PublishedCurve, ...] = ()
    grid: list[Grid]

    @property
    def paths(self) -> list[Path]:
        """The distinct files of CSI."""
        return list(dict.fromkeys(self.file)) if isinstance(self.file, tuple) else [self.file]


def build_recipe(toml_path: Path | None, overrides: dict[str, Any], default_model: str) -> Recipe:
    """Read a recipe. A `[[grid]]` overrides the top level of the file, and `overrides` override both."""
    top_level = _read_toml(toml_path) if toml_path else {}
    tables = top_level.pop("grid", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"{toml_path}: start each grid with [[grid]]")
    overrides = {name: value for name, value in overrides.items() if value is not None}
    fields = {
        name: table.pop(name)
        for table in (top_level, overrides)
        for name in Recipe.model_fields
        if name in table
    }
    if "file" not in fields:
        raise InputError("name a file of CSI, on the command line or as `file` in a .toml file")
    grids = [{"model": default_model} | top_level | table | overrides for table in tables]
    fields["grid"] = [{name: _parse_grid_entry(name, grid[name]) for name in grid} for grid in grids]
    return Recipe(**fields)


def _parse_grid_entry(name: str, values: Any) -> list[Any]:
    if name in Recipe.model_fields:
        raise InputError(f"{name} applies to the whole sweep; move it above the first [[grid]]")
    if name != "model":
        return parse_axis(name, values)
    parts = values if isinstance(values, list) else [values]
    if not parts or not all(isinstance(part, str) for part in parts):
        raise InputError(f"model must be an id, a directory or a list of them, not {values!r:.60}")
    return [model.strip() for part in parts for model in ([part] if Path(part).is_dir() else part.split(","))]


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"cannot decode {path}: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
