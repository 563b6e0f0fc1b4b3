"""Self-contained HTML pages, CSV and LaTeX tables, in which a user's text stays text."""

import csv
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any, NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


class Table(NamedTuple):
    """Cells of plain text."""

    headers: list[str]
    rows: list[list[str]]


def render_page(package: str, template_name: str, **values: Any) -> str:
    """Render a template of `package` with escaped `values`.

    The template extends "page.html.j2", which has the blocks `title` and `body` and the macro `render_table`.
    """
    loader = ChoiceLoader([PackageLoader(package, ""), PackageLoader("csilink.plots", "")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template_name).render(**values)


def format_csv_rows(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return a header and a line for each of `rows`, which all have the same keys."""
    writer = csv.writer(text := StringIO())
    writer.writerows(map(_escape_formula, cells) for cells in (rows[0], *(row.values() for row in rows)))
    return text.getvalue()


def format_latex(table: Table, text_column_count: int) -> str:
    """Return a `tabular` that needs no package. The columns after the text columns are right-aligned."""
    header, *rows = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\"
        for row in (table.headers, *table.rows)
    )
    alignments = ("l" * text_column_count).ljust(len(table.headers), "r")
    lines = (
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    )
    return "\n".join(lines) + "\n"


def _escape_formula(cell: Any) -> Any:
    """Keep a spreadsheet from evaluating a user's text, such as the name of a model directory."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
