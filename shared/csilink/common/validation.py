"""Configs that are validated on construction, with one-line error messages."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from csilink.csi.errors import InputError


class ValidatedModel(BaseModel):
    """An immutable pydantic model that raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(format_validation_error(error)) from None


def format_validation_error(error: ValidationError) -> str:
    """Return one line that names each invalid field, its constraint and its value."""
    problems = []
    for problem in error.errors():
        name = ".".join(map(str, problem["loc"]))
        text = problem["msg"].removeprefix("Value error, ")
        actual = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r:.60})"
        problems.append(f"{name}: {text}{actual}" if name else text)
    return "; ".join(problems)
