"""Options that several commands share. Nothing heavy is imported, so that `--help` is quick."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal

from typer import Option

from csilink.csi.errors import InputError

DEFAULT_MODEL = "context"

DomainOption = Annotated[
    Literal["frequency", "angle-delay", "precoder"] | None,
    Option(help="The domain of a file that does not record it.", show_default="frequency"),
]
ArrayOption = Annotated[
    str | None, Option(help="COLUMNSxROWS of the BS array.", show_default="as the file records, or one row")
]
LinkBudgetOption = Annotated[
    float | None,
    Option(help="Downlink SNR at |H| = 1, for the CQI.", show_default="the one that maximises CQI entropy"),
]
DeviceOption = Annotated[str, Option(help="Where the lossy networks run, as torch names it.")]
LlmOption = Annotated[
    str | None, Option(help="The causal model behind --coder llm: a hub name or a directory.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, so that defaults apply to the others."""
    return {name: value for name, value in options.items() if value is not None}


def parse_array(text: str | None) -> tuple[int, int] | None:
    """Parse the columns and rows of --array, such as "8x4"."""
    if text is None:
        return None
    if not (sizes := re.fullmatch(r"([0-9]{1,3})x([0-9]{1,3})", text)):
        raise InputError(f"--array is COLUMNSxROWS, such as 8x4, not '{text}'")
    return int(sizes[1]), int(sizes[2])


def parse_ratio(text: str) -> Fraction:
    """Parse the compression ratio of --cr, such as "1/16"."""
    try:
        ratio = Fraction(text)
    except ValueError, ZeroDivisionError:
        ratio = Fraction(0)
    if not 0 < ratio <= 1:
        raise InputError(f"--cr is a ratio above 0 and at most 1, such as 1/16, not '{text}'")
    return ratio
