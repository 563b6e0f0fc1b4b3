"""Results go to stdout; progress and notices go to stderr."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

_FILE_WIDTH = 200  # In a file or a pipe, a cell should not be folded.


def create_progress_bar(transient: bool = False) -> Progress:
    """Return a progress bar on stderr. A `transient` one is erased at the end, and needs a terminal."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(
        *columns, console=console, transient=transient, disable=transient and not console.is_terminal
    )


def print_notice(text: str) -> None:
    """Print plain `text` to stderr."""
    Console(stderr=True, soft_wrap=True).print(Text(text))


def print_table(
    title: str, headers: Sequence[str], rows: Iterable[Sequence[str]], note: str = "", numeric: bool = True
) -> None:
    """Print plain-text cells to stdout. If `numeric`, all columns but the first are right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(Text(header), justify="right" if index and numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(width=None if sys.stdout.isatty() else _FILE_WIDTH)
    console.print(Text(title, style="bold"), table)
    if note:
        console.print(Text(note + "\n"))
