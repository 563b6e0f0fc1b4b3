"""Options of the commands that read CSI or run in parallel."""

from typing import Annotated

from typer import Option

KeyOption = Annotated[
    str | None, Option(help="The variable, dataset or DeepMIMO link to read, if the file holds several.")
]
AxesOption = Annotated[
    str | None,
    Option(
        help="The array's axes in order, such as report,antenna,subcarrier or report,re/im,delay,angle. "
        "docs/data.md has the names for port order and FFT order.",
        show_default="inferred",
    ),
]
WorkersOption = Annotated[
    int | None, Option(min=1, help="The number of local processes.", show_default="one for each core")
]
SchedulerOption = Annotated[
    str | None, Option(help="The address of a Dask scheduler, instead of --workers (extra 'cluster').")
]
