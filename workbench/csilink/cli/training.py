"""What the `csilink train` commands share. Nothing heavy is imported, so that `--help` is quick."""

import math
import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from csilink.csi.errors import InputError

if TYPE_CHECKING:
    from csilink.training.data import TrainingData
    from csilink.training.job import TrainingJob

OutOption = Annotated[Path, Option(help="The model's output directory. Its name is the model's id.")]
HeldOutOption = Annotated[
    Path | None, Option(help="CSI to validate and measure on, instead of a part of the training files.")
]
ValidationOption = Annotated[
    float | None, Option(help="The fraction of reports to hold out.", show_default="0.1, and at most 2,000")
]
MinutesOption = Annotated[
    float | None, Option(help="Train for this long, or until the requested steps are done.")
]
FromOption = Annotated[str | None, Option("--from", help="A model id or directory to fine-tune.")]
DeviceOption = Annotated[str | None, Option(help="cpu, cuda or cuda:N.", show_default="cuda if there is one")]
SeedOption = Annotated[
    int, Option(min=0, max=2**63 - 1, help="Of the split, the initial weights and the batches.")
]
BatchSizeOption = Annotated[int, Option(min=1, max=16_384, help="Reports in each step.")]


def parse_names[Name: str](option: str, text: str, choices: Collection[Name]) -> tuple[Name, ...]:
    """Return the `choices` that `text` lists, separated by commas."""
    by_name: dict[str, Name] = {choice: choice for choice in choices}
    try:
        return tuple(by_name[name.strip()] for name in text.split(","))
    except KeyError as error:
        raise InputError(f"{option} must list names among {', '.join(choices)}, got {error}") from None


def check_minutes(minutes: float | None) -> None:
    """Raise `InputError` unless `minutes` is unset, or positive and finite."""
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes must be above 0, got {minutes:g}")


def load_data(context: Context, files: list[Path]) -> TrainingData:
    """Read `files` by the command's options domain, key, axes, held_out, validation and seed.

    Reading can take minutes, so an unusable output directory is refused first.
    """
    from csilink.cli.terminal import print_notice
    from csilink.training.checkpoints import lock_model_directory
    from csilink.training.data import load_training_data

    options = context.params
    if os.environ.get("RANK", "0") == "0" and Path(options["out"]).exists():  # Only rank zero writes there.
        with lock_model_directory(Path(options["out"])):
            pass
    data = load_training_data(
        files,
        options["domain"],
        options["seed"],
        key=options["key"],
        axes=options["axes"],
        held_out=options["held_out"] and Path(options["held_out"]),
        validation=options["validation"],
    )
    for notice in data.notices:
        print_notice(notice)
    return data


@contextmanager
def open_training_job(context: Context, scheme: str) -> Iterator[TrainingJob]:
    """Yield the job that the command's options out, seed, minutes, device and start describe."""
    from csilink.cli.terminal import create_progress_bar
    from csilink.models.store import find_model, read_model
    from csilink.training.job import TrainingJob

    options = context.params
    check_minutes(options["minutes"])
    start = None if options["start"] is None else read_model(find_model(options["start"]))
    if start and start.card.scheme != scheme:
        raise InputError(f"--from needs a {scheme} model, and {start.id} is a {start.card.scheme} model")
    with create_progress_bar() as progress:
        command = _format_command_line(context)
        yield TrainingJob(
            Path(options["out"]),
            command,
            progress,
            options["seed"],
            options["minutes"],
            options["device"],
            start,
        )


def _format_command_line(context: Context) -> str:
    """Return the command with its defaults made explicit, and with file names instead of paths."""
    arguments = ["csilink", "train", str(context.info_name)]
    for parameter in context.command.params:
        value = context.params.get(str(parameter.name))
        if parameter.name == "files":
            arguments += [Path(file).name for file in context.params["files"]]
        elif value is not None:
            is_path = parameter.name in ("out", "held_out", "start")
            arguments += [parameter.opts[0], Path(value).name if is_path else str(value)]
    return shlex.join(arguments)
